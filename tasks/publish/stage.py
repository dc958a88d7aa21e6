"""The stage `publish`: moves the finished run into the workspace, and makes it current."""

from clintopics.schemas.manifest import Status
from clintopics.tasks.context import RunContext
from clintopics.tasks.publish.folder import move_into_runs
from clintopics.tasks.publish.promotion import finish_publishing


def publish(context: RunContext) -> RunContext:
    """Publishes the run, and returns the context of its new folder.

    A run that the gate objects to, or that stopped early, is kept but does not become current.
    """
    status: Status = "promoted"
    if context.until:
        status = "partial"
    elif context.run.draft_manifest().objections:
        status = "held_back"

    with context.workspace.changing_state() as state:
        state.publishing = context.run.run_id
    published = move_into_runs(context, status)
    finish_publishing(context.workspace, context.settings.nightly.keep_runs)
    return context.replace(run=published, status=status)
