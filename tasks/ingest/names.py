"""Column names: how they compare, which ones are known, and when a message may repeat them."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from clintopics.schemas.settings import InputSettings

_LISTED = 40


def key_of(name: str) -> str:
    """Blind to case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


@cache
def read_data(name: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / f"data/{name}.toml").read_text(encoding="utf-8"))


def role_names(role: str) -> list[list[str]]:
    """Lists of the names that such a column has, the surest first."""
    names: list[list[str]] = read_data("columns").get(role, [])
    return names


def text_keys(settings: InputSettings) -> set[str]:
    return _keys([settings.text] if settings.text else _every(role_names("text")))


def header_weights(settings: InputSettings) -> dict[str, int]:
    """By key, how strongly a cell suggests that its row is the header."""
    given = [settings.id, settings.patient, settings.date, *(settings.metadata or [])]
    given += [name for join in settings.joins for name in (*join.on, *join.key, *join.columns)]
    sure = [settings.text] if settings.text else role_names("text")[0]
    likely = _known_keys() | _keys(filter(None, given))
    return dict.fromkeys(likely, 1) | dict.fromkeys(_keys(sure), 2)


def are_names(cells: Sequence[str]) -> bool:
    """A file without a header starts with a patient's record, which no message may repeat."""
    cells = [cell.strip() for cell in cells]
    shaped = all(
        re.fullmatch(r"[^\W\d]\S{0,40}(?: \S{1,20}){0,3}", cell) and not re.search(r"\d{4}", cell)
        for cell in cells
    )
    plain = all(cell.islower() and " " not in cell for cell in cells)
    words = {word for cell in cells for word in re.split(r"\W+", cell.lower())}
    usual = not words.isdisjoint(read_data("header_words")["words"])
    return shaped and (plain or usual or any(key_of(c) in _known_keys() or "_" in c for c in cells))


def listing(columns: Sequence[str]) -> str:
    if are_names(columns):
        more = f" and {len(columns) - _LISTED:,} more" if len(columns) > _LISTED else ""
        return f"Its columns are: {', '.join(columns[:_LISTED])}{more}."
    return (
        f"Its first row has {len(columns)} cell(s), not repeated here as they may be a patient's "
        "record. Column names must stand in a header row."
    )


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
