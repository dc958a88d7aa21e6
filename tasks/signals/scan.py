"""Tests every event against every metadata value, and against its own past.

A *cell* is where an event is counted: the notes of one value or of all, since some day. A *finding*
is an event that is in excess in a cell. docs/brief.md explains the choices.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np
from scipy import sparse

from clintopics.models.analysis.disproportionality import Excess, against_past, discovery_rates
from clintopics.models.notes import Ints, Mask
from clintopics.tasks.counting.comparison import Comparison
from clintopics.tasks.counting.population import DAYS_OF_A_MONTH, Population, Value, common_notes
from clintopics.tasks.signals.events import Events

FALSE_DISCOVERY_RATE = 0.01
LEAST_RATIO = 2.0  # at the lower end of its interval
# The watched terms were chosen beforehand, so they are a family of their own, with laxer limits.
WATCHED_FALSE_DISCOVERY_RATE = 0.05
WATCHED_LEAST_RATIO = 1.0

RECENT_DAYS = (DAYS_OF_A_MONTH, 92)  # associations are sought in these, and in all notes
_CONCURRENT_P_VALUE = 0.01

_DAYS_OF_A_YEAR = 365.25
_PERIOD_DAYS = (7, _DAYS_OF_A_YEAR / 12)  # rises are sought in the last week and the last month
_BASELINE_PERIODS = 12
_FEWEST_BASELINE_PERIODS = 3
_SEASON_YEARS = 5
_SEASON_DAYS = 31  # on either side of the same time of year


@dataclass(frozen=True, eq=False)
class Cell:
    """Some notes in which events are counted. Without a value, they are held against the past."""

    value: Value | None
    first_day: date | None  # None for all notes, dated or not
    notes: Ints  # in order
    period_days: float = 0  # of a rise


class Finding(NamedTuple):
    """An event's excess in a cell."""

    event: int
    cell: Cell
    p_value: float
    ratio: float
    least_ratio: float
    q_value: float = 1.0

    def cases(self, events: Events) -> Ints:
        """Returns the cell's notes that have the event."""
        return common_notes(events.notes_of(self.event), self.cell.notes)


@dataclass
class _Family:
    """Tests whose false discoveries are controlled together."""

    events: Mask
    false_discovery_rate: float
    least_ratio: float
    tests: int = 0
    candidates: list[Finding] = field(default_factory=list)

    def discoveries(self) -> list[Finding]:
        p_values = np.array([finding.p_value for finding in self.candidates])
        q_values = discovery_rates(p_values, self.tests)
        return [
            finding._replace(q_value=q_value)
            for finding, q_value in zip(self.candidates, q_values.tolist(), strict=True)
            if q_value <= self.false_discovery_rate
        ]


class Counter:
    """Counts some events in any cell, and says how many were to be expected there."""

    def __init__(self, population: Population, has: sparse.csr_array) -> None:
        self._population = population
        self._has = has
        self._comparisons: dict[date | None, Comparison] = {}

    def excess(self, cell: Cell, least_patients: int) -> tuple[Ints, Excess]:
        """Returns the events that so many patients have in the cell, and the excess of each."""
        if cell.value:
            return self._among_notes_since(None).excess(cell.notes, least_patients)
        return self._against_past(cell, least_patients)

    def concurrent_excess(self, cell: Cell, least_patients: int) -> Excess:
        """Does likewise for a value's cell, but only against the patients of the same days."""
        return self._among_notes_since(cell.first_day).excess(cell.notes, least_patients)[1]

    def _among_notes_since(self, day: date | None) -> Comparison:
        if day not in self._comparisons:
            notes = self._population.since(day)
            self._comparisons[day] = Comparison(self._population, self._has, notes)
        return self._comparisons[day]

    def _against_past(self, cell: Cell, least_patients: int) -> tuple[Ints, Excess]:
        population = self._population
        periods = _periods(population, cell.period_days)
        baselines = _baselines(population, cell.period_days)
        size, observed = self._count(cell.notes)
        events = np.flatnonzero(observed >= least_patients)

        sizes = np.zeros(periods.max() + 1)
        cases = np.zeros((len(sizes), len(events)))
        for period in set().union(*baselines):
            sizes[period], counts = self._count(np.flatnonzero(periods == period))
            cases[period] = counts[events]
        return events, against_past(observed[events] * 1.0, size, cases, sizes, baselines)

    def _count(self, notes: Ints) -> tuple[int, Ints]:
        """Returns the number of the notes' patients, and how many of them have each event."""
        patients, by_patient = self._population.by_patient(self._has, notes)
        return len(patients), np.bincount(by_patient.indices, minlength=by_patient.shape[1])


