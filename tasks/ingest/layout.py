"""Works out from the headers alone which tables hold notes, which join to them, and the fields."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.settings import FieldKind, InputSettings, Join
from clintopics.tasks.ingest.columns import choose_roles, find_column, required_column
from clintopics.tasks.ingest.exports import Export, KnownJoin, recognise
from clintopics.tasks.ingest.joins import SideTable
from clintopics.tasks.ingest.names import key_of, text_keys
from clintopics.tasks.ingest.sources.base import Source
from clintopics.tasks.ingest.sources.note_files import TextFiles
from clintopics.tasks.ingest.sources.opening import open_join, open_sources
from clintopics.tasks.ingest.sources.parquet import FrameSource


@dataclass
class NoteTable:
    source: Source
    export: Export
    roles: dict[str, str | None]
    fields: dict[str, str] = field(default_factory=dict)  # the column of each that it holds itself
    keys: dict[SideTable, list[str]] = field(default_factory=dict)

    @property
    def withdrawals(self) -> list[tuple[str, list[str], str]]:
        """Column, values and reason."""
        found = [(find_column(self.source, rule.column), rule) for rule in self.export.withdrawn]
        return [(column, rule.values, rule.reason) for column, rule in found if column]

    @property
    def used(self) -> list[str]:
        keys = [column for columns in self.keys.values() for column in columns]
        flags = [column for column, _, _ in self.withdrawals]
        named = [*self.roles.values(), *self.fields.values(), *keys, *flags]
        return list(dict.fromkeys(filter(None, named)))


@dataclass(frozen=True)
class Layout:
    tables: list[NoteTable]
    strays: list[Source]  # files that are no notes; each is one rejected record
    sides: list[SideTable]
    fields: dict[str, FieldKind | None]  # the kind, where it is given
    unread: list[str]  # tables that are neither notes nor joined

    @property
    def exports(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (table.export.name for table in self.tables))))


def find_layout(
    settings: InputSettings, workspace: Path | None = None, frame: pa.Table | None = None
) -> Layout:
    """Opens the settings' paths, or else the `frame` that is given in their place."""
    sources: list[Source]
    strays: list[Source]
    if frame is None:
        sources, strays = open_sources(settings, workspace)
    else:
        sources = [FrameSource(frame, settings)]
        strays = []
    given = [_given_side(join, sources, settings) for join in settings.joins]
    joined = {source.name for side in given for source in side.sources}
    candidates = [source for source in sources if source.name not in joined]
    if not candidates:
        raise InputError("Every input is a side table of input.joins. Name the notes as well.")
    tables, others = _note_tables(candidates, settings)
    if any(table.source.tabular for table in tables):
        beside = [t.source for t in tables if type(t.source) is TextFiles]
        strays += [source.as_strays("text_file_beside_tables") for source in beside]
        tables = [table for table in tables if table.source not in beside]
    _check_patients(tables)

    known, unread = _known_sides(tables, others)
    names = _field_names(tables, given, known, settings)
    sides = [*given, *_chosen_sides(known, tables, given, names)]
    for table in tables:
        _connect(table, sides, names, settings, required=given)
    for name in settings.kinds.keys() - set(names):
        raise SettingsError(f"input.kinds names {name!r}. Add it to input.metadata as well.")
    kinds = {name: kind for table in tables for name, kind in table.export.kinds.items()}
    fields = {name: (kinds | settings.kinds).get(name) for name in names}
    return Layout(tables, strays, sides, fields, unread)


def _given_side(join: Join, notes: list[Source], settings: InputSettings) -> SideTable:
    fields = {column: [column] for column in join.columns}
    side = SideTable(open_join(join, notes, settings), join.on, join.key or join.on, fields)
    side.check()
    return side


