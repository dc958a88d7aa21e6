"""Removes runs that are old, or that have seen a deleted note."""

import shutil

from filelock import FileLock

from clintopics.tasks.execution.progress import log
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder


def prune(workspace: Workspace, keep: int) -> None:
    """Partial runs are counted apart, so that trials do not push the nights out."""
    current = workspace.current()
    others = [run for run in workspace.published() if run != current]
    partial = [run for run in others if run.manifest().status == "partial"]
    for alike in (partial, [run for run in others if run not in partial]):
        _remove(workspace, alike[:-keep] if keep else [])


def purge(workspace: Workspace, newest: RunFolder) -> None:
    """A run is innocent if the newest has all its notes, as they were, and so are the runs that it
    started warm from. One of those that has been pruned counts as guilty."""
    innocent, guilty = {newest.run_id}, []
    for run in workspace.published():
        manifest = run.manifest()
        intact = newest.holds_all(run.ledger.scan("identities"), "stamp")
        warm = any(model.start == "warm" for model in manifest.models.values())
        if intact and (not warm or manifest.parent_run_id in innocent):
            innocent.add(run.run_id)
        else:
            guilty.append(run)
    _remove(workspace, guilty)
    with FileLock(workspace.private_folder("comparisons") / ".lock"):  # waits for one that runs
        for name in ("work", "cells"):
            shutil.rmtree(workspace.path / "comparisons" / name, ignore_errors=True)
    log.info("purge: removed %d run(s) that had seen deleted or changed notes", len(guilty))


def _remove(workspace: Workspace, runs: list[RunFolder]) -> None:
    """Out of readers' sight first. The next run clears what a kill leaves in staging."""
    for run in runs:
        with workspace.changing_state() as state:
            state.removed += [run.run_id] if run.has("metrics") else []
        shutil.rmtree(run.path.rename(workspace.private_folder("staging") / run.run_id))
