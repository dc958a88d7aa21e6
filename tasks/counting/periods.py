"""Chooses the calendar periods in which trends are shown.

A few dates are often typing errors or dates of birth. The *bulk* is the span of the dates without
the few at either end, and it decides the unit and the length of the calendar.
"""

from datetime import date, timedelta

import polars as pl

from clintopics.schemas.settings import Settings

POLARS_INTERVALS = {"week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_LONGEST_BULK_IN_DAYS = {"week": 180, "month": 4 * 366, "quarter": 15 * 366}
_OUTLYING_SHARE = 0.001  # of the dates, at either end
_CALENDAR_MARGIN = timedelta(days=366)  # beyond the bulk


def trend_unit(dates: pl.Series, settings: Settings) -> str | None:
    """Returns the unit of the trends, such as "month", or None if there are no dates."""
    if not dates.count():
        return None
    if settings.insights.period == "auto":
        return choose_period_unit(dates, min_patients=settings.corpus.min_patients)
    return settings.insights.period


def choose_period_unit(dates: pl.Series, *, min_patients: int) -> str:
    """Chooses the unit of the periods: "week", "month", "quarter" or "year".

    It is the finest one that suits the length of the bulk. A year of notes gets months.
    """
    days = 0
    bulk = _bulk(dates, min_patients)
    if bulk:
        first, last = bulk
        days = (last - first).days
    for unit, longest in _LONGEST_BULK_IN_DAYS.items():
        if days <= longest:
            return unit
    return "year"


def calendar(period_of_note: pl.Series, unit: str, min_patients: int) -> list[date]:
    """Lists every period from the first to the last that has notes within a year of the bulk."""
    bulk = _bulk(period_of_note, min_patients)
    if bulk is None:
        return []
    first, last = bulk
    near = [
        period
        for period in period_of_note.drop_nulls().unique().sort()
        if first - period <= _CALENDAR_MARGIN and period - last <= _CALENDAR_MARGIN
    ]
    return list(pl.date_range(near[0], near[-1], POLARS_INTERVALS[unit], eager=True))


def _bulk(dates: pl.Series, min_patients: int) -> tuple[date, date] | None:
    """Returns the first and the last date of the bulk, or None if there are no dates.

    At least `min_patients` − 1 dates are left out at either end, but the middle one always stays.
    """
    known = dates.drop_nulls().sort()
    if known.is_empty():
        return None
    outlying = max(int(_OUTLYING_SHARE * len(known)), min_patients - 1)
    outlying = min(outlying, (len(known) - 1) // 2)
    return known[outlying], known[-1 - outlying]
