"""Reads dates. Whether the day or the month comes first is decided from the whole column."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

import polars as pl
from dateutil import parser

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest.cells import TYPED, map_distinct

_TIME = r"(?:T|[ ,]+|:)\d\d?:\d\d.*?( \d{4})?$"  # in C's own form, the year follows it
_HL7_TIME = (
    r"^((?:19|2[0-2])\d\d(?:0[1-9]|1[0-2])[0-3]\d)T?(?:[0-2]\d)(?:[0-5]\d){0,2}(?:[.Z+-].*)?$"
)
_YEAR_LAST = re.compile(
    r"(?<![\d/.-])(\d\d?)(?:[/.-] ?| )(\d\d?)(?:[/.-] ?| )(\d{4}|\d\d)(?!\d)"
    r"|^(\d\d)(\d\d)((?:19|20)\d\d)$"
)
_LONGEST = 100

# The first day, and the units in a day, of Excel's dates and of Unix seconds and milliseconds.
_COUNTS = [(date(1899, 12, 30), 1), (date(1970, 1, 1), 86_400), (date(1970, 1, 1), 86_400_000)]
_COUNTED_YEARS = range(1973, 2100)


class _Spelling(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Completes a year of two digits as C does. dateutil's own rule moves with today's date."""
        if year >= 100 or century_specified:
            return year
        return year + (1900 if year > 68 else 2000)


def read_dates(
    cells: pl.Series, date_format: str | None, *, month_first: bool, lenient: bool
) -> pl.Series:
    """Returns the cells as dates, with null for those that are none.

    Raises InputError if they can be read in several ways, unless `lenient`, or unless
    `month_first` is known of their export and none of them speaks against it.
    """
    if cells.null_count() == len(cells):
        return pl.repeat(None, len(cells), dtype=pl.Date, eager=True)
    if date_format:
        written = map_distinct(cells, lambda cell: _by_format(cell, date_format), pl.Date)
        days = _without_times(cells.set(written.is_not_null(), None))
        return written.fill_null(map_distinct(days, lambda d: _by_format(d, date_format), pl.Date))
    days = _without_times(cells)
    try:
        day_first = _is_day_first(days.drop_nulls().unique().to_list(), cells.name, month_first)
    except InputError:
        if not lenient:
            raise
        day_first = False
    return map_distinct(days, lambda day: _parse(day, day_first=day_first), pl.Date)


def _without_times(cells: pl.Series) -> pl.Series:
    """Cuts the time of day off, which leaves few distinct cells to parse."""
    cells = cells.str.normalize("NFKC").str.strip_chars()
    return cells.str.replace(_TIME, "$1").str.replace(_HL7_TIME, "$1")


def _is_day_first(days: list[str], column: str, usually_month_first: bool) -> bool:
    pairs = [parts[:2] for day in days if (parts := _year_last(day))]
    day_first = any(second <= 12 < first <= 31 for first, second in pairs)
    month_first = any(first <= 12 < second <= 31 for first, second in pairs)
    is_open = day_first == month_first and any(first != second for first, second in pairs)
    if is_open and (day_first or not usually_month_first):
        fault = "mix day-first and" if day_first else "could be either day-first or"
        raise InputError(
            f"The dates in the column {column!r} {fault} month-first. "
            "Say which with --set input.date_format=%d/%m/%Y or %m/%d/%Y."
        )
    if sum(len(day) == 6 and day.isdigit() for day in days) > len(days) / 5:
        raise InputError(
            f"The dates in the column {column!r} have six digits, in an order that cannot be told. "
            "Say which with --set input.date_format=%m%d%y, %d%m%y or %y%m%d."
        )
    return day_first


def _year_last(day: str) -> list[int] | None:
    match = _YEAR_LAST.search(day)
    return [int(part) for part in match.groups() if part] if match else None


def _by_format(cell: str, date_format: str) -> date | None:
    with suppress(ValueError, re.error):
        if cell.endswith(TYPED):
            return date.fromisoformat(cell[:10])
        return datetime.strptime(cell, date_format).date()
    return None


def _parse(cell: str, *, day_first: bool) -> date | None:
    day = cell[:_LONGEST].strip()
    with suppress(ValueError):
        return date.fromisoformat(day)
    with suppress(ValueError, ArithmeticError):
        if parts := _year_last(day):
            month, day_of_month = parts[1::-1] if day_first else parts[:2]
            return date(_Spelling().convertyear(parts[2]), month, day_of_month)
        if not re.fullmatch(r"\d{8}", day) and re.fullmatch(r"\d+(?:\.\d+)?", day):
            return _counted(float(day))
        # dateutil fills in what a date lacks, so a whole one is the same under two defaults.
        first, second = (
            parser.parse(day, _Spelling(), default=default, ignoretz=True).date()
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        return first if first == second else None
    return None


def _counted(count: float) -> date | None:
    for zero, per_day in _COUNTS:
        with suppress(OverflowError):
            day = zero + timedelta(count // per_day)
            if day.year in _COUNTED_YEARS:
                return day
    return None
