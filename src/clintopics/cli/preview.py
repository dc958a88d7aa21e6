"""The command `preview`: reads the whole input, and shows how it is understood."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clintopics.cli.options import (
    Assignments,
    Config,
    Inputs,
    Json,
    WorkspaceFolder,
    load_command_settings,
)
from clintopics.cli.output import console, new_table, print_json, print_line, printable, short_path

if TYPE_CHECKING:
    from clintopics.schemas.settings import Settings
    from clintopics.tasks.ingest.reading import Note, Reading

_EXCERPT_LENGTH = 160
_FEWEST_NOTES = 50
_SOURCES_SHOWN = 2
_MAIN_ROLES = ("text", "id", "patient", "date")  # shown even if no column has them
_NOTE_KEYS = ("note_id", "patient_id", "date", "text", "metadata")


def preview(
    inputs: Inputs = None,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, help="Notes to show.")] = 5,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Show how the input is understood. Writes nothing."""
    settings = load_command_settings(config, assignments, workspace, inputs)
    found = read_preview(settings, rows)
    if as_json:
        print_json(found.to_json())
        return
    print_overview(found, synthetic=settings.input.synthetic)
    if found.notes:
        _print_notes(found.notes)


@dataclass(frozen=True)
class Preview:
    """What one pass over the input has found."""

    reading: Reading  # read to its end, so its counts are those of the whole input
    notes: list[Note]  # the first few
    rejections: list[dict[str, Any]]  # the first few for each reason
    warnings: list[str]

    @property
    def formats(self) -> str:
        """The formats of the input, such as "csv, parquet"."""
        formats = [table.source.format for table in self.reading.layout.tables]
        return ", ".join(dict.fromkeys(formats))

    def to_json(self) -> dict[str, Any]:
        """Returns what `preview --json` prints."""
        reading = self.reading
        return {
            "format": self.formats,
            "export": ", ".join(reading.layout.exports) or None,
            "columns": {**_columns(reading), "metadata": reading.kinds},
            "record_count": reading.accounts.records,
            "note_count": reading.accounts.notes,
            "rejected_count": reading.accounts.rejections.total(),
            "notes": [{key: getattr(note, key) for key in _NOTE_KEYS} for note in self.notes],
            "rejected": self.rejections,
            "warnings": self.warnings,
        }


def read_preview(settings: Settings, rows: int) -> Preview:
    """Reads the whole input, and keeps the first `rows` notes."""
    from clintopics.tasks.execution.redaction import redact_errors

    return redact_errors("ingest", lambda: _read(settings, rows), settings.workspace)


def print_overview(found: Preview, *, synthetic: bool) -> None:
    """Prints what was read, what its columns were taken for, and what became of its records."""
    layout = found.reading.layout
    sources = _list_sources([table.source.name for table in layout.tables])
    print_line(f"Input:     {sources} ({found.formats})")
    if layout.exports:
        print_line(f"Export:    {', '.join(layout.exports)}")
    _print_columns(found.reading)
    _print_joins(found.reading)
    _print_left_out(found.reading)
    _print_records(found.reading, synthetic=synthetic)
    _print_rejections(found)
    for warning in found.warnings:
        print_line(f"Warning:   {warning}")


def _read(settings: Settings, rows: int) -> Preview:
    from clintopics.tasks.checks import check_resources
    from clintopics.tasks.ingest.reading import Reading, notes_of

    check_resources(settings)
    reading = Reading(settings.input, settings.workspace)
    notes: list[Note] = []
    for batch in reading.batches():  # all of them, for the warnings
        notes += notes_of(batch.head(rows - len(notes)))
    by_reason = reading.accounts.rejected.group_by("reason", maintain_order=True)
    first_rejections = by_reason.head(max(rows, 1))  # the overview points to the first of each
    columns = ["source", "record", "note_id", "reason"]
    rejections = first_rejections.sort("row", maintain_order=True).select(columns).to_dicts()

    warnings = list(reading.warnings())
    too_many_rejected = reading.accounts.excess()
    if too_many_rejected:
        warnings.append(f"A run would stop: {too_many_rejected}")
    return Preview(reading, notes, rejections, warnings)


