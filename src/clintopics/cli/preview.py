"""`clintopics preview`."""

from dataclasses import asdict
from functools import partial
from typing import Any

from clintopics.cli.output import console, near, print_json, printable, say, table
from clintopics.schemas.settings import Settings
from clintopics.tasks.guard import guarded
from clintopics.tasks.ingest.reading import Note, Reading

_EXCERPT = 160
_NOTE_KEYS = ("note_id", "patient_id", "date", "text", "metadata")


def show_preview(settings: Settings, rows: int, *, as_json: bool) -> None:
    reading, found = guarded("ingest", partial(_read, settings, rows))
    if as_json:
        print_json(found)
        return

    files = [near(source.path) for source, _ in reading.sources]
    more = f" and {len(files) - 3:,} more" if len(files) > 3 else ""
    say(f"Input:     {', '.join(files[:3])}{more} ({found['format']})")
    say(
        "Columns:   "
        + ", ".join(f"{role} = {name or '(none)'}" for role, name in reading.roles.items())
    )
    fields = ", ".join(f"{name} ({kind})" for name, kind in reading.kinds.items())
    say(f"Metadata:  {fields or 'none; choose columns with input.metadata'}")
    source, columns = reading.sources[0]
    if unused := [name for name in source.columns if name not in columns.used]:
        say(f"Not used:  {', '.join(unused)}")
    kind = "synthetic notes" if settings.input.synthetic else "notes"
    say(
        f"Records:   {reading.record_count:,}: {reading.note_count:,} {kind}, "
        f"{found['rejected_count']:,} rejected"
    )
    for reason, count in reading.rejections.items():
        first = next(r for r in found["rejected"] if r["reason"] == reason)
        say(f"Rejected:  {count:,} {reason}, the first at record {first['record']:,}")
    for warning in found["warnings"]:
        say(f"Warning:   {warning}")

    listing = table("note_id", "patient_id", "date", "metadata", "text", lines=True)
    for note in found["notes"]:
        metadata = "\n".join(
            f"{name}: {_excerpt(value)}" for name, value in note["metadata"].items()
        )
        cells = note["note_id"], note["patient_id"], note["date"]
        listing.add_row(*(_excerpt(cell or "") for cell in cells), metadata, _excerpt(note["text"]))
    if found["notes"]:
        console().print(listing)


def _read(settings: Settings, rows: int) -> tuple[Reading, dict[str, Any]]:
    reading = Reading(settings.input)
    notes, rejected = [], []
    for outcome in reading:
        if isinstance(outcome, Note):
            if reading.note_count <= rows:
                notes.append({key: getattr(outcome, key) for key in _NOTE_KEYS})
        elif reading.rejections[outcome.reason] <= max(rows, 1):
            rejected.append(asdict(outcome))
    return reading, {
        "format": ", ".join(dict.fromkeys(source.format for source, _ in reading.sources)),
        "columns": {**reading.roles, "metadata": reading.kinds},
        "note_count": reading.note_count,
        "rejected_count": reading.rejections.total(),
        "notes": notes,
        "rejected": rejected,
        "warnings": reading.warnings(),
    }


def _excerpt(value: object) -> str:
    if isinstance(value, list):
        value = " | ".join(map(str, value))
    text = "(missing)" if value is None else printable(" ".join(str(value)[: 4 * _EXCERPT].split()))
    return text if len(text) <= _EXCERPT else text[:_EXCERPT] + "…"
