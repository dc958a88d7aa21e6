"""Reads one cell, of whatever type its format gave it, as text or a list."""

import json
import math
import re
from typing import Any

from clintopics.tasks.ingest.encodings import decoded

_ERRORS = {"#n/a", "#name?", "#ref!", "#value!", "#div/0!", "#num!", "#null!"}  # of spreadsheets
_NO_VALUE = _ERRORS | {"", "na", "n/a", "nan", "nat", "null", "\\n"}
_WHOLE_NUMBER = re.compile(r"(\d+)\.0+")


def as_text(cell: Any) -> str:
    if type(cell) is str and cell.isascii():
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bytes):
        try:
            return decoded(cell, None)
        except UnicodeError:
            return cell.decode(errors="replace")
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))  # pandas turns whole numbers into floats beside a missing one
    text = str(cell)
    # JSON can spell half a surrogate pair, which Parquet cannot store.
    return text if text.isascii() else text.encode(errors="replace").decode()


def is_missing(cell: Any) -> bool:
    return not isinstance(cell, list) and as_text(cell).strip().lower() in _NO_VALUE


def is_error(text: str) -> bool:
    """Excel takes a note that starts with = or - for a formula, and leaves one of these."""
    return len(text) < 10 and text.lower() in _ERRORS


def as_value(cell: Any) -> str | None:
    """An id or label, trimmed, or None for the usual ways of writing that there is none."""
    text = " ".join(as_text(cell).split())
    return None if text.lower() in _NO_VALUE else text


def as_key(cell: Any) -> str | None:
    """pandas writes 100001.0 in a column that has gaps, and 100001 in one that has none."""
    text = as_value(cell)
    whole = text and "." in text and _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def as_list(cell: Any) -> list[Any] | None:
    """A real list, or one that a CSV cell spells as JSON or as Python prints it."""
    if isinstance(cell, list):
        return cell
    if isinstance(cell, str) and cell.strip().startswith("[") and cell.strip().endswith("]"):
        for spelling in (cell, cell.replace("'", '"')):
            try:
                return list(json.loads(spelling))
            except (ValueError, RecursionError):
                continue
    return None
