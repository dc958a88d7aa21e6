"""Tells how training is going: to the terminal or log, and to a file in the run's folder.

The flow's process reads that file, and passes it on to MLflow and Prefect. So a worker needs no
route to either, and training never waits for them.
"""

import math
from datetime import UTC, datetime
from time import monotonic

from clintopics.models.interface import Curves
from clintopics.schemas.manifest import TrainingStatus
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import ShowProgress
from clintopics.tasks.execution.workers import stop_if_abandoned

_SECONDS_BETWEEN_WRITES = 1


class Reporter:
    """Gives a model's `Runtime` its two callbacks."""

    def __init__(
        self, context: RunContext, model: str, show: ShowProgress, *, writes: bool
    ) -> None:
        """Of several processes that train one model, only one `writes` the file."""
        self._context = context
        self._model = model
        self._show = show
        self._writes = writes
        self._status = TrainingStatus(started=datetime.now(UTC))
        self._last_write = -math.inf
        self._write()

    def progress(self, share: float, remark: str) -> None:
        """Takes the share of the training that is done."""
        stop_if_abandoned(self._context)
        self._show(share, remark)
        self._status.share = share
        self._status.remark = remark
        if monotonic() - self._last_write >= _SECONDS_BETWEEN_WRITES:
            self._write()

    def show_curves(self, curves: Curves) -> None:
        """Takes all curves so far."""
        self._status.curves = curves
        self._write()

    def _write(self) -> None:
        if self._writes:
            self._context.run.write_training_status(self._model, self._status)
        self._last_write = monotonic()
