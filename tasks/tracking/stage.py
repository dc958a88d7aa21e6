"""The stage `track`: tells MLflow of the published run, and of all else that it has missed."""

from clintopics.schemas.errors import StageError
from clintopics.tasks.context import RunContext


def track(context: RunContext) -> None:
    """Empties the workspace's outbox. If that fails, the run stays published all the same."""
    from clintopics.tasks.tracking.runs import synchronise  # MLflow takes seconds to import

    try:
        synchronise(context.settings)
    except StageError as error:
        run = context.run
        raise type(error)(
            f"The run {run.run_id} is complete ({run.manifest().status}), "
            f"and the next one will record it in MLflow. {error}"
        ) from None
