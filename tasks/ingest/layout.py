"""Works out from the headers alone which tables hold notes, which join to them, and the fields."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.settings import FieldKind, InputSettings, Join
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.ingest.cache import InputCache
from clintopics.tasks.ingest.columns import choose_roles, find_column, required_column
from clintopics.tasks.ingest.exports import Export, KnownJoin, recognise
from clintopics.tasks.ingest.joins import SideTable
from clintopics.tasks.ingest.names import key_of, text_keys
from clintopics.tasks.ingest.sources.base import Selection, Source
from clintopics.tasks.ingest.sources.json_files import JsonSource
from clintopics.tasks.ingest.sources.note_files import TextFiles
from clintopics.tasks.ingest.sources.opening import Inputs, open_inputs, open_join
from clintopics.tasks.ingest.sources.parquet import FrameSource

_QUICKLY_CHECKED = 20  # sources


@dataclass
class NoteTable:
    """A source of notes, and what its columns are taken for.

    Attributes:
        roles: The column of each role. That of `text` is the first of `texts`.
        fields: The column of each field that the table holds itself.
        selection: All columns that are read, by the names that `records` gives them.
    """

    source: Source
    export: Export
    roles: dict[str, str | None]
    texts: list[str]
    fields: dict[str, str] = field(default_factory=dict)
    selection: Selection = field(default_factory=dict)

    @property
    def day_zero(self) -> date | None:
        """The day from which its dates are counted, if they are."""
        zeros = {key_of(column): day for column, day in self.export.day_zero.items()}
        return zeros.get(key_of(self.roles["date"] or ""))


@dataclass(frozen=True)
class Layout:
    tables: list[NoteTable]
    sides: list[SideTable]
    fields: dict[str, FieldKind | None]  # the kind, where it is given
    strays: list[tuple[str, str]]  # the files that are no notes, and the reason of each
    unread: list[str]  # tables that are neither notes nor joined

    @property
    def exports(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (table.export.name for table in self.tables))))

    @cached_property
    def has_cut_notes(self) -> bool:
        return any(table.roles["line"] for table in self.tables)

    @property
    def may_grow(self) -> bool:
        """Whether reading the tables can bring more columns to light."""
        return any(isinstance(table.source, JsonSource) for table in self.tables)

    @property
    def selections(self) -> list[Selection]:
        return [table.selection for table in self.tables]


def open_notes(
    settings: InputSettings,
    workspace: Path | None = None,
    frame: pa.Table | None = None,
    cache: InputCache | None = None,
) -> Inputs:
    """Opens the settings' paths, or else the `frame` that is given in their place."""
    if frame is not None:
        return Inputs([FrameSource(frame, settings)], [])
    inputs = open_inputs(settings, workspace)
    for source in inputs.sources:
        (cache or InputCache()).recall_header(source)
    return inputs


def check_layout(settings: InputSettings, workspace: Path) -> None:
    """Raises what `find_layout` would, if the first few headers show it."""
    inputs = open_notes(settings, workspace)
    try:
        _layout(Inputs(inputs.sources[:_QUICKLY_CHECKED], []), settings)
    except (InputError, SettingsError):
        find_layout(inputs, settings)


def find_layout(inputs: Inputs, settings: InputSettings) -> Layout:
    """Returns the layout. Raises InputError or SettingsError if the columns do not give one."""
    try:
        return _layout(inputs, settings)
    except InputError:
        grown = [source for source in inputs.sources if source.look_further()]
        if not grown:
            raise
    return _layout(inputs, settings)


def _layout(inputs: Inputs, settings: InputSettings) -> Layout:
    given = [_given_side(join, inputs.sources[0], settings) for join in settings.joins]
    joined = {source.name for side in given for source in side.sources}
    candidates = [source for source in inputs.sources if source.name not in joined]
    if not candidates:
        raise InputError("Every input is a side table of input.joins. Name the notes as well.")
    tables, others = _note_tables(candidates, settings)
    strays = [(str(file.path), "unknown_format") for file in inputs.strays]
    if any(table.source.tabular or table.source.format == "cda" for table in tables):
        for beside in [table for table in tables if table.source.format == "text"]:
            assert isinstance(beside.source, TextFiles)
            strays += [(str(file.path), "text_file_beside_tables") for file in beside.source.files]
            tables.remove(beside)
    _check_patients(tables)

    known, unread = _known_sides(tables, others)
    names = _field_names(tables, given, known, settings)
    sides = [*given, *_chosen_sides(known, tables, given, names)]
    own_names = [name for name in names if not any(name in side.fields for side in sides)]
    for table in tables:
        table.fields = _own_fields(table, own_names, settings)
        table.selection = _selection(table, own_names, sides, required=given)
    if unknown := sorted(settings.kinds.keys() - set(names)):
        raise SettingsError(f"input.kinds names {unknown[0]!r}. Add it to input.metadata as well.")
    kinds = {name: kind for table in tables for name, kind in table.export.kinds.items()}
    fields = {name: (kinds | settings.kinds).get(name) for name in names}
    return Layout(tables, sides, fields, strays, unread)


