"""The command `init`: writes a settings file with the columns that it detects in the input."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clintopics.cli.options import (
    Assignments,
    Config,
    Inputs,
    Json,
    WorkspaceFolder,
    command_overrides,
)
from clintopics.cli.output import print_json, print_line, program, short_path
from clintopics.cli.preview import Preview, print_overview, read_preview
from clintopics.schemas.errors import SettingsError

if TYPE_CHECKING:
    from clintopics.schemas.settings import Settings
    from clintopics.tasks.ingest.reading import Reading

# The keys of `preview --json` that `init --json` prints too.
_PREVIEW_KEYS = ("format", "export", "columns", "note_count", "rejected_count", "warnings")


def init(
    inputs: Inputs = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Write a short clintopics.toml for this input."""
    from clintopics.tasks.config.loading import DEFAULT_FILE, load_settings

    chosen = command_overrides(assignments, workspace, inputs)
    file = (config or Path(DEFAULT_FILE)).absolute()
    if file.exists() and not force:
        raise SettingsError(f"{short_path(file)} exists. Edit it, or replace it with --force.")

    settings = load_settings(None, chosen)
    found = None
    if settings.input.paths:
        found = read_preview(settings, rows=0)
        chosen = _detected_settings(found.reading) | chosen
    _write_file(file, chosen)

    if as_json:
        _print_as_json(file, found)
        return
    if found:
        print_overview(found, synthetic=settings.input.synthetic)
        print_line()
    _print_next_steps(file, settings, needs_config_option=config is not None)


def _detected_settings(reading: Reading) -> dict[str, Any]:
    """Returns the columns' roles and the metadata fields, as far as all tables agree on them."""
    tables = reading.layout.tables
    detected: dict[str, Any] = {}
    for role, column in reading.roles.items():
        if column and all(table.roles[role] == column for table in tables):
            detected[f"input.{role}"] = column
    same_fields = all(table.fields.keys() == tables[0].fields.keys() for table in tables)
    if reading.kinds and same_fields:
        detected["input.metadata"] = list(reading.kinds)
    return detected


def _write_file(file: Path, chosen: dict[str, Any]) -> None:
    from clintopics.tasks.config.writing import commented_file

    try:
        file.write_text(commented_file(chosen, file.parent), encoding="utf-8")
    except OSError as error:
        raise SettingsError(f"Cannot write {file}: {error.strerror}. Check --config.") from None


def _print_as_json(file: Path, found: Preview | None) -> None:
    printed: dict[str, Any] = {"path": file}
    if found:
        preview = found.to_json()
        printed |= {key: preview[key] for key in _PREVIEW_KEYS}
    print_json(printed)


def _print_next_steps(file: Path, settings: Settings, *, needs_config_option: bool) -> None:
    print_line(f"Wrote {short_path(file)}.")
    if settings.input.password:
        print_line("The password is not in it. Give that in PGPASSWORD or ~/.pgpass.")
    command = program("clintopics")
    option = f" --config {shlex.quote(short_path(file))}" if needs_config_option else ""
    steps = [f"`{command} preview{option}`", f"`{command} run{option}`"]
    if not settings.input.paths:
        steps.insert(0, "set input.paths")
    print_line(f"Next: {', then '.join(steps)}.")
