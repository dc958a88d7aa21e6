"""Keeps what is private in the settings out of everything that records them."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from clintopics.schemas.errors import SettingsError

_ADDRESS = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_IN_QUERY = re.compile(r"(?<=[?&])password=([^&]*)&?")
_LITERAL = re.compile(r"'(?:[^']|'')*'|\$\$.*?\$\$|\b\d+\b", re.DOTALL)
_NOTE_FILE = re.compile(r"\.(?:txt|text|md|xml)(?:\.gz)?$", re.IGNORECASE)


def is_address(path: str) -> bool:
    return bool(_ADDRESS.match(path))


def split_password(path: str) -> tuple[str, str | None]:
    """A database's address without its password, and the password. Other paths pass."""
    if not is_address(path):
        if re.match(r"[\w+:]+://", path) or re.search(r"\b(?:password|pwd)=", path, re.IGNORECASE):
            raise SettingsError(
                "An input is a file, a folder, a glob or postgresql://USER@HOST:PORT/DATABASE. "
                "Give a SQLite database as its file, and download or export anything else first."
            )
        return path, None
    in_query = _IN_QUERY.search(path)
    scheme, _, rest = _IN_QUERY.sub("", path).rstrip("?&").partition("://")
    credentials, at, place = rest.rpartition("@")  # a password may hold an @ of its own
    user, _, password = credentials.partition(":")
    password = in_query[1] if in_query else password
    return f"{scheme}://{user}{at}{place}", unquote(password) or None


def without_literals(query: str) -> str:
    """A query may select patients by name or number."""
    return _LITERAL.sub("?", query)


def recordable(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as manifests and MLflow hold them. A note's file may bear its id."""
    given = settings["input"]
    masked = _without_query(given) | {
        "paths": list(dict.fromkeys(map(recordable_path, given["paths"]))),
        "joins": [_without_query(join) for join in given["joins"]],
    }
    return settings | {"input": masked}


def recordable_path(given: str) -> str:
    path = Path(given)
    suffix = _NOTE_FILE.search(given)
    single = (suffix or not path.suffix or path.suffix[1:].isdigit()) and path.is_file()
    return str(path.with_name(f"*{suffix[0] if suffix else ''}")) if single else given


def _without_query(table: dict[str, Any]) -> dict[str, Any]:
    return table | {"query": table["query"] and without_literals(table["query"])}
