"""The stage `prepare`: tidies up after the last run, and ties the new one to the current one."""

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log
from clintopics.tasks.publish.promotion import finish_publishing
from clintopics.tasks.publish.pruning import prune
from clintopics.tasks.recovery import find_parent
from clintopics.tasks.workspace.preprocessing import save_preprocessing
from clintopics.tasks.workspace.run_folder import RunFolder


def prepare(context: RunContext) -> RunContext:
    """Returns the context with its parent run, and with a purge that is still owed."""
    workspace = context.workspace
    keep_runs = context.settings.nightly.keep_runs
    finish_publishing(workspace, keep_runs)

    if context.purge:
        workspace.ask_for_purge()
    elif workspace.state().purge_asked:
        log.warning("Warning: a purge was asked for and is not done yet, so this run is cold.")
    purge = workspace.state().purge_asked is not None
    context = find_parent(context.replace(cold=context.cold or purge, purge=purge))

    parent = context.parent
    parent_run_id = parent.run_id if parent else None
    context.run.update_manifest(
        ManifestUpdate(parent_run_id=parent_run_id, cold=context.cold, purge=purge)
    )
    save_preprocessing(context.run, context.settings, parent)
    if parent and not context.until:
        _warn_of_dropped_models(context, parent)
    prune(workspace, keep_runs)  # the last run may have failed for want of room
    return context


def _warn_of_dropped_models(context: RunContext, parent: RunFolder) -> None:
    dropped = [name for name in parent.manifest().models if name not in context.settings.models]
    if dropped:
        context.warn(
            f"The current run has {', '.join(dropped)}, which the setting models now leaves out. "
            "Once this run is promoted, scoring and `suggest` must do without. For a trial, use "
            "another --workspace."
        )
