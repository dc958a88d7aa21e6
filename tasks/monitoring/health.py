"""Judges whether a workspace is healthy. It only reads. docs/operating.md explains each problem."""

import shutil
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from clintopics.schemas.attempt import Attempt
from clintopics.schemas.errors import DamagedError
from clintopics.schemas.settings import Settings
from clintopics.tasks.monitoring.attempts import ended_nights, read_attempts
from clintopics.tasks.workspace.checksums import describe_damage
from clintopics.tasks.workspace.run_folder import RESTORE_OR_REPLACE
from clintopics.tasks.workspace.workspace import Workspace

_FEWEST_FREE_BYTES = 1_000_000


class Health(NamedTuple):
    """How a workspace is doing."""

    problems: list[str]  # each says what is wrong and what to do
    current_run_id: str | None
    last_attempt: Attempt | None  # the last at a whole run that has ended
    is_running: bool  # whether an attempt is under way

    @property
    def healthy(self) -> bool:
        """Whether there is no problem."""
        return not self.problems


def check_health(settings: Settings) -> Health:
    """Looks at the last attempt, the current run and the state."""
    workspace = Workspace(settings.workspace)
    last = last_night(workspace)
    is_running = any(attempt.status == "running" for attempt in read_attempts(workspace))
    current = workspace.current()
    problems = [
        *_check_last_night(workspace, last),
        *check_silence(_stale_hours(settings, last), last.last_seen if last else None),
        *_check_current_run(workspace),
        *_check_state(workspace, is_running=is_running),
    ]
    if workspace.path.is_dir() and shutil.disk_usage(workspace.path).free < _FEWEST_FREE_BYTES:
        problems.append(
            "The workspace's disk is full. Free some space, or lower nightly.keep_runs."
        )
    # The last attempt may have failed for one of the later problems.
    problems = [one for n, one in enumerate(problems) if not any(one in p for p in problems[:n])]
    return Health(problems, current.run_id if current else None, last, is_running)


def last_night(workspace: Workspace) -> Attempt | None:
    """Returns the last attempt at a whole run that has ended.

    The first release recorded no attempts, so without any the newest whole run stands for one.
    """
    nights = ended_nights(workspace)
    if nights:
        return nights[-1]
    for run in reversed(workspace.published()):
        manifest = run.manifest()
        if manifest.status != "partial":
            return Attempt(
                attempt_id=run.run_id,
                status=manifest.status,
                started=manifest.started,
                finished=manifest.finished,
                run_id=run.run_id,
                held_back=manifest.status == "held_back",
                reason=" ".join(manifest.objections) or None,
            )
    return None


def _stale_hours(settings: Settings, last: Attempt | None) -> float:
    """Returns the setting or, if it is not given here, the one that the last attempt had."""
    is_given = "stale_hours" in settings.nightly.model_fields_set
    if is_given or last is None or last.stale_hours is None:
        return settings.nightly.stale_hours
    return last.stale_hours


def check_silence(limit: float, since: datetime | None) -> Iterator[str]:
    """Yields a problem if more than `limit` hours have passed since then."""
    hours = (datetime.now(UTC) - since) / timedelta(hours=1) if since else 0
    if 0 < limit < hours:
        yield (
            f"No attempt has ended for {hours:,.1f} hours (nightly.stale_hours). Check that "
            "`clintopics serve` or your scheduler is running, and that no run hangs."
        )


def _check_last_night(workspace: Workspace, last: Attempt | None) -> Iterator[str]:
    if not workspace.path.exists():
        yield (
            f"{workspace.path} does not exist. Make a first run with `clintopics run`, or, if the "
            "project has moved, name its new place."
        )
    elif last is None:
        yield f"No attempt has ended in {workspace.path} yet. Make one with `clintopics run`."
    elif last.status == "failed":
        yield f"The last attempt failed. {last.reason}"
    elif last.status == "killed":
        yield f"The last attempt was killed. {last.reason} Start one with `clintopics run`."
    elif last.held_back and not _was_promoted(workspace, last.run_id):
        if last.status == "unchanged":
            yield f"The input is still that of {last.run_id}, which was held back. {last.reason}"
        else:
            yield f"The last run, {last.run_id}, was held back. {last.reason}"


def _was_promoted(workspace: Workspace, run_id: str | None) -> bool:
    runs = [run for run in workspace.published() if run.run_id == run_id]
    return any(run.manifest().status == "promoted" for run in runs)


def _check_current_run(workspace: Workspace) -> Iterator[str]:
    current = workspace.current()
    if current is None:
        was_current = any(run.manifest().status == "promoted" for run in workspace.published())
        if was_current or workspace.latest.is_symlink():
            yield (
                f"{workspace.latest} leads to no run. `clintopics run` points it at the newest "
                "whole one, or makes a new one."
            )
        return
    damaged = current.damaged_files()
    if damaged:
        yield f"{describe_damage(damaged)} {RESTORE_OR_REPLACE}"


def _check_state(workspace: Workspace, *, is_running: bool) -> Iterator[str]:
    try:
        state = workspace.state()
    except DamagedError as error:
        yield str(error)
        return
    if state.purge_asked or state.purging_mlflow:
        yield (
            "A purge was asked for and is not finished. Each run tries again, and one that is "
            "promoted finishes it."
        )
    behind = len(state.untracked) + len(state.removed)
    if behind and not is_running:  # a run tells MLflow last of all
        yield (
            f"MLflow is behind by {behind} run(s). Check that its store can be used; the next run "
            "then catches up."
        )