def scan(population: Population, events: Events) -> list[Finding]:
    """Returns the discoveries among all cells and events."""
    kinds = np.array([event.kind for event in events.all], str)
    families = [
        _Family(kinds != "watched", FALSE_DISCOVERY_RATE, LEAST_RATIO),
        _Family(kinds == "watched", WATCHED_FALSE_DISCOVERY_RATE, WATCHED_LEAST_RATIO),
    ]
    counter = Counter(population, events.has)
    for cell in [*_value_cells(population), *rise_cells(population)]:
        # What goes with a topic is in `topic_effects`.
        tested = kinds != "topic" if cell.value else np.ones(len(kinds), bool)
        counted, excess = counter.excess(cell, population.min_patients)
        eligible = tested[counted]
        if cell.value and cell.first_day:  # or else the event has risen under all values
            concurrent = counter.concurrent_excess(cell, population.min_patients)
            eligible &= concurrent.p_value <= _CONCURRENT_P_VALUE

        least_ratios = excess.least_ratio
        figures = np.column_stack([excess.p_value, excess.ratio, least_ratios])
        for family in families:
            family.tests += int((family.events & tested).sum())
            is_candidate = eligible & family.events[counted] & (least_ratios >= family.least_ratio)
            family.candidates += [
                Finding(int(counted[place]), cell, *figures[place])
                for place in np.flatnonzero(is_candidate)
            ]
    return [finding for family in families for finding in family.discoveries()]


def rise_cells(population: Population) -> Iterator[Cell]:
    """Yields the last week and the last month, each if it has a past to be held against."""
    if population.last_day is None:
        return
    for days in _PERIOD_DAYS:
        if _baselines(population, days):
            first_day = population.first_of_last(int(np.ceil(days)))
            yield Cell(None, first_day, population.since(first_day), period_days=days)


def _value_cells(population: Population) -> Iterator[Cell]:
    """Yields each value's notes, and those of the last months, unless they are the same."""
    windows = []
    if population.last_day:
        for first_day in map(population.first_of_last, RECENT_DAYS):
            is_inside = np.zeros(len(population), bool)
            is_inside[population.since(first_day)] = True
            windows.append((first_day, is_inside))
    for value in population.values:
        yield Cell(value, None, value.notes)
        for first_day, is_inside in windows:
            notes = value.notes[is_inside[value.notes]]
            if population.min_patients <= len(notes) < len(value.notes):
                yield Cell(value, first_day, notes)


def _periods(population: Population, days: float) -> Ints:
    """Numbers each note's period, back from the last, which is 0. An undated note gets -1."""
    ages = (population.last_day - population.dates).dt.total_days().fill_null(-1)
    return np.asarray(ages.to_numpy() // days, np.int64)


def _baselines(population: Population, days: float) -> list[list[int]]:
    """Lists the periods before the last, and then those around its time in the earlier years.

    Returns nothing if too few of the periods before it have notes.
    """
    with_notes = set(np.unique(_periods(population, days)).tolist())
    before = [period for period in range(1, _BASELINE_PERIODS + 1) if period in with_notes]
    if len(before) < _FEWEST_BASELINE_PERIODS:
        return []
    anniversaries = [round(year * _DAYS_OF_A_YEAR / days) for year in range(1, _SEASON_YEARS + 1)]
    reach = round(_SEASON_DAYS / days)
    baselines = [before]
    for shift in range(-reach, reach + 1):  # a season may come early or late
        season = [period + shift for period in anniversaries if period + shift in with_notes]
        if season:
            baselines.append(season)
    return baselines