def _columns(reading: Reading) -> dict[str, Any]:
    """Returns the column of each role, or for the text their list if there are several."""
    texts = reading.layout.tables[0].texts
    return {**reading.roles, "text": texts if len(texts) > 1 else texts[0]}


def _print_columns(reading: Reading) -> None:
    roles = [
        f"{role} = {column or '(none)'}"
        for role, column in _columns(reading).items()
        if column or role in _MAIN_ROLES
    ]
    print_line(f"Columns:   {', '.join(roles)}")
    if not reading.roles["patient"]:
        print_line(
            "           Each text counts as one patient. If a column names them, set input.patient."
        )
    fields = ", ".join(f"{field} ({kind})" for field, kind in reading.kinds.items())
    print_line(f"Metadata:  {fields or 'none; choose columns with input.metadata'}")


def _print_joins(reading: Reading) -> None:
    for side_table in reading.layout.sides:
        fields = ", ".join(side_table.fields)
        sources = _list_sources([source.name for source in side_table.sources])
        keys = ", ".join(side_table.on)
        matched = reading.accounts.joined[side_table]
        print_line(f"Joined:    {fields} from {sources} on {keys}, for {matched:,} notes")


def _print_left_out(reading: Reading) -> None:
    """Prints the first table's unused columns, and the files that were not read."""
    first = reading.layout.tables[0]
    unused = [column for column in first.source.columns if column not in first.selection.values()]
    if unused:
        print_line(f"Not used:  {', '.join(unused)}")
    if reading.layout.unread:
        print_line(f"Not read:  {_list_sources(reading.layout.unread)}")


def _print_records(reading: Reading, *, synthetic: bool) -> None:
    accounts = reading.accounts
    rejected = accounts.rejections.total()
    kind = "synthetic notes" if synthetic else "notes"
    notes = f"{accounts.notes:,} {kind}"
    lines = accounts.records - rejected
    if lines > accounts.notes:  # the export has a record for each line of a note
        notes += f" of {lines:,} lines"
    print_line(f"Records:   {accounts.records:,}: {notes}, {rejected:,} rejected")
    if accounts.notes < _FEWEST_NOTES:
        print_line(f"           Training needs about {_FEWEST_NOTES} patients or more.")


def _print_rejections(found: Preview) -> None:
    for reason, count in found.reading.accounts.rejections.items():
        first = next(one for one in found.rejections if one["reason"] == reason)
        place = f"record {first['record']:,} of {short_path(Path(first['source']))}"
        print_line(f"Rejected:  {count:,} {reason}, the first at {place}")


def _print_notes(notes: list[Note]) -> None:
    table = new_table("note_id", "patient_id", "date", "metadata", "text", spaced=True)
    for note in notes:
        metadata = [f"{field}: {_excerpt(value)}" for field, value in note.metadata.items()]
        table.add_row(
            _excerpt(note.note_id or ""),
            _excerpt(note.patient_id or ""),
            _excerpt(note.date or ""),
            "\n".join(metadata),
            _excerpt(note.text),
        )
    console().print(table)


def _list_sources(names: list[str]) -> str:
    """Names the first few files or databases, as in "a.csv, b.csv and 3 more"."""
    shown = []
    for name in names[:_SOURCES_SHOWN]:
        is_address = "://" in name
        shown.append(name if is_address else short_path(Path(name)))
    listed = ", ".join(shown)
    if len(names) > len(shown):
        listed += f" and {len(names) - len(shown):,} more"
    return listed


def _excerpt(value: object) -> str:
    """Returns the start of a value, on one line."""
    if value is None:
        return "(missing)"
    if isinstance(value, list):
        value = " | ".join(str(item) for item in value)
    start = str(value)[: 4 * _EXCERPT_LENGTH]  # enough, even if most of it is white space
    text = printable(" ".join(start.split()))
    if len(text) > _EXCERPT_LENGTH:
        return text[:_EXCERPT_LENGTH] + "…"
    return text
