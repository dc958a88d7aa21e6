"""Finds the run to build on, even if the workspace has been damaged or restored carelessly."""

from pathlib import Path

from clintopics.schemas.errors import DamagedError
from clintopics.tasks.context import RunContext
from clintopics.tasks.publish.promotion import make_current
from clintopics.tasks.workspace.checksums import describe_damage
from clintopics.tasks.workspace.run_folder import RESTORE_OR_REPLACE, RunFolder
from clintopics.tasks.workspace.workspace import Workspace

# What a night reads of the current run: to check the input, and for all else.
_FOR_THE_INPUT_CHECK = {"manifest.json", "notes", "ledger"}
_FOR_A_PARENT = _FOR_THE_INPUT_CHECK | {
    "corpus",
    "vocabulary",
    "models",
    "recipe",
    "topics",
    "topic_terms",
    "note_scores",
}


def find_parent(context: RunContext) -> RunContext:
    """Returns the context with its parent and baseline, which are normally the current run.

    Raises DamagedError if that run lacks something that the night needs, unless the night is cold.
    """
    workspace = context.workspace
    current = _mend_latest(context)
    _warn_of_unreadable_runs(context, current)
    if current is None:
        return context

    damaged = current.damaged_files()
    needed = _among(damaged, current, _FOR_A_PARENT)
    if not needed:
        if damaged:
            context.warn(f"{describe_damage(damaged)} Tonight's run is to take that run's place.")
        return context.replace(parent=current, baseline=current)
    if not context.cold:
        raise DamagedError(f"{describe_damage(needed)} {RESTORE_OR_REPLACE}")

    parent = _newest_whole_run(workspace)
    outcome = f"follows the older run {parent.run_id}" if parent else "gives all topics new ids"
    context.warn(f"{describe_damage(needed)} So this run {outcome}.")
    baseline = parent if _among(damaged, current, _FOR_THE_INPUT_CHECK) else current
    return context.replace(parent=parent, baseline=baseline)


def _mend_latest(context: RunContext) -> RunFolder | None:
    """Returns the current run. If `latest` leads to none, the newest whole one becomes current."""
    workspace = context.workspace
    current = workspace.current()
    if current:
        if workspace.latest.is_symlink() and workspace.latest.resolve() != current.path.resolve():
            make_current(workspace, current)  # it still led to the workspace's old place
        return current

    # One that is damaged is better than none: it is then named, and not passed over in silence.
    current = _newest_whole_run(workspace) or next(iter(_promoted_runs(workspace)), None)
    if current:
        make_current(workspace, current)
        context.warn(f"{workspace.latest} led to no run. It now leads to {current.run_id}.")
    elif workspace.latest.is_symlink():
        context.warn(f"{workspace.latest} leads to no run, so this one is compared with none.")
    return current


def _newest_whole_run(workspace: Workspace) -> RunFolder | None:
    """Returns the newest promoted run that has all that a parent needs."""
    for run in _promoted_runs(workspace):
        if not _among(run.damaged_files(), run, _FOR_A_PARENT):
            return run
    return None


def _promoted_runs(workspace: Workspace) -> list[RunFolder]:
    """Returns them with the newest first, but before it the one that a rollback chose."""
    promoted = [run for run in workspace.published() if run.manifest().status == "promoted"]
    rolled_back_to = workspace.state().rolled_back_to
    promoted.sort(key=lambda run: run.run_id == rolled_back_to)
    return promoted[::-1]


def _warn_of_unreadable_runs(context: RunContext, current: RunFolder | None) -> None:
    """Names the runs without a manifest. They are never pruned, since they may be worth saving."""
    readable = context.workspace.published()
    for run in context.workspace.run_folders():
        if run != current and run not in readable:
            context.warn(
                f"{describe_damage([run.manifest_file])} Restore it from a backup, or delete that "
                "run's folder."
            )


def _among(files: list[Path], run: RunFolder, entries: set[str]) -> list[Path]:
    """Returns the files that are, or lie in, those entries of the run's folder."""
    return [file for file in files if file.relative_to(run.path).parts[0] in entries]
