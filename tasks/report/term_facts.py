"""Counts the patients whose notes use each term: over time, and by metadata value.

A note uses a term if one of its modelled phrases holds it, so "severe chest pain" counts for "chest
pain" and for "pain". A negated finding is a term of its own. No count of too few patients is
given.
"""

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.analysis.disproportionality import discovery_rates
from clintopics.models.notes import Reals
from clintopics.tasks.counting.comparison import Comparison
from clintopics.tasks.counting.periods import POLARS_INTERVALS
from clintopics.tasks.counting.population import Population
from clintopics.tasks.execution.workers import map_in_threads

_FALSE_DISCOVERY_RATE = 0.05  # data/terms.js states it to the reader
_LEAST_RATIO = 1.5  # at the lower end of its interval

_COUNTS = pl.Schema({"term": pl.Int64, "period": pl.Date, "patients": pl.Int64})


class TermFacts:
    """What the report says of each term by itself.

    Args:
        population: The notes and their patients.
        has: Whether each note uses each term, as [notes, terms].
        unit: The finest unit of time, such as "month", or None if there are no trends.
        threads: How many metadata values are looked at side by side.

    Attributes:
        periods: For that unit and each coarser one, `period, patients` of all notes.
        trends: `term, unit, period, patients`, where a term has one unit.
        associations: `term, value, patients, expected`, the surest excess first.
    """

    def __init__(
        self, population: Population, has: sparse.csr_array, unit: str | None, threads: int = 1
    ) -> None:
        self._population = population
        self._has = has
        units = list(POLARS_INTERVALS)
        self.periods: dict[str, pl.DataFrame] = {}
        counts = [_COUNTS.to_frame().with_columns(unit=pl.lit(""))]
        for name in units[units.index(unit) :] if unit else []:
            self.periods[name], own = self._count_by_period(name)
            counts.append(own.with_columns(unit=pl.lit(name)))
        self.trends = self._in_finest_unit(pl.concat(counts))
        self.associations = self._find_associations(threads)

    def _count_by_period(self, unit: str) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Returns each period's patients, or null if they are too few, and each term's."""
        population = self._population
        days = population.dates.dt.truncate(POLARS_INTERVALS[unit]).to_frame("period")
        groups = days.with_row_index("note").drop_nulls().group_by("period").agg("note")
        periods = []
        counts = [_COUNTS.to_frame()]
        for period, notes in zip(*groups.sort("period"), strict=True):
            patients, by_patient = population.by_patient(self._has, notes.to_numpy())
            if len(patients) >= population.min_patients:
                periods.append((period, len(patients)))
                terms, numbers = np.unique(by_patient.indices, return_counts=True)
                own = {"term": terms, "period": period, "patients": numbers}
                counts.append(pl.DataFrame(own).cast(_COUNTS))
        schema = {"period": pl.Date, "patients": pl.Int64}
        shown = pl.DataFrame(periods, schema, orient="row")
        return _with_gaps(shown, unit), pl.concat(counts)

    def _in_finest_unit(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Gives each term the finest unit in which most of its patients can be shown, or years."""
        is_shown = pl.col("patients") >= self._population.min_patients
        shown_share = (pl.col("patients") * is_shown).sum() / pl.col("patients").sum()
        suits = (shown_share.over("term", "unit") > 0.5) | (pl.col("unit") == "year")
        return counts.filter(is_shown, suits).filter(unit=pl.col("unit").first().over("term"))

    def _find_associations(self, threads: int) -> pl.DataFrame:
        population = self._population
        comparison = Comparison(population, self._has, population.since(None))
        columns = ["term", "value", "patients", "expected", "p_value", "least_ratio"]

        def in_excess(number: int) -> Reals:
            notes = population.values[number].notes
            terms, excess = comparison.excess(notes, population.min_patients)
            least_ratios = excess.least_ratio
            rows = np.column_stack([terms, np.full(len(terms), number), *excess, least_ratios])
            return np.asarray(rows[least_ratios >= _LEAST_RATIO])

        found = map_in_threads("report", in_excess, range(len(population.values)), threads)
        no_rows = np.zeros((0, len(columns)))
        table = pl.DataFrame(np.vstack([no_rows, *found]), columns, orient="row")
        tests = len(population.values) * self._has.shape[1]
        q_values = discovery_rates(table["p_value"].to_numpy().copy(), tests)
        return (
            table.filter(q_values <= _FALSE_DISCOVERY_RATE)
            .sort("least_ratio", "term", "value", descending=True)
            .select(pl.col("term", "value", "patients").cast(pl.Int64), "expected")
        )


def _with_gaps(periods: pl.DataFrame, unit: str) -> pl.DataFrame:
    """Adds the periods between the first and the last, but no more than a year of a long gap."""
    if periods.is_empty():
        return periods
    shown = periods["period"]
    calendar = pl.date_range(shown[0], shown[-1], POLARS_INTERVALS[unit], eager=True)
    every = calendar.to_frame("period").join(periods, "period", "left", maintain_order="left")
    last_shown = pl.when(pl.col("patients").is_not_null()).then("period").forward_fill()
    return every.filter(pl.col("period") <= last_shown.dt.offset_by("1y"))
