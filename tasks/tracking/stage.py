"""The stage `track`, and the two other moments at which a night turns to MLflow.

MLflow takes seconds to import, so each function imports it only when it is needed.
"""

from contextlib import AbstractContextManager, suppress

from clintopics.schemas.errors import StageError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.mlflow_store import sqlite_file
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.background import wait_briefly_for


def stream_to_mlflow(context: RunContext) -> AbstractContextManager[None]:
    """Opens the night's run in MLflow, and keeps it up to date until the block ends."""
    from clintopics.tasks.tracking.live import streamed

    return streamed(context)


def track_failure(settings: Settings) -> None:
    """Tells MLflow of the attempts that have failed, if it can. If not, the next night does."""
    file = sqlite_file(settings.tracking)
    if file and not file.exists():  # a mistake in a first command makes no store
        return
    from clintopics.tasks.tracking.failures import record_failures
    from clintopics.tasks.tracking.store import connect

    def tell() -> None:
        with suppress(Exception):  # it must not hide why the night has failed
            record_failures(connect(settings), settings)

    wait_briefly_for(tell)


def track(context: RunContext) -> None:
    """Empties the workspace's outbox. If that fails, the run stays published all the same."""
    from clintopics.tasks.tracking.runs import synchronise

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
