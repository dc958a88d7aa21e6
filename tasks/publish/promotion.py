"""Makes a run the current one: after the gate has passed it, or because a user says so."""

import shutil
from pathlib import Path

from clintopics.schemas.errors import DamagedError, InputError
from clintopics.schemas.settings import Settings
from clintopics.tasks.note_cache import promote_caches
from clintopics.tasks.publish.pruning import prune
from clintopics.tasks.publish.purge import PurgeError, purge
from clintopics.tasks.topic_choices import write_choices
from clintopics.tasks.workspace.files import remove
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
        damaged = run.damaged_files()
        if damaged:
            raise DamagedError(f"{damaged[0]} is missing or damaged. Choose another run.")
        others = [other.manifest() for other in workspace.published()]
        is_rollback = any(
            other.status == "promoted" and other.finished > manifest.finished for other in others
        )
        with workspace.changing_state() as state:
            state.rolled_back_to = run_id if is_rollback else None
        make_current(workspace, run)
        run.write_manifest(manifest.model_copy(update={"status": "promoted"}))
        _purge_if_owed(workspace, run)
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
    try:
        if run in workspace.published():
            _finish(workspace, run, keep_runs)
    except PurgeError:
        _clear_publishing(workspace)  # the purge stays owed, and must not hold up the next run
        raise
    _clear_publishing(workspace)


def _finish(workspace: Workspace, run: RunFolder, keep_runs: int) -> None:
    manifest = run.manifest()
    if manifest.models:
        with workspace.changing_state() as state:
            for name, summary in manifest.models.items():
                next_id = max(summary.next_topic_id, state.next_topic_ids.get(name, 0))
                state.next_topic_ids[name] = next_id
            if run.run_id not in state.untracked:
                state.untracked.append(run.run_id)
        workspace.remove_folder("checkpoints")
    if manifest.status == "promoted":
        make_current(workspace, run)
        _purge_if_owed(workspace, run)
    prune(workspace, keep_runs)


def _clear_publishing(workspace: Workspace) -> None:
    with workspace.changing_state() as state:
        state.publishing = None


def make_current(workspace: Workspace, run: RunFolder) -> None:
    """Points `latest` at the run, by one rename."""
    link = workspace.private_folder("staging") / "latest"
    remove(link)
    link.symlink_to(Path(workspace.runs.name, run.run_id))
    with workspace.changing_state() as state:
        write_choices(run, state)
        if workspace.latest.is_dir() and not workspace.latest.is_symlink():
            _remove_copied_run(workspace.latest)
        link.replace(workspace.latest)
    promote_caches(workspace, run)


def _remove_copied_run(latest: Path) -> None:
    """Removes the folder that copying the workspace has made of the link, but no other."""
    names = {entry.name for entry in latest.iterdir()}
    if names and not names & {"manifest.json", "ledger"}:
        raise DamagedError(f"{latest} is a folder that holds no run. Move it away.")
    shutil.rmtree(latest)


def _purge_if_owed(workspace: Workspace, run: RunFolder) -> None:
    manifest = run.manifest()
    asked = workspace.state().purge_asked
    if manifest.purge and asked and manifest.finished >= asked:
        purge(workspace, run)
        with workspace.changing_state() as state:
            state.purge_asked = None