def _given_side(join: Join, notes: Source, settings: InputSettings) -> SideTable:
    fields = {column: [column] for column in join.columns}
    side = SideTable(open_join(join, notes, settings), join.on, join.key or join.on, fields)
    for source in side.sources:
        if not all(find_column(source, name) for name in [*side.key, *join.columns]):
            source.look_further()
        side.selection(source)  # raises if it lacks a column
    return side


def _note_tables(
    sources: list[Source], settings: InputSettings
) -> tuple[list[NoteTable], list[Source]]:
    """Returns the tables of notes, and the others that a folder, archive or workbook holds."""
    filled = [source for source in sources if source.named or source.header] or sources
    exports = {source: recognise(source) if settings.exports else Export() for source in filled}
    known = {source for source in filled if source.tabular and exports[source].name}

    def has_text(source: Source) -> bool:
        """Returns whether it has a text column, and is no side table found beside an export."""
        eligible = not known or source.named or not source.tabular
        return eligible and not text_keys(settings).isdisjoint(map(key_of, source.columns))

    chosen = {source for source in filled if source in known or has_text(source)}

    def meant_as_notes(source: Source) -> bool:
        """Returns whether its lack of a text column is an error, which `choose_roles` raises."""
        likely = (source.named and not known) or _resembles(source, chosen)
        if known:  # all tables of MIMIC resemble each other
            likely &= any(exports[notes].lacks_little(source) for notes in known)
        return likely and not any(exports[notes].join_for(source) for notes in chosen)

    read = [s for s in filled if s in chosen or meant_as_notes(s)] if chosen else filled[:1]
    tables = [_note_table(source, exports[source], settings) for source in read]
    others = set(sources).difference(read)
    return tables, [source for source in sources if source in others]


def _note_table(source: Source, export: Export, settings: InputSettings) -> NoteTable:
    roles = choose_roles(source, export, settings)
    texts = [required_column(source, name, "input.text") for name in settings.text_columns]
    if len(texts) > 1 and roles["line"]:
        raise SettingsError("A note that is cut into rows has one text column. Name only that.")
    return NoteTable(source, export, roles, texts or [str(roles["text"])])


def _resembles(source: Source, notes: set[Source]) -> bool:
    """Returns whether the source shares at least half of its columns with a table of notes.

    Then it is likely notes under another header, and passing it over would lose them.
    """
    keys = set(map(key_of, source.columns))
    return any(
        2 * len(keys & set(map(key_of, other.columns))) >= max(len(other.columns), len(keys))
        for other in notes
        if other.tabular
    )


def _check_patients(tables: list[NoteTable]) -> None:
    """Raises InputError if only some tables have a patient column.

    Notes without their patient would cross the splits, and count as patients of their own.
    """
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
        joins = [export.join_for(source) for export in exports if source.header]
        join = next(filter(None, joins), None)
        if join and any(find_column(table.source, join.on) for table in tables):
            groups[repr(join)].append((join, source))
        elif source.header or source.format != "excel":  # a blank sheet is not worth a warning
            unread.append(source.name)
    sides = []
    for group in groups.values():
        join = group[0][0]
        sources = [source for _, source in group]
        sides.append(SideTable(sources, [join.on], [join.on], join.fields, join.version))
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
    """Returns the export's side tables that bring some of the fields `names`, with only those.

    A field may be any column of such a table that the notes do not have.
    """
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


def _own_fields(table: NoteTable, names: list[str], settings: InputSettings) -> dict[str, str]:
    fields = {}
    for name in names:
        if column := _own_column(table, name):
            fields[name] = column
        elif settings.metadata is not None:
            required_column(table.source, name, "input.metadata")
    private = [("text", column) for column in table.texts]
    for role, column in [*private, ("id", table.roles["id"]), ("patient", table.roles["patient"])]:
        if column in fields.values():
            raise SettingsError(
                f"The column {column!r} is the {role} column, so it cannot be metadata: "
                "its values would be published. Take it out of input.metadata."
            )
    return fields


def _selection(
    table: NoteTable, names: list[str], sides: list[SideTable], *, required: list[SideTable]
) -> Selection:
    source = table.source
    selection = {role: column for role, column in table.roles.items() if role != "text"}
    selection |= {f"text {place}": column for place, column in enumerate(table.texts)}
    selection |= {METADATA_PREFIX + name: table.fields.get(name) for name in names}
    for extra in ("document", "replaces", "draft"):
        selection[extra] = find_column(source, extra) if extra in table.export.extras else None
    for number, rule in enumerate(table.export.withdrawn):
        selection[f"flag {number}"] = find_column(source, rule.column)
    for number, side in enumerate(sides):
        for place, name in enumerate(side.on):
            if side in required:
                required_column(source, name, "input.joins")
            selection[f"key {number} {place}"] = find_column(source, name)
    return selection
