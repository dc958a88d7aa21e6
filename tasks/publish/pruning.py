"""Removes old runs."""

import shutil

from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace


def prune(workspace: Workspace, keep: int) -> None:
    """Removes all but the current run and the `keep` newest others of each status.

    So neither trials nor held-back nights push out the runs that one could roll back to. With 0 it
    removes none.
    """
    if not keep:
        return
    current = workspace.current()
    others = [run for run in workspace.published() if run != current]
    statuses = {run: run.manifest().status for run in others}
    for status in set(statuses.values()):
        for run in [run for run in others if statuses[run] == status][:-keep]:
            remove_run(workspace, run)


def remove_run(workspace: Workspace, run: RunFolder) -> None:
    """Removes a run, and notes in the outbox that its MLflow model must go too."""
    if run.has("metrics"):
        with workspace.changing_state() as state:
            state.removed.append(run.run_id)
    # Out of readers' sight first. The next run clears what is left in staging.
    hidden = run.path.rename(workspace.private_folder("staging") / run.run_id)
    shutil.rmtree(hidden, ignore_errors=True)
