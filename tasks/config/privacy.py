"""Keeps what is private in the settings out of everything that records them."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from clintopics.schemas.errors import SettingsError

_ADDRESS = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_OTHER_ADDRESS = re.compile(r"^[\w+:]+://|^[\w+:]{2,}:.*@|\b(?:password|pwd)\s*=", re.IGNORECASE)
_IN_QUERY = re.compile(r"(?<=[?&])password=([^&]*)&?", re.IGNORECASE)
# An address up to its options.
_BEFORE_OPTIONS = re.compile(r"(?:.*?@)??[^@/?:]*(?::\d+)?/[^@/?]*(?=\?\w+=)")
_LITERAL = re.compile(
    r"\b[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|\$(\w*)\$.*?\$\1\$|--[^\n]*|/\*.*?\*/|\b\d+\b",
    re.DOTALL,
)
_QUOTED_OR_LITERAL = re.compile(rf'"[^"]*"|{_LITERAL.pattern}', re.DOTALL)
_TABLE = re.compile(
    r"\.(?:[ctp]sv|tab|jsonl|ndjson|parquet|pq|zip)(?:\.gz)?$|\.(?:xls[xm]?|sqlite3?|db)(?:/|$)",
    re.IGNORECASE,
)


def is_address(path: str) -> bool:
    return bool(_ADDRESS.match(path))


def split_password(path: str) -> tuple[str, str | None]:
    """A database's address without its password, and the password. Other paths pass."""
    if not is_address(path):
        if _OTHER_ADDRESS.search(path):
            raise SettingsError(
                "An input is a file, a folder, a glob or postgresql://USER@HOST:PORT/DATABASE. "
                "Give a SQLite database as its file, and download or export anything else first."
            )
        return path, None
    if "sslpassword=" in path.lower():
        raise SettingsError("sslpassword would be recorded. Put it in ~/.pg_service.conf.")
    in_query = _IN_QUERY.search(path)
    scheme, _, rest = _IN_QUERY.sub("", path).rstrip("?&").partition("://")
    end = found.end() if (found := _BEFORE_OPTIONS.match(rest)) else len(rest)
    credentials, at, place = rest[:end].rpartition("@")  # a password or an option may hold an @
    user, _, password = credentials.partition(":")
    password = in_query[1] if in_query else password
    return f"{scheme}://{user}{at}{place}{rest[end:]}", unquote(password) or None


def without_literals(query: str) -> str:
    """A query may select patients by name or number."""
    return _LITERAL.sub("?", query)


def recordable(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as manifests and MLflow hold them. A note's file may bear its id."""
    given = settings["input"]
    masked = _without_query(given) | {
        "paths": list(dict.fromkeys(recordable_paths(given["paths"]))),
        "joins": [_without_query(join) for join in given["joins"]],
    }
    patterns = ["?"] * len(settings["clean"]["placeholders"])  # they may list names
    return settings | {"input": masked, "clean": settings["clean"] | {"placeholders": patterns}}


def recordable_paths(paths: list[str]) -> list[str]:
    """One for each. What may be a file or folder for each note or patient loses its name."""
    personal = {path for path in paths if Path(path).is_absolute() and not _TABLE.search(path)}
    if len(personal) > 1:
        masked = str(Path(os.path.commonpath(personal), "**"))
    elif personal and (only := Path(*personal)).suffix.lower() != ".json" and only.is_file():
        masked = str(only.with_name("*"))
    else:
        return paths
    return [masked if path in personal else path for path in paths]


def _without_query(table: dict[str, Any]) -> dict[str, Any]:
    """SQLite takes a name in double quotes for a string if no column has it."""
    return table | {"query": table["query"] and _QUOTED_OR_LITERAL.sub("?", table["query"])}
