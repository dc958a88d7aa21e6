"""Makes a run the current one: after the gate has passed it, or because a user says so."""

import shutil
from pathlib import Path

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import Settings
from clintopics.tasks.publish.pruning import prune, purge
from clintopics.tasks.publish.topic_names import write_names
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace


def promote(settings: Settings, run_id: str) -> bool:
    """Makes that run current, which overrides the gate or rolls back.

    Returns whether it was a rollback. New runs are then held back until `end_rollback`.
    """
    workspace = Workspace(settings.workspace)
    with workspace.write_lock():
        finish_publishing(workspace, settings.nightly.keep_runs)
        run = workspace.run(run_id)
        manifest = run.manifest()
        if manifest.status == "partial":
            raise InputError(f"The run {run_id} stopped early and has no models. Choose another.")
        others = [other.manifest() for other in workspace.published()]
        is_rollback = any(
            other.status == "promoted" and other.finished > manifest.finished for other in others
        )
        with workspace.changing_state() as state:
            state.rolled_back_to = run_id if is_rollback else None
        _make_current(workspace, run)
        _purge_if_owed(workspace, run)
        run.write_manifest(manifest.model_copy(update={"status": "promoted"}))
    return is_rollback


def end_rollback(workspace: Workspace) -> None:
    """Lets new runs become current again."""
    with workspace.changing_state() as state:
        state.rolled_back_to = None


def finish_publishing(workspace: Workspace, keep_runs: int) -> None:
    """Takes the steps that follow a run's move into `runs`, if the state says that any are left.

    Each step can be taken twice, so the next run completes them if this one is killed. The caller
    holds the workspace's write lock.
    """
    run_id = workspace.state().publishing
    if run_id is None:
        return
    run = RunFolder(workspace.runs / run_id)
    if run.manifest_file.exists():
        manifest = run.manifest()
        if manifest.models:
            with workspace.changing_state() as state:
                for name, summary in manifest.models.items():
                    next_id = max(summary.next_topic_id, state.next_topic_ids.get(name, 0))
                    state.next_topic_ids[name] = next_id
                if run_id not in state.untracked:
                    state.untracked.append(run_id)
            workspace.remove_folder("checkpoints")
        if manifest.status == "promoted":
            _make_current(workspace, run)
            _purge_if_owed(workspace, run)
        prune(workspace, keep_runs)
    with workspace.changing_state() as state:
        state.publishing = None


def _make_current(workspace: Workspace, run: RunFolder) -> None:
    """Points `latest` at the run, by one rename."""
    link = workspace.private_folder("staging") / "latest"
    link.unlink(missing_ok=True)
    link.symlink_to(Path(workspace.runs.name, run.run_id))
    with workspace.changing_state() as state:
        write_names(run, state.topic_names)
        if not workspace.latest.is_symlink() and RunFolder(workspace.latest).manifest_file.exists():
            shutil.rmtree(workspace.latest)  # copying the workspace made a folder of the link
        link.replace(workspace.latest)


def _purge_if_owed(workspace: Workspace, run: RunFolder) -> None:
    manifest = run.manifest()
    asked = workspace.state().purge_asked
    if manifest.purge and asked and manifest.finished >= asked:
        purge(workspace, run)
        with workspace.changing_state() as state:
            state.purge_asked = None
