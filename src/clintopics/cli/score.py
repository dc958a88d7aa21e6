"""The command `score`: applies the current run to new notes, and audits a field of theirs."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clintopics.cli.options import Assignments, Config, Json, WorkspaceFolder, parse_assignments
from clintopics.cli.output import console, new_table, print_json, print_line, printable, short_path
from clintopics.schemas.errors import SettingsError

if TYPE_CHECKING:
    import polars as pl

    from clintopics.tasks.scoring.output import ScoringSummary

_NOTES_LISTED = 30


def score(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT", help="Files, folders or globs.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="For the tables.")
    ] = None,
    audit: Annotated[
        str | None, typer.Option(metavar="FIELD", help="List the notes whose value is implausible.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Apply the current models to new notes."""
    from clintopics.api import resolve_settings
    from clintopics.tasks.execution.redaction import redact_errors
    from clintopics.tasks.scoring.output import score_to_folder

    overrides = parse_assignments(assignments)
    settings = resolve_settings(inputs, overrides, config, workspace, new_notes=True)
    if not output and not audit:
        raise SettingsError("Say where the tables go with --output DIR.")

    summary = redact_errors(
        "score", lambda: score_to_folder(settings, output, audit), settings.workspace
    )
    folder = output.absolute() if output else None
    if as_json:
        _print_summary_as_json(summary, folder)
    else:
        _print_summary(summary, folder, audit)


def _print_summary_as_json(summary: ScoringSummary, folder: Path | None) -> None:
    printed: dict[str, Any] = {"run_id": summary.run_id, "path": folder, **summary.counts}
    if summary.audit is not None:
        printed["implausible"] = _implausible_notes(summary.audit)
    print_json(printed)


def _print_summary(summary: ScoringSummary, folder: Path | None, field: str | None) -> None:
    from clintopics.tasks.scoring.batch import SCORE_TABLES

    notes = summary.counts["notes"]
    rejected = summary.counts["rejected"]
    print_line(f"Scored {notes:,} notes with {summary.run_id}; {rejected:,} rejected.")

    tables = list(SCORE_TABLES)
    if summary.audit is not None:
        tables.append("audit")
        implausible = _implausible_notes(summary.audit)
        share = f"{len(implausible):,} of {len(summary.audit):,}"
        print_line(f"{share} notes read as if they had another {field}.")
        _print_implausible_notes(implausible)
    if folder:
        print_line(f"{short_path(folder)} holds {', '.join(tables)}.")


def _implausible_notes(audit: pl.DataFrame) -> list[dict[str, Any]]:
    return audit.filter("implausible").drop("run_id").to_dicts()


def _print_implausible_notes(notes: list[dict[str, Any]]) -> None:
    if not notes:
        return
    table = new_table("note", "recorded", "likelier", "times as likely")
    for note in notes[:_NOTES_LISTED]:
        table.add_row(
            printable(note["note_id"]),
            printable(note["recorded"]),
            printable(note["alternative"]),
            _format_likelihood_ratio(note["log_ratio"]),
        )
    console().print(table)
    if len(notes) > _NOTES_LISTED:
        print_line(f"These are the first {_NOTES_LISTED}; --output or --json gives all.")


def _format_likelihood_ratio(log_ratio: float) -> str:
    if log_ratio < math.log(1_000_000):
        return f"{math.exp(log_ratio):,.0f}"
    return "over a million"
