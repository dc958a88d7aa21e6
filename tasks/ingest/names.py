"""Column names: how they compare, which ones are known, and when a message may repeat them."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from clintopics.schemas.settings import InputSettings

# A number or a date; digits that are no year; a sentence; or more words than a name has.
_DATA = re.compile(r"^[\d\W]+$|(?!(?:19|20)\d\d\b)\d{4}|[a-z]{4}[.!]$|\S{42}|(?:\S+\s+){7}")


@lru_cache(maxsize=10_000)
def key_of(name: str) -> str:
    """Returns the form in which names compare: without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


@cache
def read_data(name: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / f"data/{name}.toml").read_text(encoding="utf-8"))


def role_names(role: str) -> list[list[str]]:
    """Lists of the names that such a column has, the surest first."""
    names: list[list[str]] = read_data("columns").get(role, [])
    return names


def text_keys(settings: InputSettings) -> set[str]:
    """Returns the keys of the names that a text column may have."""
    return _keys(settings.text_columns or _every(role_names("text")))


def header_weights(settings: InputSettings) -> dict[str, int]:
    """By key, how strongly a cell suggests that its row is the header."""
    given = [settings.id, settings.patient, settings.date, *(settings.metadata or [])]
    given += [name for join in settings.joins for name in (*join.on, *join.key, *join.columns)]
    sure = settings.text_columns or role_names("text")[0]
    likely = _known_keys() | _keys(filter(None, given))
    return dict.fromkeys(likely, 1) | dict.fromkeys(_keys(sure), 2)


def are_names(cells: Sequence[str], *, stand_over_numbers: bool = False) -> bool:
    """Returns whether a row is a header, and so not a patient's record that no message may repeat.

    No cell may look like data. And one of the short ones must look like a column's name, unless
    a column of numbers below shows that the row is not like the others.
    """
    cells = [cell.strip() for cell in cells if not re.fullmatch(r"column_\d+|\W*", cell)]
    if any(_DATA.search(cell) for cell in cells):
        return False
    if stand_over_numbers:
        return True
    short = [cell for cell in cells if len(cell.split()) <= 4]
    words = {word for cell in short for word in re.split(r"\W+", cell.lower())}
    is_usual = not words.isdisjoint(read_data("header_words")["words"])
    is_plain = all(cell.islower() and " " not in cell for cell in cells)
    return is_plain or is_usual or any(key_of(c) in _known_keys() or "_" in c for c in short)


@cache
def _known_keys() -> set[str]:
    exported = [
        table["columns"]
        for export in read_data("exports").values()
        for table in (export, *export.get("joins", []))
    ]
    by_role = [names for lists in read_data("columns").values() for names in lists]
    return _keys(_every([*exported, *by_role]))


def _every(lists: Iterable[list[str]]) -> list[str]:
    return [name for names in lists for name in names]


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(key_of, names))
