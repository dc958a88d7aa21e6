"""The commands `runs` and `promote`: they list the published runs, and choose the current one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from clintopics.cli.options import Assignments, Config, Json, WorkspaceFolder, load_command_settings
from clintopics.cli.output import console, format_number, new_table, print_json, print_line
from clintopics.cli.status import describe_attempt, print_rollback_notice
from clintopics.cli.topics import refresh_report
from clintopics.schemas.errors import SettingsError, StageError

if TYPE_CHECKING:
    from clintopics.schemas.attempt import Attempt
    from clintopics.schemas.manifest import Manifest
    from clintopics.schemas.settings import Settings
    from clintopics.tasks.workspace.workspace import Workspace

_ATTEMPTS_SHOWN = 20


def runs(
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """List the runs, and the attempts that made none, the newest first."""
    from clintopics.tasks.workspace.workspace import Workspace

    settings = load_command_settings(config, assignments, workspace)
    _print_runs(Workspace(settings.workspace), as_json=as_json)


def promote(
    run_id: Annotated[str | None, typer.Argument(show_default=False)] = None,
    release: Annotated[bool, typer.Option("--release", help="End a rollback.")] = False,
    config: Config = None,
    assignments: Assignments = None,
    workspace: WorkspaceFolder = None,
    as_json: Json = False,
) -> None:
    """Make a run current.

    An earlier run stays current, night after night, until --release.
    """
    from clintopics.tasks.publish import promotion
    from clintopics.tasks.workspace.workspace import Workspace

    settings = load_command_settings(config, assignments, workspace)
    if run_id is None and not release:
        raise SettingsError("Name a run, or end a rollback with --release. See `clintopics runs`.")
    opened = Workspace(settings.workspace)
    opened.run(run_id)  # refuses an unknown run or an empty workspace before anything is written

    rolled_back = False
    if run_id:
        rolled_back = promotion.promote(settings, run_id)
    if release:
        promotion.end_rollback(opened)
        rolled_back = False
    current_id = opened.run().run_id
    if run_id:
        _tell_mlflow(opened, settings, current_id)
        refresh_report(opened)

    if as_json:
        print_json({"run_id": current_id, "rolled_back": rolled_back})
        return
    print_line(f"{current_id} is current.")
    if rolled_back:
        print_rollback_notice(opened.path)
    else:
        print_line("The next run that passes the gate will replace it.")


def _print_runs(workspace: Workspace, *, as_json: bool) -> None:
    from clintopics.tasks.monitoring.attempts import read_attempts

    published = workspace.published()
    attempts = read_attempts(workspace)[::-1]
    if not published and not attempts:
        published = [workspace.run()]  # the folder is itself a run, or else this raises
    current = workspace.current()
    rows = [_describe(run.manifest(), is_current=run == current) for run in reversed(published)]
    rolled_back_to = _rolled_back_to(workspace)
    if as_json:
        described = [describe_attempt(attempt) for attempt in attempts]
        print_json({"rolled_back_to": rolled_back_to, "runs": rows, "attempts": described})
        return

    if rows:
        _print_table(rows)
    for row in rows:
        if row["status"] == "held_back":
            print_line(f"{row['run_id']}: {' '.join(row['objections'])}")
    _print_attempts_without_a_run(attempts)
    print_rollback_notice(workspace.path)


def _print_attempts_without_a_run(attempts: list[Attempt]) -> None:
    statuses = ("running", "unchanged", "failed", "killed")
    without = [attempt for attempt in attempts if attempt.status in statuses]
    if without:
        print_line("\nOther attempts, in UTC:")
    for attempt in without[:_ATTEMPTS_SHOWN]:
        detail = attempt.reason or ""
        if attempt.status == "unchanged":
            detail = f"as {attempt.run_id}" + (", which was held back" if attempt.held_back else "")
        print_line(f"  {attempt.last_seen:%Y-%m-%d %H:%M}  {attempt.status:9}  {detail}")
    if without[_ATTEMPTS_SHOWN:]:
        print_line(f"  --json also lists the {len(without) - _ATTEMPTS_SHOWN} earlier ones.")


def _describe(manifest: Manifest, *, is_current: bool) -> dict[str, Any]:
    """Returns what `runs --json` prints of one run."""
    models = {
        name: {"start": summary.start, **summary.metrics}
        for name, summary in manifest.models.items()
    }
    return {
        "run_id": manifest.run_id,
        "status": manifest.status,
        "current": is_current,
        "finished": manifest.finished.isoformat(),
        "notes": manifest.counts["notes"],
        "objections": manifest.objections,
        "models": models,
    }


def _rolled_back_to(workspace: Workspace) -> str | None:
    """Returns the id of the run that a rollback keeps current, if this user may know of one."""
    try:
        return workspace.state().rolled_back_to
    except PermissionError:  # others may be let read the runs, but never state.json
        return None


def _print_table(rows: list[dict[str, Any]]) -> None:
    """Prints a row for each run, and in it a line for each model."""
    table = new_table("", "run", "status", "notes", "model", "start", "valid perplexity", "npmi")
    for row in rows:
        models = row["models"].values()
        table.add_row(
            "*" if row["current"] else "",
            row["run_id"],
            row["status"],
            f"{row['notes']:,}",
            "\n".join(row["models"]),
            "\n".join(model["start"] for model in models),
            "\n".join(format_number(model["valid_perplexity"], ",.1f") for model in models),
            "\n".join(format_number(model.get("npmi"), ".3f") for model in models),
        )
    console().print(table)
    print_line("* is the current run.")


def _tell_mlflow(workspace: Workspace, settings: Settings, current_id: str) -> None:
    """Brings MLflow up to date, so that its champion is the current run."""
    from clintopics.tasks.tracking.runs import synchronise

    try:
        with workspace.write_lock():
            synchronise(_with_store_of_newest_run(settings, workspace))
    except StageError as error:
        raise StageError(
            f"{current_id} is current, and the next run will tell MLflow. {error}"
        ) from None


def _with_store_of_newest_run(settings: Settings, workspace: Workspace) -> Settings:
    """Returns the settings with the MLflow store that the newest run used, if that is still there.

    The default store lies in the working directory, and `promote` may be given in any folder.
    """
    from clintopics.schemas.settings import TrackingSettings
    from clintopics.tasks.workspace.mlflow_copies import store_folders

    newest = workspace.published()[-1].manifest()
    tracking = TrackingSettings.model_validate(newest.settings["tracking"])
    folders = store_folders(workspace, newest)
    with_store = [folder for folder in folders if (folder / "mlflow.db").exists()]
    folder = with_store[0] if with_store else settings.tracking.folder
    return settings.model_copy(update={"tracking": tracking.model_copy(update={"folder": folder})})
