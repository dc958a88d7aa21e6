"""The command `export`: writes the current run's mentions in another system's layout."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from clintopics.cli.options import Config, Json, WorkspaceFolder, load_command_settings
from clintopics.cli.output import print_json, print_line, short_path


class Layout(StrEnum):
    NOTE_NLP = "note_nlp"


def export(
    table: Annotated[Layout, typer.Argument(help="The table to write.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .csv or .parquet file.")
    ],
    config: Config = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Write the mentions as OMOP's table NOTE_NLP."""
    from clintopics.api import load
    from clintopics.tasks.execution.redaction import redact_errors
    from clintopics.tasks.note_nlp import write_note_nlp
    from clintopics.tasks.workspace.run_folder import RunFolder

    settings = load_command_settings(config, None, workspace)
    run = RunFolder(load(settings.workspace).path)
    count = redact_errors("export", lambda: write_note_nlp(run, output), settings.workspace)
    if as_json:
        print_json({"run_id": run.run_id, "path": output.absolute(), "rows": count})
    else:
        print_line(f"Wrote {count:,} rows of {table} to {short_path(output.absolute())}.")
