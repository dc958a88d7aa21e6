"""Streams a night to MLflow while it runs: counts, stage times, curves and system metrics.

A thread does this, from what the stages write to the run's folder. So a slow or absent MLflow holds
up no stage, and what it misses is sent when it is back.
"""

from contextlib import AbstractContextManager
from time import monotonic

import psutil

from clintopics.tasks.config.privacy import recordable
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.background import repeated
from clintopics.tasks.execution.progress import log
from clintopics.tasks.tracking.failures import record_failures
from clintopics.tasks.tracking.night import HEARTBEAT, Night
from clintopics.tasks.tracking.store import connect
from clintopics.tasks.tracking.view import save_view

_SECONDS_BETWEEN_UPDATES = 3
_SECONDS_BETWEEN_SAMPLES = 10
_MEGABYTE = 1e6


def streamed(context: RunContext) -> AbstractContextManager[None]:
    """Opens the night's run in MLflow, and keeps it up to date until the block ends."""
    return repeated(_Stream(context).update, _SECONDS_BETWEEN_UPDATES)


class _Stream:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._night: Night | None = None
        self._has_warned = False
        self._samples = 0
        self._next_sample = monotonic()
        psutil.cpu_percent()  # each call measures the time since the one before

    def update(self) -> None:
        run = self._context.run
        try:
            night = self._night or self._open()
            draft = run.draft_manifest()
            night.update(run, recordable(self._context.settings), draft, run.training_statuses())
            if monotonic() >= self._next_sample:
                night.parent.log_sample(self._system_metrics(), self._samples)
                self._samples += 1
                self._next_sample = monotonic() + _SECONDS_BETWEEN_SAMPLES
        except FileNotFoundError:  # the run has just been published, and so has moved
            pass
        except Exception as error:  # its message may hold a password
            if self._night and not self._has_warned:  # the stage `check` tells of an earlier fault
                log.warning(
                    "Warning: MLflow could not be updated (%s). The run goes on, and MLflow gets "
                    "the rest later.",
                    type(error).__name__,
                )
                self._has_warned = True
            self._night = None  # so that it is asked anew what it has

    def _open(self) -> Night:
        settings = self._context.settings
        experiment = connect(settings)
        save_view(experiment, settings)
        record_failures(experiment, settings)
        run_id = self._context.run.run_id
        self._night = Night(experiment, run_id, synthetic=settings.input.synthetic)
        return self._night

    def _system_metrics(self) -> dict[str, float]:
        """Measures this machine and the workspace's disk, under MLflow's own names."""
        memory = psutil.virtual_memory()
        disk = psutil.disk_usage(str(self._context.workspace.path))
        return {
            HEARTBEAT: psutil.cpu_percent(),
            "system/system_memory_usage_megabytes": round(memory.used / _MEGABYTE),
            "system/system_memory_usage_percentage": memory.percent,
            "system/disk_available_megabytes": round(disk.free / _MEGABYTE),
            "system/disk_usage_percentage": disk.percent,
        }
