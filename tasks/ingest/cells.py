"""Cells: how those of any type become text, and how that text is read as a value or a list.

Every reader gives its cells as text. A cell that had a type of its own in the file, such as a
number in Excel, is marked as typed, so that nobody has to guess how it is written.
"""

import ast
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import polars as pl
import pyarrow as pa

from clintopics.tasks.ingest.encodings import decoded

TYPED = "\x1f"  # ends a typed cell; it counts as white space, so no id or label keeps it
SPREADSHEET_ERRORS = ["#n/a", "#name?", "#ref!", "#value!", "#div/0!", "#num!", "#null!"]

_NO_VALUE = {*SPREADSHEET_ERRORS, "", "na", "n/a", "nan", "nat", "null", "\\n"}
_NOT_ONE_SPACE = r"[\s\x1c-\x1f]{2,}|[[\s\x1c-\x1f]&&[^ ]]"  # white space as Python knows it


def as_strings(cells: Sequence[Any]) -> pa.Array:
    """Returns the cells of a column as text."""
    if bytes not in map(type, cells):
        with suppress(TypeError, ValueError):  # unless all of them are text already
            return pa.array(cells, pa.large_string())
    return pa.array([as_text(cell) for cell in cells], pa.large_string())


def as_text(cell: Any) -> str | None:
    """Returns one cell as text."""
    match cell:
        case None:
            return None
        case str():  # JSON can spell half a surrogate pair, which Parquet cannot store
            return cell.encode(errors="replace").decode()
        case bytes() | memoryview():
            return decoded(bytes(cell), errors="replace")
        case int():
            return str(cell).lower()
        case float() | Decimal() if not math.isfinite(cell):
            return None
        case float() | Decimal() if cell == int(cell):  # as pandas and databases store ids
            return str(int(cell))
        case list() | dict():
            return _JSON.encode(cell) + TYPED
    return str(cell) + TYPED


_JSON = json.JSONEncoder(default=as_text, skipkeys=True)


def as_value(cell: Any) -> str | None:
    """Returns an id or label trimmed, or None for the usual ways of writing that there is none."""
    text = " ".join((as_text(cell) or "").split())
    return None if text.lower() in _NO_VALUE else text


def as_list(cell: str) -> list[Any] | None:
    """Returns the list that a cell spells, as JSON or as Python prints it, or else None."""
    text = cell.strip()
    if text.startswith("[") and text.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return list(parse(text))
    return None


def single_spaced(cells: pl.Expr) -> pl.Expr:
    """Does as `" ".join(cell.split())` does."""
    return cells.str.replace_all(_NOT_ONE_SPACE, " ").str.strip_chars(" ")


def values(cells: pl.Expr) -> pl.Expr:
    """Does as `as_value` does, for a whole column."""
    text = single_spaced(cells)
    return pl.when(~text.str.to_lowercase().is_in(_NO_VALUE)).then(text)


def keys(cells: pl.Expr) -> pl.Expr:
    """Returns the values, with 7 for 7.0, which is how pandas writes a column that has gaps."""
    return values(cells).str.replace(r"^(\d+)\.0+$", "$1")


def map_distinct(cells: pl.Series, read: Callable[[str], Any], dtype: Any) -> pl.Series:
    """Returns what `read` makes of each cell, and calls it once for each distinct one."""
    distinct = cells.drop_nulls().unique()
    results = pl.Series([read(cell) for cell in distinct], dtype=dtype)
    return cells.replace_strict(distinct, results, default=None, return_dtype=dtype)
