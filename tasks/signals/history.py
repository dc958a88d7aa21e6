"""Remembers what the promoted runs have found, so that a signal is new only once.

Each run stores all that was known before it, with its own findings. So pruning forgets nothing.
"""

from datetime import date, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from clintopics.models.notes import Mask
from clintopics.tasks.context import RunContext
from clintopics.tasks.counting.population import Population
from clintopics.tasks.signals.events import Events
from clintopics.tasks.signals.scan import RECENT_DAYS, Finding

_SCHEMA = pl.Schema({"event": pl.String, "field": pl.String, "value": pl.String, "day": pl.Date})
# An event that rises again after this long has had another outbreak. A season returns sooner.
_ONE_RISE = timedelta(days=400)
_LEAST_FRESH = 0.25  # of an association's notes, for it to be news

_Key = tuple[str, str | None, str | None]


class History:
    """What was found before tonight, with the notes' last day on the last night that found it."""

    def __init__(self, context: RunContext, population: Population, events: Events) -> None:
        self._context = context
        self._population = population
        self._events = events
        promoted = [r for r in context.workspace.published() if r.manifest().status == "promoted"]
        stored = [known for run in promoted if (known := run.known_signals()) is not None]
        self.is_baseline = not stored
        rows = pl.concat([_SCHEMA.to_frame(), *stored]).group_by("event", "field", "value").max()
        self._days: dict[_Key, date | None] = {row[:3]: row[3] for row in rows.iter_rows()}

    def is_new(self, finding: Finding) -> bool:
        """Returns whether no promoted run has found it. On the first night nothing is new."""
        key = self._key(finding)
        if key not in self._days:
            return not self.is_baseline
        then, now = self._days[key], self._population.last_day
        return not finding.cell.value and bool(then and now and now - then > _ONE_RISE)

    def has_crept_up(self, finding: Finding) -> bool:
        """Returns whether it is an old association that has only now gathered enough patients.

        Such pairs pass the limits all the time as a corpus grows, and would crowd out the news.
        """
        value = finding.cell.value
        parent = self._context.parent
        is_watched = self._events.all[finding.event].kind == "watched"
        if not (value and parent and self.is_new(finding)) or is_watched:
            return False
        if value.field not in self._fields_scanned_before:
            return False
        return bool(self._is_fresh[finding.cases(self._events)].mean() < _LEAST_FRESH)

    @cached_property
    def _fields_scanned_before(self) -> set[str]:
        """The fields that the parent run has scanned for the same concepts as tonight's."""
        assert self._context.parent is not None
        before = self._context.parent.manifest()
        tonight = self._context.run.draft_manifest()
        is_alike = before.recipes.get("phrases") == tonight.recipes.get("phrases")
        return set(before.metadata) if is_alike else set()

    @cached_property
    def _is_fresh(self) -> Mask:
        """Whether each note is of the last months, has no date, or is not in the parent run."""
        assert self._context.parent is not None
        population = self._population
        if population.last_day is None:
            return np.ones(len(population), bool)
        is_recent = population.dates >= population.first_of_last(max(RECENT_DAYS))
        stamps = self._context.run.note_index().select("stamp").collect().to_series()
        earlier = self._context.parent.note_index().select("stamp").collect().to_series()
        return (is_recent.fill_null(value=True) | ~stamps.is_in(earlier.implode())).to_numpy()

    def write(self, findings: list[Finding]) -> None:
        """Stores the history with tonight's findings."""
        days = self._days | dict.fromkeys(map(self._key, findings), self._population.last_day)
        if self._context.purge:  # it keeps no trace of what only deleted notes had
            events = {event.key for event in self._events.all}
            values = {(None, None), *(value[:2] for value in self._population.values)}
            days = {key: day for key, day in days.items() if key[0] in events and key[1:] in values}
        rows = [(*key, day) for key, day in days.items()]
        known = pl.DataFrame(rows, _SCHEMA, orient="row").sort("event", "field", "value")
        self._context.run.write_known_signals(known)

    def _key(self, finding: Finding) -> _Key:
        value = finding.cell.value
        field, name = value[:2] if value else (None, None)
        return self._events.all[finding.event].key, field, name
