"""The command `notes`: prints the notes behind a topic, a term or a signal."""

from __future__ import annotations

import sys
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clintopics.cli.options import (
    Assignments,
    Config,
    Json,
    ModelChoice,
    RunChoice,
    WorkspaceFolder,
    load_command_settings,
    parse_metadata,
)
from clintopics.cli.output import (
    console,
    print_highlighted,
    print_json,
    print_legend,
    print_line,
    printable,
)

if TYPE_CHECKING:
    import polars as pl

    from clintopics.results import Run
    from clintopics.tasks.workspace.run_folder import RunFolder

_NOTES_PRINTED = 20


def notes(
    topic: Annotated[int | None, typer.Option("--topic", "-t", help="Of this topic id.")] = None,
    terms: Annotated[
        list[str] | None,
        typer.Option("--term", help="Whose patient has this, or that say it. Repeatable."),
    ] = None,
    signal: Annotated[
        int | None, typer.Option(metavar="RANK", help="Behind this signal of the brief.")
    ] = None,
    values: Annotated[
        list[str] | None, typer.Option("--with", metavar="FIELD=VALUE", help="With this metadata.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE", help="From this day on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="Up to this day.")] = None,
    rows: Annotated[
        int | None,
        typer.Option("--rows", "-n", min=1, help="At most so many: 20, or with --json all."),
    ] = None,
    model: ModelChoice = None,
    run_id: RunChoice = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Print the notes behind a signal, a topic or a term.

    A note must meet all the conditions that you give.
    """
    from clintopics.results import Run
    from clintopics.tasks.brief import sentence
    from clintopics.tasks.workspace.workspace import Workspace

    metadata = parse_metadata(values)
    settings = load_command_settings(config, assignments, workspace)
    folder = Workspace(settings.workspace).run(run_id)
    run = Run(folder.path)
    found = run.find(
        topic=topic,
        term=terms,
        signal=signal,
        metadata=metadata,
        since=since,
        until=until,
        model=model,
    )
    if found.is_empty():
        _print_hints(folder, metadata)
    if as_json:
        listed = _with_mentions(run, found.head(rows or len(found)))
        print_json({"run_id": run.run_id, "total": len(found), "notes": listed})
        return

    if signal is not None:
        row = run.signals.filter(rank=signal).row(0, named=True)
        print_line(f"Signal {signal} of the run {run.run_id}: {sentence(row)}")
    printed = found.head(rows or _NOTES_PRINTED)
    if len(printed):
        print_notes(run, printed)
        print_line()
    if len(printed) < len(found):
        print_line(
            f"{len(printed):,} of {len(found):,} notes. --rows {len(found)} prints them all."
        )
    else:
        print_line(f"{len(found):,} note(s)." if len(found) else "No note matches.")


def print_notes(run: Run, notes: pl.DataFrame) -> None:
    """Prints rows of `notes` with their mentions highlighted, and a topic's `weight` if given."""
    print_legend()
    kind = "Synthetic note" if run.manifest["synthetic"] else "Note"
    for note in _with_mentions(run, notes):
        title = f"{kind} {note['note_id']}"
        if "weight" in note:
            title += f": {note['weight']:.0%} of it is this topic"
        print_highlighted(title, note["text"], note["mentions"])
        console().print(printable(_date_and_metadata(note)), style="dim")


def _print_hints(run: RunFolder, metadata: dict[str, list[str]]) -> None:
    """Says on standard error which of the values no note has."""
    from clintopics.tasks.finding import hint_for_value

    for field, values in metadata.items():
        for value in values:
            hint = hint_for_value(run, field, value)
            if hint:
                print(printable(hint), file=sys.stderr)


def _with_mentions(run: Run, notes: pl.DataFrame) -> list[dict[str, Any]]:
    """Returns each note with a list of its rows of `mentions`."""
    import polars as pl

    in_these_notes = pl.col("note_id").is_in(notes["note_id"].implode())
    mentions = defaultdict(list)
    for mention in run.scan("mentions").filter(in_these_notes).drop("run_id").collect().to_dicts():
        mentions[mention.pop("note_id")].append(mention)
    rows = notes.drop("run_id").to_dicts()
    return [note | {"mentions": mentions[note["note_id"]]} for note in rows]


def _date_and_metadata(note: dict[str, Any]) -> str:
    """Returns a line such as "2024-01-31; unit: ICU; age: 70". Vectors are left out."""
    from clintopics.schemas.tables import METADATA_PREFIX

    parts = []
    if note["date"]:
        parts.append(str(note["date"]))
    if note["patient_id"]:
        parts.append(f"patient {note['patient_id']}")
    for column, value in note.items():
        if not column.startswith(METADATA_PREFIX) or value is None or _is_vector(value):
            continue
        items = value if isinstance(value, list) else [value]
        written = [item if isinstance(item, str) else f"{item:g}" for item in items]
        parts.append(f"{column.removeprefix(METADATA_PREFIX)}: {', '.join(written)}")
    return "; ".join(parts)


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, float) for item in value)
