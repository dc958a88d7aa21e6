"""The command `phrases`: shows the mentions that the stage `phrases` would find."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import islice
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
from clintopics.cli.output import (
    GROUP_STYLES,
    console,
    new_table,
    print_highlighted,
    print_json,
    printable,
)
from clintopics.schemas.errors import InputError, SettingsError

if TYPE_CHECKING:
    from clintopics.schemas.settings import Settings

_STANDARD_INPUT = "-"
_Notes = Iterator[tuple[str, str]]  # the id and the text of each


def phrases(
    inputs: Inputs = None,
    rows: Annotated[
        int | None, typer.Option("--rows", "-n", min=1, help="Notes to show; by default all.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print the mentions found, highlighted.

    `-` reads one note from standard input.
    """
    from clintopics.tasks.checks import check_resources
    from clintopics.tasks.execution.redaction import redact_errors

    piped = inputs == [_STANDARD_INPUT]
    paths = None if piped else inputs
    settings = load_command_settings(config, assignments, workspace, paths)
    if not settings.phrases.enabled:
        raise SettingsError("phrases.enabled is false. Add --set phrases.enabled=true.")
    check_resources(settings)

    notes = _read_standard_input() if piped else _read_notes(settings)
    first_notes = islice(notes, rows)
    redact_errors(
        "phrases",
        lambda: _find_and_print_mentions(first_notes, settings, as_json=as_json),
        settings.workspace,
    )


def _read_standard_input() -> _Notes:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError:
        raise InputError("Standard input is not UTF-8. Convert it first, as with iconv.") from None
    return iter([(_STANDARD_INPUT, text)])


def _read_notes(settings: Settings) -> _Notes:
    """Opens the input now, and reads its notes as they are asked for. Rejections are skipped."""
    from clintopics.tasks.execution.redaction import redact_errors
    from clintopics.tasks.ingest.reading import Reading

    reading = redact_errors(
        "ingest", lambda: Reading(settings.input, settings.workspace), settings.workspace
    )
    return ((note.note_id, note.text) for note in reading.notes())


def _find_and_print_mentions(notes: _Notes, settings: Settings, *, as_json: bool) -> None:
    from clintopics.tasks.phrases.extractor import Extractor
    from clintopics.tasks.text.placeholders import Placeholders

    placeholders = Placeholders(settings.clean.placeholders)
    extractor = Extractor(settings.phrases)
    kind = "Synthetic note" if settings.input.synthetic else "Note"
    for note_id, text in notes:
        mentions = extractor.extract(text, placeholders.blank(text)).mentions
        if as_json:
            for mention in mentions:
                print_json({"note_id": note_id, **mention})
        else:
            print_highlighted(f"{kind} {note_id}", text, mentions)
            _print_mention_table(mentions)


def _print_mention_table(mentions: list[dict[str, Any]]) -> None:
    from rich.text import Text

    from clintopics.schemas.settings import CONTEXTS

    if not mentions:
        console().print("No mentions.")
        return
    table = new_table("text", "phrase", "group", "context", "section")
    for mention in mentions:
        on_one_line = " ".join(mention["text"].split())
        contexts = [context for context in CONTEXTS if mention[context]]
        if not contexts and not mention["present"]:
            contexts = ["allergen"]
        table.add_row(
            printable(on_one_line),
            printable(mention["phrase"]),
            Text(mention["group"], GROUP_STYLES[mention["group"]]),
            ", ".join(contexts),
            mention["section"],
        )
    console().print(table)
