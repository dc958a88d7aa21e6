"""Decides which column of a file plays which part."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from clintopics.schemas.errors import InputError, SettingsError, suggest
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.sources import Source

ROLES = ("text", "id", "patient", "date", "split")


@dataclass(frozen=True)
class Columns:
    roles: dict[str, str | None]
    metadata: dict[str, str]  # the field's name in the settings, and its column in this file

    @property
    def used(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self.roles.values(), *self.metadata.values()])))


def choose_columns(source: Source, settings: InputSettings) -> Columns:
    roles: dict[str, str | None] = {}
    for role in ROLES:
        given = getattr(settings, role)
        if given is None:
            roles[role] = _detect(source, role)
        else:
            roles[role] = _find(source, given, f"input.{role}") if given else None
    if roles["text"] is None:
        raise InputError(
            f"Cannot tell which column of {source.path} holds the notes. {_listing(source)} "
            "Name it with --set input.text=COLUMN."
        )
    metadata = {name: _find(source, name, "input.metadata") for name in settings.metadata}
    for role in ("text", "id", "patient"):
        if roles[role] in metadata.values():
            raise SettingsError(
                f"The column {roles[role]!r} is the {role} column, so it cannot be metadata: "
                "its values would be published. Take it out of input.metadata."
            )
    for name in settings.kinds.keys() - metadata.keys():
        raise SettingsError(f"input.kinds names {name!r}. Add it to input.metadata as well.")
    return Columns(roles, metadata)


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


@cache
def _known_names() -> dict[str, list[list[str]]]:
    return tomllib.loads((Path(__file__).parent / "data/columns.toml").read_text(encoding="utf-8"))


def _detect(source: Source, role: str) -> str | None:
    for names in _known_names().get(role, []):
        keys = set(map(_key, names))
        found = [column for column in source.columns if _key(column) in keys]
        if len(found) > 1:
            raise InputError(
                f"In {source.path}, each of {found} could be the {role} column. "
                f"Choose with --set input.{role}=COLUMN."
            )
        if found:
            return found[0]
    return None


def _find(source: Source, name: str, setting: str) -> str:
    found = [column for column in source.columns if column == name]
    found = found or [column for column in source.columns if _key(column) == _key(name)]
    if len(found) > 1:
        raise InputError(f"{source.path} has {len(found)} columns called {name!r}. Rename one.")
    if not found:
        hint = suggest(name, source.columns) if _is_header(source.columns) else ""
        raise InputError(
            f"{setting} names the column {name!r}, which {source.path} lacks. "
            f"{_listing(source)}{hint}"
        )
    return found[0]


def _is_header(cells: list[str]) -> bool:
    """A file without a header starts with a patient's record, which no message may repeat."""
    return all(
        re.fullmatch(r"(?:[^\W\d][^\s]{0,40}(?: \S{1,20}){0,2})?", cell.strip())
        and not re.search(r"\d{4}", cell)
        for cell in cells
    )


def _listing(source: Source) -> str:
    if _is_header(source.columns):
        return f"Its columns are: {', '.join(source.columns)}."
    return (
        f"Its first row has {len(source.columns)} cell(s) that do not look like column names; "
        "the file must start with a header row."
    )
