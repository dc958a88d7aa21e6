"""Reads one cell, of whatever type its format gave it, as text, a number or a list."""

import json
import math
import re
from typing import Any

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+)")  # 1,234 could be either
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "\\n"}


def as_text(cell: Any) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bytes):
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


def as_value(cell: Any) -> str | None:
    """An id or label, trimmed, or None for the usual ways of writing that there is none."""
    return None if is_missing(cell) else " ".join(as_text(cell).split())


def as_number(cell: Any) -> float | None:
    text = as_text(cell).strip().replace("−", "-")
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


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
