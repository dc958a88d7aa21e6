"""Reads dates. Whether the day or the month comes first is decided from the whole column."""

import re
import unicodedata
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Any

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest.cells import as_text

_TIME = re.compile(r"(?:[T ,]+|(?<=\d{4}):)\d{1,2}:\d{2}.*$")
_COMPACT_TIME = re.compile(  # HL7's
    r"^((?:19|2[0-2])\d\d[01]\d[0-3]\d)T?(?:[0-2]\d[0-5]\d(?:[0-5]\d(?:\.\d+)?)?)(?:Z|[+-]\d{4})?$"
)
_DECORATION = re.compile(r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(?:st|nd|rd|th)\b")
_YEAR_LAST = re.compile(r"(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})")
_UNAMBIGUOUS = (
    "%Y %m %d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d %b %y",
    "%d%b%Y",
)
_EXCEL_ZERO, _UNIX_ZERO = date(1899, 12, 30), date(1970, 1, 1)
_COUNTED = date(1973, 1, 1), date(2100, 1, 1)


class DateColumn:
    def __init__(self, date_format: str | None, *, month_first: bool = False) -> None:
        """`month_first` is what the export is known to write; the cells can overrule it."""
        self.date_format, self._usually_month_first = date_format, month_first
        self.day_first = self.month_first = self.open = False

    def observe(self, cell: Any) -> None:
        if match := _YEAR_LAST.fullmatch(_without_time(as_text(cell))):
            first, second = int(match[1]), int(match[2])
            self.day_first |= second <= 12 < first <= 31
            self.month_first |= first <= 12 < second <= 31
            self.open |= first != second

    def check(self, column: str) -> None:
        settled = self.date_format or (self._usually_month_first and not self.day_first)
        if self.open and self.day_first == self.month_first and not settled:
            fault = "mix" if self.day_first else "could be either"
            raise InputError(
                f"The dates in the column {column!r} {fault} day-first and month-first. "
                "Say which with --set input.date_format=%d/%m/%Y or %m/%d/%Y."
            )

    def parse(self, cell: Any) -> date | None:
        if isinstance(cell, date):
            return cell.date() if isinstance(cell, datetime) else cell
        return _parse(as_text(cell).strip(), self.date_format, self.day_first)


def _without_time(text: str) -> str:
    text = unicodedata.normalize("NFKC", text[:100]).strip()
    return compact[1] if (compact := _COMPACT_TIME.match(text)) else _TIME.sub("", text)


def _counted(text: str) -> date | None:
    """Excel's days, and Unix seconds or milliseconds as pandas writes them, of 1973 to 2100."""
    if re.fullmatch(r"\d+(?:\.\d+)?", text):
        for zero, per_day in (_EXCEL_ZERO, 1), (_UNIX_ZERO, 86_400), (_UNIX_ZERO, 86_400_000):
            days = float(text) / per_day
            if (_COUNTED[0] - zero).days <= days <= (_COUNTED[1] - zero).days:
                return zero + timedelta(int(days))
    return None


@lru_cache(maxsize=20_000)
def _parse(text: str, date_format: str | None, day_first: bool) -> date | None:
    day = _without_time(text)
    if not date_format and (counted := _counted(day)):
        return counted
    day = day if date_format else _DECORATION.sub("", day)
    spaced = " ".join(re.split(r"[\s/.,-]+", day))
    if date_format:
        attempts = [(text, date_format), (day, date_format)]
    elif match := _YEAR_LAST.fullmatch(day):
        year = "%Y" if len(match[3]) == 4 else "%y"
        attempts = [(spaced, f"%d %m {year}" if day_first else f"%m %d {year}")]
    elif re.fullmatch(r"\d{8}", day):
        attempts = [(day, "%Y%m%d")]
    else:
        attempts = [(spaced, spelling) for spelling in _UNAMBIGUOUS]
    for value, spelling in attempts:
        try:
            return datetime.strptime(value, spelling).date()
        except (ValueError, re.error):
            continue
    return None
