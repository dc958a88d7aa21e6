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


def delete_unchanged(experiment: Experiment, settings: Settings) -> None:
    """Deletes the runs that were opened for nights which then found nothing to do.

    They are the workspace's runs that are still open when the published and the failed ones have
    been ended. The caller holds the write lock, so none of them is being built.
    """
    workspace = Workspace(settings.workspace)
    own = {attempt.staged_run_id for attempt in read_attempts(workspace)} - {None}
    for record in experiment.running():
        if record.tags.get(RUN_TAG) in own:
            record.delete()