def _note_tables(
    sources: list[Source], settings: InputSettings
) -> tuple[list[NoteTable], list[Source]]:
    """A folder, archive or workbook may hold other tables beside the notes."""
    filled = [source for source in sources if source.named or not source.empty] or sources
    exports = {source: recognise(source) if settings.exports else Export() for source in filled}
    known = [source for source in filled if source.tabular and exports[source].name]

    def has_text(source: Source) -> bool:
        """Beside a known export, a table that was merely found is one of its side tables."""
        eligible = not known or source.named or not source.tabular
        return eligible and not text_keys(settings).isdisjoint(map(key_of, source.columns))

    chosen = [source for source in filled if source in known or has_text(source)]

    def meant_as_notes(source: Source) -> bool:
        """Then its lack of a text column is an error, which `choose_roles` raises."""
        likely = (source.named and not known) or _resembles(source, chosen)
        return likely and not any(exports[notes].join_for(source) for notes in chosen)

    read = [s for s in filled if s in chosen or meant_as_notes(s)] if chosen else filled[:1]
    tables = [NoteTable(s, exports[s], choose_roles(s, exports[s], settings)) for s in read]
    return tables, [source for source in sources if source not in read]


def _resembles(source: Source, notes: list[Source]) -> bool:
    """Then it is likely notes under another header, and passing it over would lose them."""
    keys = set(map(key_of, source.columns))
    return any(
        2 * len(keys & set(map(key_of, other.columns))) >= max(len(other.columns), len(keys))
        for other in notes
        if other.tabular
    )


def _check_patients(tables: list[NoteTable]) -> None:
    """Notes without their patient would cross the splits, and count as patients of their own."""
    without = [table for table in tables if not table.roles["patient"]]
    if 0 < len(without) < len(tables):
        raise InputError(
            f"{without[0].source.name} has no patient column, and other input files have one. "
            'Add it, or use none with --set input.patient="".'
        )


def _known_sides(
    tables: list[NoteTable], others: list[Source]
) -> tuple[list[SideTable], list[str]]:
    exports = {table.export.name: table.export for table in tables}.values()
    groups: dict[str, list[tuple[KnownJoin, Source]]] = defaultdict(list)
    unread = []
    for source in others:
        joins = [] if source.empty else [export.join_for(source) for export in exports]
        join = next(filter(None, joins), None)
        if join and any(find_column(table.source, join.on) for table in tables):
            groups[repr(join)].append((join, source))
        else:
            unread.append(source.name)
    sides = [
        SideTable([source for _, source in group], [join.on], [join.on], join.fields)
        for group in groups.values()
        for join, _ in group[:1]
    ]
    return sides, unread


def _field_names(
    tables: list[NoteTable], given: list[SideTable], known: list[SideTable], settings: InputSettings
) -> list[str]:
    names = settings.metadata
    if names is None:
        names = [
            name
            for table in tables
            for name, column in table.export.metadata.items()
            if (found := find_column(table.source, column)) and found not in table.roles.values()
        ] + [name for side in known for name in side.fields]
    joined = [name for side in given for name in side.fields]
    if len(joined) > len(set(joined)):
        raise SettingsError("Two of input.joins bring a column of one name. Rename one of them.")
    return list(dict.fromkeys([*names, *joined]))


def _chosen_sides(
    known: list[SideTable], tables: list[NoteTable], given: list[SideTable], names: list[str]
) -> list[SideTable]:
    """A field may be any column of an export's side table that the notes do not have."""
    left = [
        name
        for name in names
        if not any(name in side.fields for side in given)
        and not any(_own_column(table, name) for table in tables)
    ]
    sides = []
    for side in known:
        fields = {name: [name] for name in left if find_column(side.sources[0], name)}
        fields |= {name: columns for name, columns in side.fields.items() if name in left}
        left = [name for name in left if name not in fields]
        sides += [replace(side, fields=fields)] if fields else []
    return sides


def _own_column(table: NoteTable, name: str) -> str | None:
    source = table.source
    return find_column(source, table.export.metadata.get(name, name)) or find_column(source, name)


def _connect(
    table: NoteTable,
    sides: list[SideTable],
    names: list[str],
    settings: InputSettings,
    *,
    required: list[SideTable],
) -> None:
    for side in sides:
        if side in required or find_column(table.source, side.on[0]):
            table.keys[side] = [required_column(table.source, on, "input.joins") for on in side.on]
    for name in names:
        if any(name in side.fields for side in sides):
            continue
        if column := _own_column(table, name):
            table.fields[name] = column
        elif settings.metadata is not None:
            required_column(table.source, name, "input.metadata")
    for role in ("text", "id", "patient"):
        if table.roles[role] in table.fields.values():
            raise SettingsError(
                f"The column {table.roles[role]!r} is the {role} column, so it cannot be metadata: "
                "its values would be published. Take it out of input.metadata."
            )
