"""The command `status`: says whether the workspace is healthy, and if not, why and what to do."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from clintopics.cli.options import Assignments, Config, Json, WorkspaceFolder, load_command_settings
from clintopics.cli.output import print_json, print_line, program
from clintopics.schemas.errors import DamagedError

if TYPE_CHECKING:
    from clintopics.schemas.attempt import Attempt
    from clintopics.tasks.monitoring.health import Health

UNHEALTHY = 3  # the exit status


def status(
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Say whether the nights are going well.

    Exits with 3 if they are not.
    """
    from clintopics.tasks.monitoring.health import check_health

    settings = load_command_settings(config, assignments, workspace)
    health = check_health(settings)
    if as_json:
        last = health.last_attempt
        print_json(
            {
                "healthy": health.healthy,
                "problems": health.problems,
                "current_run_id": health.current_run_id,
                "last_attempt": describe_attempt(last) if last else None,
            }
        )
    else:
        _print_health(health)
        print_rollback_notice(settings.workspace)
    if not health.healthy:
        raise typer.Exit(UNHEALTHY)


def describe_attempt(attempt: Attempt) -> dict[str, Any]:
    """Returns what `--json` prints of an attempt."""
    shown = {"attempt_id", "status", "started", "finished", "run_id", "reason"}
    return attempt.model_dump(mode="json", include=shown)


def print_rollback_notice(workspace: Path) -> None:
    """Says so if the workspace is rolled back, as far as this user may know."""
    from clintopics.tasks.workspace.workspace import Workspace

    with suppress(PermissionError, DamagedError):
        if Workspace(workspace).state().rolled_back_to:
            release = f"{program('clintopics')} promote --release"
            print_line(f"Rolled back: new runs are held until `{release}`.")


def _print_health(health: Health) -> None:
    print_line("Healthy." if health.healthy else "Unhealthy.")
    for problem in health.problems:
        print_line(f"- {problem}")
    print_line(f"Current run:  {health.current_run_id or 'none'}")
    last = health.last_attempt
    if last:
        still = ", still held back" if last.held_back and last.status == "unchanged" else ""
        print_line(f"Last attempt: {last.status}{still}, {last.last_seen:%Y-%m-%d %H:%M} UTC")
    if health.is_running:
        print_line("Another attempt is under way.")
