"""Reads numbers. Whether 1,234 is over a thousand is decided from the whole column."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import Any

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest.cells import as_text

_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def as_number(cell: Any, mark: str = ".") -> float | None:
    """`mark` is the decimal mark of a cell that could have either."""
    if type(cell) is float:
        return cell if math.isfinite(cell) else None
    found = _readings(cell)
    return found.get(mark, next(iter(found.values()), None))


class NumberColumn:
    def __init__(self, mark: str | None, *, points_may_group: bool) -> None:
        self._given, self._points_may_group = mark, points_may_group
        self._seen: set[str] = set()  # the marks that some cell allows alone
        self._open = False

    def observe(self, cell: Any) -> bool:
        """Whether it is a number."""
        found = _readings(cell)
        if isinstance(cell, str) and len(found) == 1:
            self._seen.update(found)
        elif len(set(found.values())) > 1:
            self._open |= "," in cell or self._points_may_group or "," in self._seen
        return bool(found)

    def check(self, name: str) -> None:
        if self._open and len(self._seen) != 1 and not self._given:
            raise InputError(
                f"In {name!r}, numbers written like 1,234 or 1.234 could be thousands or decimals. "
                "Name the decimal mark with --set input.decimal=. or --set input.decimal=,"
            )

    def parse(self, cell: Any) -> float | None:
        return as_number(cell, self._given or ("," if self._seen == {","} else "."))


def _readings(cell: Any) -> dict[str, float]:
    """The cell's value under each decimal mark that it allows."""
    text = as_text(cell).strip()
    return {} if len(text) > 400 else _read(text, ".," if isinstance(cell, str) else ".")


@lru_cache(maxsize=20_000)
def _read(text: str, marks: str) -> dict[str, float]:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    found: dict[str, float] = {}
    for mark in marks:
        if _NUMBERS[mark].fullmatch(text):
            value = float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", "."))
            found |= {mark: value} if math.isfinite(value) else {}
    return found
