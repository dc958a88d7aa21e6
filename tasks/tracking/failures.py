"""Ends the MLflow runs of nights that published nothing, from the workspace's attempts."""

from itertools import takewhile

from clintopics.schemas.settings import Settings
from clintopics.tasks.monitoring.attempts import ended_nights, read_attempts
from clintopics.tasks.tracking.night import RUN_TAG, Night
from clintopics.tasks.tracking.store import Experiment
from clintopics.tasks.workspace.workspace import Workspace


def record_failures(experiment: Experiment, settings: Settings) -> None:
    """Records each attempt that has failed or was killed since the last one that ended well.

    That one had brought MLflow up to date, so the earlier ones are known there.
    """
    workspace = Workspace(settings.workspace)
    latest_first = reversed(ended_nights(workspace))
    for attempt in takewhile(lambda one: one.status in ("failed", "killed"), latest_first):
        run_id = attempt.staged_run_id or attempt.attempt_id
        if (workspace.runs / run_id).exists():  # it failed after publishing, so the outbox has it
            continue
        records = experiment.tagged(RUN_TAG, run_id, with_deleted=True)
        is_open = any(one.status == "RUNNING" and not one.is_deleted for one in records)
        if is_open or not records:
            Night(experiment, run_id, synthetic=settings.input.synthetic).fail(attempt)


def close_open_runs(experiment: Experiment, settings: Settings) -> None:
    """Ends the open runs of failed nights, and deletes those of nights that found nothing to do.

    The caller has ended the published ones, and holds the write lock, so none is being built.
    """
    attempts = {one.staged_run_id: one for one in read_attempts(Workspace(settings.workspace))}
    for record in experiment.running():
        run_id = record.tags.get(RUN_TAG)
        if not run_id or run_id not in attempts:  # it is another workspace's
            continue
        if attempts[run_id].status in ("failed", "killed"):
            Night(experiment, run_id, synthetic=settings.input.synthetic).fail(attempts[run_id])
        else:
            record.delete()
