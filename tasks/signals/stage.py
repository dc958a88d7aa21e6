"""The stage `signals`: writes the table `signals`, and the notes behind each of its rows."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from clintopics.models.notes import Ints
from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.brief import why_uncounted
from clintopics.tasks.context import RunContext
from clintopics.tasks.counting.population import Population, common_notes, incidence
from clintopics.tasks.execution.progress import log
from clintopics.tasks.signals.events import Events
from clintopics.tasks.signals.grouping import Signal, group_findings
from clintopics.tasks.signals.history import History
from clintopics.tasks.signals.scan import Cell, Counter, Finding, rise_cells, scan

_NAMES_IN_A_LABEL = 3


def find_signals(context: RunContext) -> None:
    """Scans the notes, and ranks what it finds: the new first, and of those the watched terms."""
    run = context.run
    population = Population(run, run.draft_manifest(), context.settings)
    events = Events(context, population)
    history = History(context, population, events)
    findings = [one for one in scan(population, events) if not history.has_crept_up(one)]
    signals = group_findings(findings, population, events, history.is_new)
    signals += _counts_of_watched_terms(signals, population, events)

    cases = [_cases(signal, events) for signal in signals]
    rows = _describe(signals, cases, population, events)
    order = sorted(range(len(rows)), key=lambda n: _precedence(rows[n], signals[n]))
    run.write("signals", "00000", [rows[n] | {"rank": rank} for rank, n in enumerate(order, 1)])
    run.write_signal_notes(_note_ids([cases[n] for n in order], population))
    history.write(findings)

    new = sum(signal.new for signal in signals)
    update = ManifestUpdate(
        counts={"new_signals": new},
        last_day=population.last_day,
        baseline=history.is_baseline,
        uncounted_terms=events.uncounted,
    )
    run.update_manifest(update)
    context.warn(*map(why_uncounted, events.uncounted))
    log.info("signals: %d new", new)


def _counts_of_watched_terms(
    signals: list[Signal], population: Population, events: Events
) -> list[Signal]:
    """Returns a row for each watched term that is not rising, since its count is always shown."""
    cells = [Cell(None, None, population.since(None)), *rise_cells(population)]
    rising = {signal.lead.event for signal in signals if not signal.lead.cell.value}
    return [
        Signal(
            [Finding(number, cells[-1], p_value=1, ratio=1, least_ratio=0)],
            new=False,
            patients=set(),
        )
        for number, event in enumerate(events.all)
        if event.kind == "watched" and number not in rising
    ]


def _cases(signal: Signal, events: Events) -> Ints:
    """Returns the notes of the signal's cell that have any of its events."""
    notes = signal.lead.cell.notes
    cases = [common_notes(events.notes_of(n), notes) for n in _counted_events(signal, events)]
    return np.asarray(np.unique(np.concatenate(cases)))


def _counted_events(signal: Signal, events: Events) -> list[int]:
    """Lists the events that make a note a case. A watched term is counted by itself."""
    kind = events.all[signal.lead.event].kind
    return [finding.event for finding in signal.findings if events.all[finding.event].kind == kind]


def _describe(
    signals: list[Signal], cases: list[Ints], population: Population, events: Events
) -> list[dict[str, Any]]:
    """Returns the rows of `signals`, without their ranks."""
    figures = _figures(signals, population, events)
    phrases = _phrases(signals, cases, events)
    rows = []
    for number, signal in enumerate(signals):
        cell = signal.lead.cell
        patients = len(np.unique(population.patients[cases[number]]))
        is_shown = patients >= population.min_patients
        expected, ratio = figures.get(number, (None, None))
        rows.append(
            {
                "kind": "association" if cell.value else "rise",
                "label": _label([events.all[n].name for n in _counted_events(signal, events)]),
                "phrases": phrases.get(number, []) if is_shown else [],
                "field": cell.value.field if cell.value else None,
                "value": cell.value.name if cell.value else None,
                "period": cell.first_day,
                "notes": len(cases[number]) if is_shown else None,
                "patients": patients if is_shown else None,
                "expected": expected if is_shown else None,
                "ratio": ratio if is_shown else None,
                "q_value": signal.lead.q_value if signal.patients else None,
                "new": signal.new,
                "watched": events.all[signal.lead.event].kind == "watched",
            }
        )
    return rows


def _figures(
    signals: list[Signal], population: Population, events: Events
) -> dict[int, tuple[float, float]]:
    """Returns each signal's expected count and ratio, with its events taken as one."""
    # The same events are often found under many values, and then need only one column.
    unions = [frozenset(_counted_events(signal, events)) for signal in signals]
    columns = {union: column for column, union in enumerate(dict.fromkeys(unions))}
    pairs = [(event, column) for union, column in columns.items() for event in union]
    members, owners = np.array(pairs, np.int64).reshape(-1, 2).T
    has = events.has @ incidence(members, owners, (len(events.all), len(columns)))
    counter = Counter(population, has)

    numbers_by_cell = defaultdict(list)
    for number, signal in enumerate(signals):
        if signal.lead.cell.value or signal.lead.cell.first_day:  # or it has nothing to compare
            numbers_by_cell[signal.lead.cell].append(number)
    figures = {}
    for cell, numbers in numbers_by_cell.items():
        counted, excess = counter.excess(cell, population.min_patients)
        rows = zip(excess.expected.tolist(), excess.ratio.tolist(), strict=True)
        by_column = dict(zip(counted.tolist(), rows, strict=True))
        for number in numbers:
            column = columns[unions[number]]
            if column in by_column:
                figures[number] = by_column[column]
    return figures


def _phrases(signals: list[Signal], cases: list[Ints], events: Events) -> dict[int, list[str]]:
    """Returns the phrases of each signal's events in its notes, the commonest first."""
    wanted = [np.zeros((3, 0), np.int64)]
    for number, signal in enumerate(signals):
        for event in _counted_events(signal, events):
            notes = common_notes(events.notes_of(event), cases[number])
            wanted.append(np.stack(np.broadcast_arrays(number, event, notes)))
    rows = pl.DataFrame(dict(zip(["signal", "event", "note"], np.hstack(wanted), strict=True)))
    mentions = events.phrases.cast({"event": pl.Int64, "note": pl.Int64})
    found = rows.join(mentions, on=["event", "note"])
    counts = (
        found.group_by("signal", "phrase").len().sort("len", "phrase", descending=[True, False])
    )
    return dict(counts.group_by("signal").agg("phrase").iter_rows())


def _label(names: list[str]) -> str:
    """Returns "rash", "rash or fever", or "rash, fever, pain or 2 related terms"."""
    names = list(dict.fromkeys(names))
    if len(names) > _NAMES_IN_A_LABEL + 1:
        names[_NAMES_IN_A_LABEL:] = [f"{len(names) - _NAMES_IN_A_LABEL} related terms"]
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last


def _precedence(row: dict[str, Any], signal: Signal) -> tuple[bool, bool, float, str]:
    surest_ratio = max(finding.least_ratio for finding in signal.findings)
    return not row["new"], not row["watched"], -surest_ratio, row["label"]


def _note_ids(cases: list[Ints], population: Population) -> pl.DataFrame:
    ranks = np.repeat(np.arange(1, len(cases) + 1), [len(notes) for notes in cases])
    notes = np.concatenate([np.zeros(0, np.int64), *cases])
    return pl.DataFrame({"rank": ranks, "note_id": population.note_ids.gather(notes)})
