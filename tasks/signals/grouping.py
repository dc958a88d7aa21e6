"""Makes signals of findings, so that one event is told once.

The strongest finding is taken first. A later one is then left out if the same concept has been
found, about as far in excess, in most of its patients. That happens with values that go together,
since a value that is only a bystander cannot have the higher ratio. A finding joins a signal of the
same value if it is mostly about that signal's patients, as "chest pain" and "myocarditis" may be.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import sparse

from clintopics.tasks.counting.population import Population, incidence
from clintopics.tasks.signals.events import Events
from clintopics.tasks.signals.scan import Finding

_MOST = 0.5  # of a finding's patients
_BROAD = 0.25  # of the notes. Such a value, as a sex is, says little of where to look, so it waits.
_ABOUT_AS_HIGH = 2 / 3  # of a finding's ratio
_BEYOND_CHANCE = 3  # times as many patients as two unrelated events would share


@dataclass
class Signal:
    """Findings that tell of one event. The first is the strongest, and gives it its cell."""

    findings: list[Finding]
    new: bool
    patients: set[int]  # of the first finding

    @property
    def lead(self) -> Finding:
        """The first finding."""
        return self.findings[0]


def group_findings(
    findings: list[Finding],
    population: Population,
    events: Events,
    is_new: Callable[[Finding], bool],
) -> list[Signal]:
    """Returns the signals. A watched term leads its signal, and a topic only one of its own."""
    kinds = ("watched", "concept", "topic")

    def precedence(finding: Finding) -> tuple[bool, bool, int, float, float]:
        value = finding.cell.value
        is_broad = bool(value and len(value.notes) > _BROAD * len(population))
        kind = kinds.index(events.all[finding.event].kind)
        return value is None, is_broad, kind, finding.p_value, -finding.least_ratio

    # An event and a value may be found in several cells, of which the strongest is taken.
    strongest: dict[tuple[int, tuple[str, str] | None], Finding] = {}
    for finding in sorted(findings, key=precedence):
        value = finding.cell.value
        strongest.setdefault((finding.event, value[:2] if value else None), finding)

    by_value: dict[tuple[str, str] | None, list[Signal]] = defaultdict(list)
    told: dict[int, list[Signal]] = defaultdict(list)  # by event
    for (event, value_key), finding in strongest.items():
        patients = set(population.patients[finding.cases(events)].tolist())
        own = Signal([finding], is_new(finding), patients)
        explained = set().union(*(one.patients for one in told[event] if _may_explain(one, own)))
        if len(patients & explained) <= _MOST * len(patients):
            told[event].append(own)
            by_value[value_key].append(own)
    return [signal for singles in by_value.values() for signal in _joined(singles, events)]


def _joined(singles: list[Signal], events: Events) -> list[Signal]:
    """Merges the signals of one value, each of which has a single finding so far.

    A signal joins the first earlier one that it is part of. Otherwise it stays a signal of its own.
    """
    shared = _shared_patients(singles)
    signals: dict[int, Signal] = {}  # by place in `singles`
    for place, own in enumerate(singles):
        row = slice(shared.indptr[place], shared.indptr[place + 1])
        for other, count in zip(shared.indices[row].tolist(), shared.data[row], strict=True):
            home = signals.get(other)
            if home and _may_join(own, home, events) and _is_part_of(own, home, int(count)):
                home.findings.append(own.lead)
                home.new &= own.new
                break
        else:
            signals[place] = own
    return list(signals.values())


def _shared_patients(signals: list[Signal]) -> sparse.csr_array:
    """Counts the patients that each two signals share. Most pairs share none, and are left out."""
    sizes = [len(signal.patients) for signal in signals]
    owners = np.repeat(np.arange(len(signals)), sizes)
    patients = np.fromiter(chain.from_iterable(signal.patients for signal in signals), np.int64)
    has = incidence(owners, patients, (len(signals), patients.max() + 1)).astype(np.int32)
    return (has @ has.T).sorted_indices()


def _may_explain(earlier: Signal, later: Signal) -> bool:
    if later.lead.cell.value:
        return earlier.lead.ratio >= _ABOUT_AS_HIGH * later.lead.ratio
    # A new rise is news even among the patients of an association that has long been known.
    return earlier.new or not later.new


def _may_join(part: Signal, whole: Signal, events: Events) -> bool:
    """A watched term's signal counts that term alone, so another concept would vanish in it."""
    event, lead = part.lead.event, whole.lead.event
    kind = events.all[event].kind
    if kind == "concept" and lead in events.concepts_of_watched:
        return event in events.concepts_of_watched[lead]
    return kind != "watched"


def _is_part_of(part: Signal, whole: Signal, shared: int) -> bool:
    smaller, larger = sorted([len(part.patients), len(whole.patients)])
    notes = max(len(part.lead.cell.notes), len(whole.lead.cell.notes))
    if shared > _MOST * larger:
        return True
    # What is new must not vanish into something older and broader.
    is_related = shared >= _BEYOND_CHANCE * smaller * larger / notes
    return part.new == whole.new and shared >= _MOST * smaller and is_related
