"""`clintopics phrases`."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from rich.text import Text

from clintopics.cli.output import GROUP_STYLES, console, print_json, printable, show_marked, table
from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.settings import CONTEXTS, Settings
from clintopics.tasks.checks import check_resources
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.ingest.reading import Note, Reading
from clintopics.tasks.text.placeholders import Placeholders


def show_phrases(settings: Settings, rows: int | None, *, piped: bool, as_json: bool) -> None:
    if not settings.phrases.enabled:
        raise SettingsError("phrases.enabled is false. Add --set phrases.enabled=true.")
    check_resources(settings)
    read = partial(Reading, settings.input, settings.workspace)
    notes = _piped_note() if piped else _notes(redact_errors("ingest", read, settings.workspace))
    redact_errors(
        "phrases",
        partial(_show, islice(notes, rows), settings, as_json=as_json),
        settings.workspace,
    )


def _piped_note() -> Iterator[tuple[str, str]]:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError:
        raise InputError("Standard input is not UTF-8. Convert it first, as with iconv.") from None
    return iter([("-", text)])


def _notes(reading: Reading) -> Iterator[tuple[str, str]]:
    return ((note.note_id, note.text) for note in reading if isinstance(note, Note))


def _show(notes: Iterator[tuple[str, str]], settings: Settings, *, as_json: bool) -> None:
    from clintopics.tasks.phrases.extractor import Extractor  # spaCy takes seconds to import

    placeholders, extractor = Placeholders(settings.clean.placeholders), Extractor(settings.phrases)
    for note_id, text in notes:
        mentions = extractor.extract(text, placeholders.blank(text)).mentions
        if as_json:
            for mention in mentions:
                print_json({"note_id": note_id, **mention})
        else:
            _show_note(
                f"Synthetic note {note_id}" if settings.input.synthetic else f"Note {note_id}",
                text,
                mentions,
            )


def _show_note(title: str, text: str, mentions: list[dict[str, Any]]) -> None:
    listing = table("text", "phrase", "group", "context", "section")
    for mention in mentions:
        listing.add_row(
            printable(" ".join(mention["text"].split())),
            printable(mention["phrase"]),
            Text(mention["group"], GROUP_STYLES[mention["group"]]),
            ", ".join(context for context in CONTEXTS if mention[context]),
            mention["section"],
        )
    show_marked(title, text, mentions)
    console().print(listing if mentions else "No mentions.")
