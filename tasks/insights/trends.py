"""The table `topic_trends`: each topic's mean proportion in each calendar period."""

from datetime import date, timedelta

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.analysis.regression import estimate, q_values
from clintopics.models.notes import Ints, Mask, Reals

_STEPS = {"week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_LONGEST_SPANS = {"week": 180, "month": 4 * 366, "quarter": 15 * 366}  # in days, for `auto`
_STRAYS = 0.001  # of the dates at either end, which may be typing errors
_BEFORE = 4  # periods that a rise is measured against
_LEAST_RISE, _DISCOVERY_RATE = 1.25, 0.05


def unit_for(dates: pl.Series, *, min_patients: int) -> str:
    span = _bulk(dates, min_patients)
    days = (span[1] - span[0]).days if span else 0
    return next((unit for unit, longest in _LONGEST_SPANS.items() if days <= longest), "year")


def topic_trends(
    dates: pl.Series, theta: Reals, patients: Ints, *, unit: str, min_patients: int
) -> pl.DataFrame:
    """Its column `topic` counts among θ's. The undated notes are the period null."""
    periods = dates.dt.truncate(_STEPS[unit])
    sizes = (
        pl.DataFrame({"period": periods, "patient": patients})
        .group_by("period")
        .agg(notes=pl.len(), enough=pl.col("patient").n_unique() >= min_patients)
    )
    counts, enough = dict(sizes["period", "notes"].rows()), set(sizes.filter("enough")["period"])
    dated = sorted({*_calendar(periods, _STEPS[unit], min_patients), *enough} - {None})
    listed = dated + [None] * bool(dates.null_count())
    shown = {period: periods.eq_missing(period).to_numpy() for period in listed if period in enough}
    intervals, before = _intervals(theta, patients, shown), list[Mask]()
    frames = []
    for period in listed:
        status = "shown" if period in shown else "too_few" if period in counts else "gap"
        prevalence = low = high = np.full(theta.shape[1], np.nan)
        rising = np.zeros(theta.shape[1], bool)
        if period in shown:
            prevalence, (low, high) = theta[shown[period]].mean(axis=0), intervals[period]
            if before and period:
                rising = _rising(theta, patients, shown[period], np.any(before[-_BEFORE:], axis=0))
            before.append(shown[period])
        values = {"prevalence": prevalence, "low": low.clip(0), "high": high.clip(max=1)}
        frames.append(
            pl.DataFrame(values | {"rising": rising}, nan_to_null=True)
            .with_row_index("topic")
            .with_columns(
                period=pl.lit(period, pl.Date),
                unit=pl.lit(unit),
                status=pl.lit(status),
                notes=pl.lit(None if status == "too_few" else counts.get(period, 0), pl.Int64),
            )
        )
    return pl.concat(frames)


def _intervals(
    theta: Reals, patients: Ints, periods: dict[date | None, Mask]
) -> dict[date | None, tuple[Reals, Reals]]:
    """Of all periods at once, since a thin one's own notes often have no spread at all."""
    if not periods:
        return {}
    design = sparse.hstack([sparse.csr_array(n[:, None]) for n in periods.values()], "csr")
    used = design.sum(axis=1) > 0
    found = estimate(design[used], theta[used], np.eye(len(periods)), patients[used])
    return dict(zip(periods, zip(found.low, found.high, strict=True), strict=True))


def _bulk(dates: pl.Series, min_patients: int) -> tuple[date, date] | None:
    known = dates.drop_nulls().sort()
    strays = min(max(int(_STRAYS * len(known)), min_patients - 1), (len(known) - 1) // 2)
    return (known[strays], known[-1 - strays]) if len(known) else None


def _calendar(periods: pl.Series, step: str, min_patients: int) -> list[date]:
    """The bulk and the year either side, with their gaps. A date beyond may be one of birth."""
    if (bulk := _bulk(periods, min_patients)) is None:
        return []
    known = periods.drop_nulls().unique().sort()
    near = [day for day in known if max(bulk[0] - day, day - bulk[1]) <= timedelta(366)]
    return list(pl.date_range(near[0], near[-1], step, eager=True))


def _rising(theta: Reals, patients: Ints, now: Mask, before: Mask) -> Mask:
    both = now | before
    design = sparse.csr_array(np.column_stack([now[both], before[both]]).astype(float))
    found = estimate(design, theta[both], np.array([[1.0, -1.0]]), patients[both])
    larger = theta[now].mean(axis=0) >= _LEAST_RISE * theta[before].mean(axis=0)
    return np.asarray(larger & (q_values(found.p_value[0]) <= _DISCOVERY_RATE))
