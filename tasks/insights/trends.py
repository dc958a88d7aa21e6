"""The table `topic_trends`: each topic's mean proportion in each calendar period."""

from datetime import date, timedelta

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.notes import Ints, Mask, Reals
from clintopics.models.regression import estimate, q_values

_STEPS = {"week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_LONGEST_SPANS = {"week": 180, "month": 4 * 366, "quarter": 15 * 366}  # in days, for `auto`
_STRAYS = 0.001  # of the dates at either end, which may be typing errors
_BEFORE = 4  # periods that a rise is measured against
_LEAST_RISE, _DISCOVERY_RATE = 1.25, 0.05


def unit_for(dates: pl.Series) -> str:
    span = _bulk(dates)
    days = (span[1] - span[0]).days if span else 0
    return next((unit for unit, longest in _LONGEST_SPANS.items() if days <= longest), "year")


def topic_trends(
    dates: pl.Series, theta: Reals, patients: Ints, *, unit: str, min_patients: int
) -> pl.DataFrame:
    """Its column `topic` counts among θ's. The undated notes are the period null."""
    periods = dates.dt.truncate(_STEPS[unit])
    listed: list[date | None] = [*_periods(periods, _STEPS[unit])]
    frames = []
    shown: list[Mask] = []
    for period in listed + [None] * bool(dates.null_count()):
        notes = periods.eq_missing(period).to_numpy()
        count = len(np.unique(patients[notes]))
        status = "shown" if count >= min_patients else "too_few" if count else "gap"
        prevalence = low = high = np.full(theta.shape[1], np.nan)
        rising = np.zeros(theta.shape[1], bool)
        if status == "shown":
            ones = sparse.csr_array(np.ones((notes.sum(), 1)))
            _, (low,), (high,), _ = estimate(ones, theta[notes], np.eye(1), patients[notes])
            prevalence = theta[notes].mean(axis=0)
            if shown and period:
                rising = _rising(theta, patients, notes, np.any(shown[-_BEFORE:], axis=0))
            shown = [*shown[-_BEFORE:], notes]
        values = {"prevalence": prevalence, "low": low.clip(0), "high": high.clip(max=1)}
        frames.append(
            pl.DataFrame(values | {"rising": rising}, nan_to_null=True)
            .with_row_index("topic")
            .with_columns(
                period=pl.lit(period, pl.Date),
                unit=pl.lit(unit),
                status=pl.lit(status),
                notes=pl.lit(None if status == "too_few" else int(notes.sum()), pl.Int64),
            )
        )
    return pl.concat(frames)


def _bulk(dates: pl.Series) -> tuple[date, date] | None:
    known = dates.drop_nulls().sort()
    strays = int(_STRAYS * len(known))
    return (known[strays], known[-1 - strays]) if len(known) else None


def _periods(periods: pl.Series, step: str) -> list[date]:
    """All that have notes, and the gaps among the bulk of them and in the year either side."""
    known = periods.drop_nulls().unique().sort()
    if (bulk := _bulk(periods)) is None:
        return []
    near = [day for day in known if max(bulk[0] - day, day - bulk[1]) <= timedelta(366)]
    return sorted({*known, *pl.date_range(near[0], near[-1], step, eager=True)})


def _rising(theta: Reals, patients: Ints, now: Mask, before: Mask) -> Mask:
    both = now | before
    design = sparse.csr_array(np.column_stack([now[both], before[both]]).astype(float))
    found = estimate(design, theta[both], np.array([[1.0, -1.0]]), patients[both])
    larger = theta[now].mean(axis=0) >= _LEAST_RISE * theta[before].mean(axis=0)
    return np.asarray(larger & (q_values(found.p_value[0]) <= _DISCOVERY_RATE))
