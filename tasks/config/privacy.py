"""Keeps passwords and private settings out of everything that records the settings."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import InputSettings, Settings
from clintopics.tasks.config.options import flat_values, is_private, nest

_MASK = "?"

_POSTGRES_ADDRESS = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_OTHER_ADDRESS = re.compile(r"^[\w+:]+://|^[\w+:]{2,}:.*@|\b(?:password|pwd)\s*=", re.IGNORECASE)
_PASSWORD_OPTION = re.compile(r"(?<=[?&])password=([^&]*)&?", re.IGNORECASE)
_UP_TO_OPTIONS = re.compile(r"(?:.*?@)??[^@/?:]*(?::\d+)?(?:/[^@/?]*)*(?=\?\w+=)")

_SQL_LITERALS = (
    r"\b[eE]'(?:[^'\\]|\\.|'')*'",  # E'O\'Doe'
    r"'(?:[^']|'')*'",  # 'O''Doe'
    r"\$(\w*)\$.*?\$\1\$",  # $tag$Doe$tag$
    r"--[^\n]*",
    r"/\*.*?\*/",
    r"\b\d+\b",
)
_SQL_LITERAL = re.compile("|".join(_SQL_LITERALS), re.DOTALL)
# SQLite takes a name in double quotes for a string if no column has that name.
_SQL_LITERAL_OR_QUOTED = re.compile("|".join([r'"[^"]*"', *_SQL_LITERALS]), re.DOTALL)

_NOTE_FILE = re.compile(
    r"/(?:[^\s/]+/)*[^/]*?\.(?:te?xt|md|dat|json|xml|hl7|rtf|x?html?)(?:\.gz)?\b", re.IGNORECASE
)
_TABLE_FILE = re.compile(
    r"\.(?:[ctp]sv|tab|jsonl|ndjson|parquet|pq|zip)(?:\.gz)?$|\.(?:xls[xm]?|sqlite3?|db)(?:/|$)",
    re.IGNORECASE,
)


def is_address(path: str) -> bool:
    """Returns whether an input is a PostgreSQL address."""
    return bool(_POSTGRES_ADDRESS.match(path))


def split_password(path: str) -> tuple[str, str | None]:
    """Returns a database's address without its password, and the password. Other paths pass.

    SQLAlchemy's `make_url` cannot do this for us. It ends a password at its first `@` and takes
    the rest for the host, which would be recorded; it refuses a list of hosts; and it writes a
    space in an option as `+`, which libpq does not read.
    """
    if not is_address(path):
        if _OTHER_ADDRESS.search(path):
            raise SettingsError(
                "An input is a file, a folder, a glob or postgresql://USER@HOST:PORT/DATABASE. "
                "Give a SQLite database as its file, and download or export anything else first."
            )
        return path, None
    if "sslpassword=" in path.lower():
        raise SettingsError("sslpassword would be recorded. Put it in ~/.pg_service.conf.")

    option = _PASSWORD_OPTION.search(path)
    path = _PASSWORD_OPTION.sub("", path).rstrip("?&")
    scheme, _, rest = path.partition("://")
    login, at, server = _partition_login(rest)
    user, _, password = login.partition(":")
    if option:
        password = option[1]
    return f"{scheme}://{user}{at}{server}", unquote(password) or None


def without_login(url: str) -> str:
    """Returns a server's address without its user, password and options."""
    scheme, separator, rest = url.partition("://")
    _, _, server = _partition_login(rest)
    return scheme + separator + server.partition("?")[0]


def _partition_login(address: str) -> tuple[str, str, str]:
    """Splits an address without its scheme into the login, the @ and all that follows.

    Both a password and an option may hold an @. The last one before the options ends the login.
    """
    before_options = _UP_TO_OPTIONS.match(address)
    end = before_options.end() if before_options else len(address)
    login, at, server = address[:end].rpartition("@")
    return login, at, server + address[end:]


def password_environment(settings: InputSettings) -> dict[str, str]:
    """Returns the variables by which a password reaches a flow without being written anywhere."""
    if settings.password is None:
        return {}
    return {"PGPASSWORD": settings.password.get_secret_value()}


def without_literals(sql: str) -> str:
    """Masks the strings, numbers and comments in SQL, as they may name a patient."""
    return _SQL_LITERAL.sub(_MASK, sql)


def without_note_files(message: str) -> str:
    """Masks the paths of files that may be named after a note or a patient."""
    return _NOTE_FILE.sub(_MASK, message)


def recordable(settings: Settings) -> dict[str, Any]:
    """Returns the settings as manifests and MLflow hold them, with the private ones masked."""
    values = flat_values(settings)
    for key in filter(is_private, values):
        mask = _PARTIAL_MASKS.get(key, _mask_wholly)
        values[key] = mask(values[key])
    return nest(values)


def recordable_paths(paths: list[str]) -> list[str]:
    """Returns each path, or a pattern in its place if it may be named after a note or a patient.

    /data/Doe.txt and /data/Roe.txt both become /data/**, while /data/notes.csv stays as it is.
    """
    personal = {path for path in paths if Path(path).is_absolute() and _may_be_personal(path)}
    if not personal:
        return paths
    if len(personal) > 1:
        pattern = Path(os.path.commonpath(personal), "**")
    else:
        only = Path(*personal)
        is_one_note = only.is_file() or _NOTE_FILE.search(str(only))  # which may be missing
        if only.suffix.lower() == ".json" or "*" in only.name or not is_one_note:
            return paths  # a table, or the one folder of all notes
        pattern = only.with_name("*")
    return [str(pattern) if path in personal else path for path in paths]


def _may_be_personal(path: str) -> bool:
    is_partition = "=" in Path(path).parent.name  # as in patient_id=7/part-0.parquet
    return is_partition or not _TABLE_FILE.search(path)


def _mask_wholly(value: Any) -> Any:
    if isinstance(value, list):
        return [_MASK] * len(value)
    return value and _MASK


def _mask_paths(paths: list[str]) -> list[str]:
    return list(dict.fromkeys(recordable_paths(paths)))


def _mask_query(query: str | None) -> str | None:
    return query and _SQL_LITERAL_OR_QUOTED.sub(_MASK, query)


def _mask_joins(joins: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [join | {"query": _mask_query(join["query"])} for join in joins]


# Private settings of which a part can be shown. Any other is masked wholly.
_PARTIAL_MASKS: dict[str, Callable[[Any], Any]] = {
    "input.paths": _mask_paths,
    "input.query": _mask_query,
    "input.joins": _mask_joins,
}
