"""Declares the options that several commands share, and turns them into settings."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clintopics.schemas.errors import SettingsError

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
RunChoice = Annotated[
    str | None, typer.Option("--run", metavar="RUN_ID", help="Of this run, not the current.")
]

DEMO_WORKSPACE = Path("demo-workspace")


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """Returns the overrides that were given as `--set KEY=VALUE`."""
    from clintopics.tasks.config.loading import parse_override

    return dict(parse_override(assignment) for assignment in assignments or [])


def parse_metadata(pairs: list[str] | None) -> dict[str, list[str]]:
    """Returns the values that were given as `--with FIELD=VALUE`, by field."""
    metadata: dict[str, list[str]] = {}
    for pair in pairs or []:
        field, equals, value = pair.partition("=")
        if not equals:
            raise SettingsError("--with takes FIELD=VALUE, such as age=70. Repeat it for several.")
        metadata.setdefault(field.strip(), []).append(value)
    return metadata


def command_overrides(
    assignments: list[str] | None, workspace: Path | None, inputs: list[str] | None = None
) -> dict[str, Any]:
    """Returns what `--set`, `--workspace` and INPUT override, by dotted key."""
    from clintopics.api import all_overrides

    return all_overrides(inputs or [], parse_assignments(assignments), workspace)


def load_command_settings(
    config: Path | None,
    assignments: list[str] | None,
    workspace: Path | None,
    inputs: list[str] | None = None,
) -> Settings:
    """Loads the settings file, and applies `--set`, `--workspace` and INPUT."""
    from clintopics.tasks.config.loading import load_settings

    return load_settings(*file_and_overrides(config, assignments, workspace, inputs))


def file_and_overrides(
    config: Path | None,
    assignments: list[str] | None,
    workspace: Path | None,
    inputs: list[str] | None,
) -> tuple[Path | None, dict[str, Any]]:
    """Returns the settings file to use, and all that the command line overrides in it."""
    from clintopics.api import settings_file

    # A user who names the input may not expect a file in this folder to apply to it.
    file = settings_file(config)
    if inputs and file and config is None:
        print(f"Using the settings in {file}.", file=sys.stderr)
    return file, command_overrides(assignments, workspace, inputs)
