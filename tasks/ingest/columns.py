"""Decides which column of a table plays which part."""

from clintopics.schemas.errors import InputError, did_you_mean
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.exports import Export
from clintopics.tasks.ingest.names import key_of, role_names
from clintopics.tasks.ingest.sources.base import Source

ROLES = ("text", "id", "patient", "date", "split", "line", "version")

_LISTED = 40


def choose_roles(source: Source, export: Export, settings: InputSettings) -> dict[str, str | None]:
    """Returns the column of each role: the one that the settings name, or else a known one."""
    roles: dict[str, str | None] = {}
    for role in ROLES:
        given = getattr(settings, role)
        if isinstance(given, list):  # several text columns, for which the first stands
            given = given[0]
        if given is None:
            exported = [[name] for name in export.roles.get(role, [])]
            names = exported + role_names(role)
            own = _detect(source, source.header, role, names)  # before those of Hive's folders
            roles[role] = own or _detect(source, source.columns, role, names)
        else:
            roles[role] = required_column(source, given, f"input.{role}") if given else None
    if roles["text"] is None:
        raise InputError(
            f"Cannot tell which column of {source.name} holds the notes. {_listing(source)} "
            "Name it with --set input.text=COLUMN; a side table belongs in input.joins instead."
        )
    if (roles["line"] or roles["version"]) and not roles["id"]:
        raise InputError(f"The lines and versions of {source.name} need a note id. Set input.id.")
    return roles


def find_column(source: Source, name: str) -> str | None:
    """Returns the column of that name, or else one that is spelled alike."""
    found = [column for column in source.columns if column == name]
    found = found or [column for column in source.columns if key_of(column) == key_of(name)]
    if len(found) > 1:
        raise InputError(f"{source.name} has {len(found)} columns called {name!r}. Rename one.")
    return found[0] if found else None


def required_column(source: Source, name: str, setting: str) -> str:
    if found := find_column(source, name):
        return found
    hint = did_you_mean(name, source.columns) if source.has_names else ""
    if "," in name:
        hint = f""" Write several names as a list: --set '{setting}=["a", "b"]'."""
    raise InputError(
        f"{setting} names the column {name!r}, which {source.name} lacks. "
        f"{_listing(source)}{hint or ' Mend the export, or change that setting.'}"
    )


def _detect(
    source: Source, columns: list[str], role: str, candidates: list[list[str]]
) -> str | None:
    for names in candidates:
        keys = set(map(key_of, names))
        found = [column for column in columns if key_of(column) in keys]
        if len(found) > len(set(found)):
            return find_column(source, found[0])
        if len(found) > 1:
            raise InputError(
                f"In {source.name}, each of {found} could be the {role} column. "
                f"Choose with --set input.{role}=COLUMN."
            )
        if found:
            return found[0]
    return None


def _listing(source: Source) -> str:
    columns = source.columns
    if not source.has_names:
        return (
            f"Its first row has {len(columns)} cell(s), not repeated here as they may be a "
            "patient's record. Column names must stand in a header row."
        )
    more = f" and {len(columns) - _LISTED:,} more" if len(columns) > _LISTED else ""
    return f"Its columns are: {', '.join(columns[:_LISTED])}{more}."
