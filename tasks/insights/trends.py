"""Computes the table `topic_trends`: each topic's mean proportion in each calendar period.

A period is known by its first day, and the undated notes are the period None. Its status is:

    shown     it has enough patients, and gets a mean and a 95% interval for each topic
    too_few   it has notes, but of too few patients to say even how many
    gap       it has no notes
"""

from datetime import date

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.analysis.regression import Outcomes, estimate, q_values, sums_by_column
from clintopics.models.notes import Ints, Mask
from clintopics.tasks.counting.periods import POLARS_INTERVALS, calendar

Period = date | None


# A topic rises in a period if it is this many times as prevalent as in the periods before it,
# and the difference is a discovery at this false-discovery rate among the topics.
_LEAST_RISE = 1.25
_BASELINE_PERIODS = 4
_FALSE_DISCOVERY_RATE = 0.05


def topic_trends(
    dates: pl.Series, theta: Outcomes, patients: Ints, *, unit: str, min_patients: int
) -> pl.DataFrame:
    """Estimates each topic's prevalence in each period, and marks where it rises.

    `dates` and `patients` have an item for each note, and `theta` [notes, K] holds the topics'
    proportions. Returns a row for each period and topic, in the calendar's order and with the
    undated notes last. The column `topic` is the topic's column in `theta`.
    """
    period_of_note = dates.dt.truncate(POLARS_INTERVALS[unit])
    sizes = (
        pl.DataFrame({"period": period_of_note, "patient": patients})
        .group_by("period")
        .agg(notes=pl.len(), patients=pl.col("patient").n_unique())
    )
    note_counts = dict(sizes.select("period", "notes").rows())
    shown = set(sizes.filter(pl.col("patients") >= min_patients)["period"])

    # A period with enough patients is listed even if it lies far from the bulk.
    listed = calendar(period_of_note, unit, min_patients)
    periods: list[Period] = sorted({*listed, *shown} - {None})
    if dates.has_nulls():
        periods.append(None)

    notes_by_period = {
        period: np.flatnonzero(period_of_note.eq_missing(period).to_numpy())
        for period in periods
        if period in shown
    }
    figures_by_period = _figures(theta, patients, notes_by_period)

    frames = []
    for period in periods:
        if period in shown:
            status = "shown"
            note_count = note_counts[period]
            figures = figures_by_period[period]
        elif period in note_counts:
            status = "too_few"
            note_count = None
            figures = _no_figures(theta.shape[1])
        else:
            status = "gap"
            note_count = 0
            figures = _no_figures(theta.shape[1])
        frame = figures.with_row_index("topic").with_columns(
            period=pl.lit(period, pl.Date),
            unit=pl.lit(unit),
            status=pl.lit(status),
            notes=pl.lit(note_count, pl.Int64),
        )
        frames.append(frame)
    return pl.concat(frames)


def _figures(
    theta: Outcomes, patients: Ints, notes_by_period: dict[Period, Ints]
) -> dict[Period, pl.DataFrame]:
    """Returns for each shown period a row for each topic: its mean, interval and `rising`.

    The intervals come from one regression with a column for each period. A thin period's own notes
    often have no spread at all, and this way it borrows the spread of the other periods.
    """
    if not notes_by_period:
        return {}
    groups = list(notes_by_period.values())
    design, rows = _design(groups)
    means = estimate(design, theta, np.eye(len(groups)), patients[rows], rows)
    sums = sums_by_column(design, theta, rows)  # [periods, K]
    sizes = design.sum(axis=0)

    figures = {}
    for number, (period, notes) in enumerate(notes_by_period.items()):
        prevalence = sums[number] / sizes[number]
        rising = np.zeros(theta.shape[1], bool)
        if period is not None and number > 0:
            before = slice(max(0, number - _BASELINE_PERIODS), number)
            is_large = prevalence >= _LEAST_RISE * sums[before].sum(axis=0) / sizes[before].sum()
            if is_large.any():
                rising = is_large & _differs(theta, patients, notes, np.concatenate(groups[before]))
        figures[period] = pl.DataFrame(
            {
                "prevalence": prevalence,
                "low": means.low[number].clip(min=0),
                "high": means.high[number].clip(max=1),
                "rising": rising,
            },
            nan_to_null=True,
        )
    return figures


def _no_figures(topics: int) -> pl.DataFrame:
    """Returns the rows of a period that is not shown."""
    nulls = pl.Series([None] * topics, dtype=pl.Float64)
    rising = np.zeros(topics, bool)
    return pl.DataFrame({"prevalence": nulls, "low": nulls, "high": nulls, "rising": rising})


def _differs(theta: Outcomes, patients: Ints, notes: Ints, baseline: Ints) -> Mask:
    """Tells which topics' prevalence differs between `notes` and `baseline`, beyond chance."""
    design, rows = _design([notes, baseline])
    difference = estimate(design, theta, np.array([[1.0, -1.0]]), patients[rows], rows)
    return np.asarray(q_values(difference.p_value[0]) <= _FALSE_DISCOVERY_RATE)


def _design(groups: list[Ints]) -> tuple[sparse.csr_array, Ints]:
    """Returns a design with a column for each group of notes, and the note of each of its rows."""
    notes = np.concatenate(groups)
    columns = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    order = np.argsort(notes)
    entries = (np.ones(len(notes)), columns[order], np.arange(len(notes) + 1))
    return sparse.csr_array(entries, (len(notes), len(groups))), notes[order]
