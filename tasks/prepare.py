"""The stage `prepare`: tidies up after the last run, and ties the new one to the current one."""

from datetime import UTC, datetime

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log
from clintopics.tasks.publish.promotion import finish_publishing
from clintopics.tasks.publish.pruning import prune
from clintopics.tasks.workspace.preprocessing import save_preprocessing


def prepare(context: RunContext) -> RunContext:
    """Returns the context with its parent run, and with a purge that is still owed."""
    workspace = context.workspace
    keep_runs = context.settings.nightly.keep_runs
    finish_publishing(workspace, keep_runs)
    prune(workspace, keep_runs)  # the last run may have failed for want of room

    if context.purge:
        with workspace.changing_state() as state:
            state.purge_asked = datetime.now(UTC)
    elif workspace.state().purge_asked:
        log.warning("Warning: a purge was asked for and is not done yet, so this run is cold.")
    purge = workspace.state().purge_asked is not None
    cold = context.cold or purge

    parent = workspace.current()
    parent_run_id = parent.run_id if parent else None
    context.run.update_manifest(ManifestUpdate(parent_run_id=parent_run_id, cold=cold, purge=purge))
    save_preprocessing(context.run, context.settings, parent)
    return context.replace(parent=parent, cold=cold, purge=purge)
