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
        sentences = [
            f"The run {run.run_id} is complete ({run.manifest().status}), and the next one will "
            f"record it in MLflow. {error}"
        ]
        state = context.workspace.state()
        if state.purging_mlflow:
            runs = ", ".join(state.removed)
            sentences.append(
                f"The purge is not finished, as MLflow still has the models of {runs}."
            )
        raise type(error)(" ".join(sentences)) from None
