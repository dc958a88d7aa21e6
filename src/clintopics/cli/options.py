"""The options that several commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from clintopics.schemas.settings import Settings

Inputs = Annotated[
    list[str] | None,
    typer.Argument(metavar="INPUT", help="Files, folders or globs.", show_default=False),
]
Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="FILE", help="Settings; clintopics.toml if present."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", "-s", metavar="KEY=VALUE", help="A setting; TOML or a plain string."),
]
WorkspaceFolder = Annotated[
    Path | None,
    typer.Option("--workspace", "-w", metavar="DIR", help="The folder that holds the runs."),
]
Json = Annotated[bool, typer.Option("--json", "-j", help="Print JSON and nothing else.")]

ModelChoice = Annotated[
    str | None, typer.Option("--model", "-m", help="By default the first that suits.")
]

DEMO_WORKSPACE = Path("demo-workspace")


def overrides_of(assignments: list[str] | None) -> dict[str, Any]:
    from clintopics.tasks.config.loading import parse_override

    return dict(map(parse_override, assignments or []))


def settings_of(
    inputs: list[str] | None,
    assignments: list[str] | None,
    config: Path | None,
    workspace: Path | None,
) -> "Settings":
    from clintopics.api import resolve_settings, settings_file

    if inputs and config is None and (file := settings_file(None)):
        print(f"Using the settings in {file}.", file=sys.stderr)
    return resolve_settings(inputs or [], overrides_of(assignments), config, workspace)
