"""Publishes a run in steps that the next run completes if this one is killed among them."""

import shutil

from clintopics.schemas.errors import InputError
from clintopics.schemas.manifest import Status
from clintopics.schemas.settings import Settings
from clintopics.tasks.publish.folder import release
from clintopics.tasks.publish.promotion import make_current, write_names
from clintopics.tasks.publish.pruning import prune, purge
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder


def publish(run: RunFolder, settings: Settings, *, partial: bool = False) -> RunFolder:
    """A partial run is kept, but is neither current nor tracked."""
    status: Status = (
        "partial" if partial else "held_back" if run.draft_manifest().objections else "promoted"
    )
    with Workspace(settings.workspace).changing_state() as state:
        state.publishing = run.run_id
        write_names(run, state.topic_names)
    published = release(run, settings, status)
    finish_publishing(settings)
    return published


def promote(settings: Settings, run_id: str) -> bool:
    """Overrides the gate, or rolls back. Returns whether later runs are now held back."""
    workspace = Workspace(settings.workspace)
    with workspace.writing():
        finish_publishing(settings)
        run = workspace.run(run_id)
        manifest = run.manifest()
        if manifest.status == "partial":
            raise InputError(f"The run {run_id} stopped early and has no models. Choose another.")
        later = [one.manifest() for one in workspace.published()]
        back = any(m.finished > manifest.finished and m.status == "promoted" for m in later)
        with workspace.changing_state() as state:
            state.rolled_back_to = run_id if back else None
        _take_over(workspace, run)
        run.write_manifest(manifest.model_copy(update={"status": "promoted"}))
    return back


def finish_publishing(settings: Settings) -> None:
    """Each step can be taken twice."""
    workspace = Workspace(settings.workspace)
    if (run_id := workspace.state().publishing) is None:
        return
    run = RunFolder(workspace.runs / run_id)
    if run.manifest_file.exists():
        manifest = run.manifest()
        with workspace.changing_state() as state:
            for name, facts in manifest.models.items():
                state.next_topic_ids[name] = max(
                    facts.next_topic_id, state.next_topic_ids.get(name, 0)
                )
            if manifest.models and run_id not in state.untracked:
                state.untracked.append(run_id)
        if manifest.models:
            shutil.rmtree(workspace.path / "checkpoints", ignore_errors=True)
        if manifest.status == "promoted":
            _take_over(workspace, run)
        prune(workspace, settings.nightly.keep_runs)
    with workspace.changing_state() as state:
        state.publishing = None


def _take_over(workspace: Workspace, run: RunFolder) -> None:
    make_current(workspace, run)
    manifest, asked = run.manifest(), workspace.state().purge_asked
    if manifest.purge and asked and manifest.finished >= asked:
        purge(workspace, run)
        with workspace.changing_state() as state:
            state.purge_asked = None
