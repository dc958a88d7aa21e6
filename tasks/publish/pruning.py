"""Removes runs: by pruning the old ones, or by purging those that have seen a deleted note."""

import shutil

from filelock import FileLock

from clintopics.tasks.execution.progress import log
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace


def prune(workspace: Workspace, keep: int) -> None:
    """Removes all but the current run and the `keep` newest others. With 0 it removes none.

    Partial runs are counted apart, so that trials do not push the nights out.
    """
    if not keep:
        return
    current = workspace.current()
    others = [run for run in workspace.published() if run != current]
    partial = [run for run in others if run.manifest().status == "partial"]
    whole = [run for run in others if run not in partial]
    _remove(workspace, partial[:-keep] + whole[:-keep])


def purge(workspace: Workspace, newest: RunFolder) -> None:
    """Removes everything that may hold a note which `newest` lacks.

    A run is kept if `newest` has all its notes unchanged, and if it either started cold or started
    warm from a run that is kept. A parent that has been pruned cannot be checked, so counts as not.
    """
    kept = {newest.run_id}
    to_remove = []
    for run in workspace.published():
        manifest = run.manifest()
        notes_remain = newest.has_all(run.note_index(), by="stamp")
        started_warm = any(model.start == "warm" for model in manifest.models.values())
        if notes_remain and (not started_warm or manifest.parent_run_id in kept):
            kept.add(run.run_id)
        else:
            to_remove.append(run)
    _remove(workspace, to_remove)
    workspace.remove_folder("errors")
    with FileLock(workspace.private_folder("comparisons") / ".lock"):  # waits for one that runs
        workspace.remove_folder("comparisons/work")
        workspace.remove_folder("comparisons/cells")
    log.info("purge: removed %d run(s) that had seen deleted or changed notes", len(to_remove))


def _remove(workspace: Workspace, runs: list[RunFolder]) -> None:
    """Removes runs, and notes in the outbox that their MLflow models must go too."""
    for run in runs:
        if run.has("metrics"):
            with workspace.changing_state() as state:
                state.removed.append(run.run_id)
        # Out of readers' sight first. The next run clears what a kill leaves in staging.
        shutil.rmtree(run.path.rename(workspace.private_folder("staging") / run.run_id))
