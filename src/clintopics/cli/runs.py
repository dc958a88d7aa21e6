"""`clintopics runs` and `promote`."""

from contextlib import suppress
from typing import Any

from clintopics.cli.output import console, print_json, printable, program, say, table
from clintopics.schemas.errors import SettingsError, StageError
from clintopics.schemas.manifest import Manifest
from clintopics.schemas.settings import Settings, TrackingSettings
from clintopics.tasks.publish.promotion import end_rollback, promote
from clintopics.tasks.workspace.workspace import Workspace


def show_runs(settings: Settings, *, as_json: bool) -> None:
    workspace = Workspace(settings.workspace)
    runs, current = workspace.published() or [workspace.run()], workspace.current()
    rows = [_row(run.manifest(), current=run == current) for run in reversed(runs)]
    held_at = None
    with suppress(PermissionError):  # the state is the owner's alone
        held_at = workspace.state().rolled_back_to
    if as_json:
        print_json({"rolled_back_to": held_at, "runs": rows})
        return
    listing = table("", "run", "status", "notes", "model", "start", "valid perplexity", "npmi")
    for row in rows:
        models = row["models"].values()
        listing.add_row(
            "*" if row["current"] else "",
            row["run_id"],
            row["status"],
            f"{row['notes']:,}",
            "\n".join(row["models"]),
            "\n".join(model["start"] for model in models),
            "\n".join(f"{model['valid_perplexity']:,.1f}" for model in models),
            "\n".join(f"{model['npmi']:.3f}" if "npmi" in model else "" for model in models),
        )
    console().print(listing)
    say("* is the current run.")
    for row in rows:
        if row["status"] == "held_back":
            say(printable(f"{row['run_id']}: {' '.join(row['objections'])}"))
    if held_at:
        say(_holding())


def promote_and_show(
    settings: Settings, run_id: str | None, *, release: bool, as_json: bool
) -> None:
    workspace = Workspace(settings.workspace)
    if run_id is None and not release:
        raise SettingsError("Name a run, or end a rollback with --release. See `clintopics runs`.")
    workspace.run(run_id)
    holding = bool(run_id and promote(settings, run_id)) and not release
    if release:
        end_rollback(workspace)
    current = workspace.run().run_id
    if run_id:
        from clintopics.tasks.tracking.runs import synchronise  # imports MLflow

        try:
            with workspace.write_lock():
                synchronise(_as_tracked(workspace, settings))
        except StageError as error:
            raise StageError(
                f"{current} is current, and the next run will tell MLflow. {error}"
            ) from None
    if as_json:
        print_json({"run_id": current, "rolled_back": holding})
    else:
        say(f"{current} is current.")
        say(_holding() if holding else "The next run that passes the gate will replace it.")


def _as_tracked(workspace: Workspace, settings: Settings) -> Settings:
    """With the store of the newest run, as this command may be given in any folder."""
    tracking = TrackingSettings.model_validate(
        workspace.published()[-1].manifest().settings["tracking"]
    )
    return (
        settings.model_copy(update={"tracking": tracking}) if tracking.folder.exists() else settings
    )


def _holding() -> str:
    return f"Rolled back: new runs are held until `{program('clintopics')} promote --release`."


def _row(manifest: Manifest, *, current: bool) -> dict[str, Any]:
    return {
        "run_id": manifest.run_id,
        "status": manifest.status,
        "current": current,
        "finished": manifest.finished.isoformat(),
        "notes": manifest.counts["notes"],
        "objections": manifest.objections,
        "models": {name: {"start": m.start, **m.metrics} for name, m in manifest.models.items()},
    }
