"""Removes everything that has seen a deleted note, and then checks that it is gone."""

from contextlib import suppress
from pathlib import Path

from clintopics.schemas.errors import StageError
from clintopics.tasks.execution.progress import log
from clintopics.tasks.note_cache import stale_caches
from clintopics.tasks.publish.pruning import remove_run
from clintopics.tasks.workspace.checksums import damaged_files
from clintopics.tasks.workspace.files import exclusive_lock, remove
from clintopics.tasks.workspace.mlflow_copies import copied_weights, remember_old_stores
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace, unused_scratch

_NAMED_AT_MOST = 10


class PurgeError(StageError):
    """A purge has left something behind."""


def purge(workspace: Workspace, newest: RunFolder) -> None:
    """Removes everything on this machine that may hold a note which `newest` lacks.

    Raises PurgeError, with a list, if anything is left. MLflow's outbox takes care of its records,
    and of the weights that were sent to a server.
    """
    remember_old_stores(workspace)
    kept = _runs_to_keep(workspace, newest)
    runs = [run for run in workspace.run_folders() if run.run_id not in kept]
    paths = [
        *copied_weights(workspace, except_of=kept),
        *stale_caches(workspace, newest),
        workspace.path / "checkpoints",
        workspace.path / "errors",
    ]
    for run in runs:
        with suppress(OSError):  # it is then among what is left
            remove_run(workspace, run)
    for path in paths:
        remove(path)
    workspace.clear_temporary_files()
    paths += _remove_comparisons(workspace)

    with workspace.changing_state() as state:
        state.removed += state.remote_weights.keys() - kept - set(state.removed)
        state.purging_mlflow = bool(state.removed)

    paths += [run.path for run in runs] + workspace.staged_runs()
    paths += unused_scratch(workspace.path / "handover")
    left = [str(path) for path in paths if path.exists()]
    if left:
        more = f" and {len(left) - _NAMED_AT_MOST} more" if left[_NAMED_AT_MOST:] else ""
        raise PurgeError(
            f"The run {newest.run_id} is current, but the purge could not remove "
            f"{', '.join(left[:_NAMED_AT_MOST])}{more}. Check their permissions, and that no "
            "comparison is running. Every run starts cold and tries again until they are gone."
        )
    log.info("purge: removed %d run(s) that had seen deleted or changed notes", len(runs))


def _runs_to_keep(workspace: Workspace, newest: RunFolder) -> set[str]:
    """Returns the ids of the runs that are known to have seen no note which `newest` lacks.

    Such a run has only notes that `newest` has unchanged, and either started cold or started warm
    from a run that is kept. A run that is damaged, or whose parent is gone, cannot be checked.
    """
    kept = {newest.run_id}
    for run in workspace.published():
        manifest = run.manifest()
        if _has_damaged_index(run) or not newest.has_all(run.note_index(), by="stamp"):
            continue
        started_warm = any(model.start == "warm" for model in manifest.models.values())
        if not started_warm or manifest.parent_run_id in kept:
            kept.add(run.run_id)
    return kept


def _has_damaged_index(run: RunFolder) -> bool:
    expected = [f"identities/{part}.parquet" for part in ["00000", *run.parts()]]
    return bool(damaged_files(run.path / "ledger", expected=expected))


def _remove_comparisons(workspace: Workspace) -> list[Path]:
    """Removes the saved work of comparisons, unless one is running. Returns its folders."""
    comparisons = workspace.private_folder("comparisons")
    folders = [comparisons / "work", comparisons / "cells"]
    with suppress(StageError), exclusive_lock(comparisons / ".lock", "A comparison is running."):
        for folder in folders:
            remove(folder)
    return folders
