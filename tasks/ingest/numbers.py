"""Reads numbers. Whether 1,234 is over a thousand is decided from the whole column."""

import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from babel import Locale
from babel.numbers import parse_decimal

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest.cells import TYPED

_LOCALES = {".": Locale("en"), ",": Locale("de")}  # by their decimal marks
_GROUP_MARKS = {".": ",", ",": "."}
_OTHER_GROUP_MARK = re.compile(r"[ '’](?=\d{3})")
_NUMBER_LIKE = re.compile(r"[\d.,'’ eE+-]{1,400}")


def as_number(cell: Any, mark: str = ".") -> float | None:
    """Returns the cell's number, if it is one. `mark` is the decimal mark if it could be either."""
    if type(cell) is float:
        return cell if math.isfinite(cell) else None
    readings = _readings(str(cell))
    return readings.get(mark, next(iter(readings.values()), None))


class NumberColumn:
    """Finds out a column's decimal mark. Call `observe` on each cell, and then `check`."""

    def __init__(self, mark: str | None, *, points_may_group: bool) -> None:
        self._given = mark
        self._doubtful_marks = ",." if points_may_group else ","
        self._certain_marks: set[str] = set()  # those that some cell allows alone
        self._is_doubtful = False

    def observe(self, cell: str) -> bool:
        """Returns whether the cell is a number."""
        readings = _readings(cell)
        if len(readings) == 1 and not cell.endswith(TYPED):
            self._certain_marks.update(readings)
        elif len(set(readings.values())) > 1:
            self._is_doubtful |= any(mark in cell for mark in self._doubtful_marks)
        return bool(readings)

    def check(self, name: str) -> None:
        """Raises InputError if some cell could be either, and no other settles it."""
        if self._is_doubtful and len(self._certain_marks) != 1 and not self._given:
            raise InputError(
                f"In {name!r}, numbers written like 1,234 or 1.234 could be thousands or decimals. "
                "Name the decimal mark with --set input.decimal=. or --set input.decimal=,"
            )

    def parse(self, cell: str) -> float | None:
        return as_number(cell, self._given or ("," if self._certain_marks == {","} else "."))


def _readings(cell: str) -> dict[str, float]:
    """Returns the cell's value under each decimal mark that it allows."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").strip()
    readings: dict[str, float] = {}
    if not _NUMBER_LIKE.fullmatch(text):
        return readings
    for mark in "." if cell.endswith(TYPED) else ".,":
        grouped = _OTHER_GROUP_MARK.sub(_GROUP_MARKS[mark], text.removeprefix("+"))
        with suppress(ValueError, ArithmeticError):
            readings[mark] = float(parse_decimal(grouped, _LOCALES[mark], strict=True))
    return {mark: value for mark, value in readings.items() if math.isfinite(value)}
