"""`clintopics preview`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from clintopics.cli.output import console, near, print_json, printable, say, table
from clintopics.schemas.settings import Settings
from clintopics.tasks.checks import check_resources
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.ingest.reading import Note, Reading

_EXCERPT = 160
_FEWEST_NOTES = 50
_NAMES_SHOWN = 2
_MAIN_ROLES = ("text", "id", "patient", "date")
_NOTE_KEYS = ("note_id", "patient_id", "date", "text", "metadata")


def show_preview(settings: Settings, rows: int, *, as_json: bool) -> None:
    reading, found = read_through(settings, rows)
    if as_json:
        print_json(found)
        return
    show_detected(reading, found, synthetic=settings.input.synthetic)
    listing = table("note_id", "patient_id", "date", "metadata", "text", lines=True)
    for note in found["notes"]:
        metadata = "\n".join(
            f"{name}: {_excerpt(value)}" for name, value in note["metadata"].items()
        )
        cells = note["note_id"], note["patient_id"], note["date"]
        listing.add_row(*(_excerpt(cell or "") for cell in cells), metadata, _excerpt(note["text"]))
    if found["notes"]:
        console().print(listing)


def read_through(settings: Settings, rows: int) -> tuple[Reading, dict[str, Any]]:
    return redact_errors("ingest", partial(_read, settings, rows), settings.workspace)


def show_detected(reading: Reading, found: dict[str, Any], *, synthetic: bool) -> None:
    layout, accounts = reading.layout, reading.accounts
    say(f"Input:     {_some([table.source.name for table in layout.tables])} ({found['format']})")
    if layout.exports:
        say(f"Export:    {', '.join(layout.exports)}")
    roles = [(role, name) for role, name in reading.roles.items() if name or role in _MAIN_ROLES]
    say("Columns:   " + ", ".join(f"{role} = {name or '(none)'}" for role, name in roles))
    if not reading.roles["patient"]:
        say(
            "           Each text counts as one patient. If a column names them, set input.patient."
        )
    fields = ", ".join(f"{name} ({kind})" for name, kind in reading.kinds.items())
    say(f"Metadata:  {fields or 'none; choose columns with input.metadata'}")
    for side in layout.sides:
        say(
            f"Joined:    {', '.join(side.fields)} from {_some([s.name for s in side.sources])} "
            f"on {', '.join(side.on)}, for {accounts.joined[side]:,} notes"
        )
    first = layout.tables[0]
    if unused := [name for name in first.source.columns if name not in first.used]:
        say(f"Not used:  {', '.join(unused)}")
    if layout.unread:
        say(f"Not read:  {_some(layout.unread)}")
    lines = accounts.records - accounts.rejections.total()
    say(
        f"Records:   {accounts.records:,}: {accounts.notes:,} {'synthetic ' * synthetic}notes"
        + (f" of {lines:,} lines" if lines > accounts.notes else "")
        + f", {found['rejected_count']:,} rejected"
    )
    if accounts.notes < _FEWEST_NOTES:
        say(f"           Training needs about {_FEWEST_NOTES} patients or more.")
    for reason, count in accounts.rejections.items():
        example = next(r for r in found["rejected"] if r["reason"] == reason)
        place = f"record {example['record']:,} of {near(Path(example['source']))}"
        say(f"Rejected:  {count:,} {reason}, the first at {place}")
    for warning in found["warnings"]:
        say(f"Warning:   {warning}")


def _read(settings: Settings, rows: int) -> tuple[Reading, dict[str, Any]]:
    check_resources(settings)
    reading = Reading(settings.input, settings.workspace)
    layout, accounts = reading.layout, reading.accounts
    notes, rejected = [], []
    for outcome in reading:
        if isinstance(outcome, Note):
            if accounts.notes <= rows:
                notes.append({key: getattr(outcome, key) for key in _NOTE_KEYS})
        elif accounts.rejections[outcome.reason] <= max(rows, 1):
            rejected.append(asdict(outcome))
    excess = accounts.excess()
    return reading, {
        "format": ", ".join(dict.fromkeys(table.source.format for table in layout.tables)),
        "export": ", ".join(layout.exports) or None,
        "columns": {**reading.roles, "metadata": reading.kinds},
        "record_count": accounts.records,
        "note_count": accounts.notes,
        "rejected_count": accounts.rejections.total(),
        "notes": notes,
        "rejected": rejected,
        "warnings": reading.warnings() + ([f"A run would stop: {excess}"] if excess else []),
    }


def _some(names: list[str]) -> str:
    shown = [name if "://" in name else near(Path(name)) for name in names[:_NAMES_SHOWN]]
    more = len(names) - _NAMES_SHOWN
    return ", ".join(shown) + (f" and {more:,} more" if more > 0 else "")


def _excerpt(value: object) -> str:
    if isinstance(value, list):
        value = " | ".join(map(str, value))
    text = "(missing)" if value is None else printable(" ".join(str(value)[: 4 * _EXCERPT].split()))
    return text if len(text) <= _EXCERPT else text[:_EXCERPT] + "…"
