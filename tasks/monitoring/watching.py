"""Watches an attempt from start to end: limits its time, records it, and tells of it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from clintopics.schemas.attempt import Attempt
from clintopics.schemas.errors import ClintopicsError, SettingsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.loading import load_settings, read_file
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.time_limit import time_limit
from clintopics.tasks.monitoring.attempts import ended_nights, marked_as_running, save_attempt
from clintopics.tasks.monitoring.notifications import (
    notify_of,
    notify_of_missed_attempt,
    warn_of_invalid_addresses,
)
from clintopics.tasks.tracking.stage import track_failure
from clintopics.tasks.workspace.workspace import Workspace, new_id

_NEEDED_TO_TELL = ("workspace", "notify.urls")


class _Watch(NamedTuple):
    attempt: Attempt
    on_exit: ExitStack


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@contextmanager
def watched(
    settings: Settings, *, trial: bool, purge: bool = False, tell_mlflow: bool = True
) -> Iterator[Attempt]:
    """Yields the record of an attempt, and completes it however the block ends.

    `clintopics run` begins to watch before it starts Prefect, and the flow again, for a deployment
    has nothing around it. Inside a watch, this yields the same attempt. A `purge` is owed from
    this moment on, however early the attempt fails.
    """
    workspace = Workspace(settings.workspace)
    enclosing = _watch.get()
    if enclosing:
        _mark_as_running(workspace, enclosing)
        yield enclosing.attempt
        return

    warn_of_invalid_addresses(settings)
    notify_of_missed_attempt(settings)
    attempt = Attempt(attempt_id=new_id(), started=datetime.now(UTC), trial=trial)
    attempt.stale_hours = settings.nightly.stale_hours
    hours = settings.nightly.timeout_hours
    too_long = (
        f"The run was stopped after {hours:g} hours. Its last lines, in the terminal or in "
        "Prefect, show what it was doing. Mend that, or raise nightly.timeout_hours."
    )
    with ExitStack() as on_exit:
        watch = _Watch(attempt, on_exit)
        on_exit.callback(_watch.reset, _watch.set(watch))
        try:
            if workspace.is_writable():  # a mistake in a first command makes no workspace
                _mark_as_running(workspace, watch)
            if purge:
                workspace.ask_for_purge()
            with time_limit(hours * 3600, too_long):
                yield attempt
        except BaseException as error:
            _record_error(attempt, error)
            raise
        finally:
            _finish(settings, attempt)
            has_failed = attempt.status in ("failed", "killed") and not trial
            if tell_mlflow and has_failed and workspace.is_writable():
                track_failure(settings)


def record_start(attempt: Attempt, context: RunContext) -> None:
    """Notes in the attempt which run it is building, at once, since it may be killed."""
    watch = _watch.get()
    assert watch is not None
    _mark_as_running(context.workspace, watch)  # the workspace may only just have been made
    attempt.staged_run_id = context.run.run_id
    save_attempt(context.workspace, attempt)


def record_outcome(attempt: Attempt, context: RunContext) -> None:
    """Notes in the attempt which run it ended with."""
    manifest = context.run.manifest()
    attempt.status = context.status
    attempt.run_id = manifest.run_id
    attempt.held_back = manifest.status == "held_back"
    attempt.reason = " ".join(manifest.objections) or None
    if context.status == "promoted":
        attempt.new_signals = manifest.counts["new_signals"]


def load_settings_for_attempt(
    config: Path | None,
    overrides: Mapping[str, Any],
    *,
    overrides_folder: Path | None = None,
    trial: bool,
) -> Settings:
    """Does as `load_settings`, but a mistake in the settings is recorded as a failed attempt.

    With a settings file there is a project, so its workspace is made at once, to hold the record.
    """
    try:
        settings = load_settings(config, overrides, overrides_folder=overrides_folder)
    except SettingsError:
        # It is not known which experiment is meant, so the next night tells MLflow.
        partial = _enough_to_tell(config, overrides, overrides_folder)
        with watched(partial, trial=trial, tell_mlflow=False):
            raise
    if config:
        with suppress(OSError, SettingsError):  # the attempt itself will say what is wrong
            Workspace(settings.workspace).private_folder("attempts")
    return settings


def _enough_to_tell(
    config: Path | None, overrides: Mapping[str, Any], overrides_folder: Path | None
) -> Settings:
    """Returns settings that say whom to tell of a failure, as far as those can be read."""
    folder = config.absolute().parent if config else Path.cwd()
    values: dict[str, Any] = {"workspace": "workspace"}
    with suppress(SettingsError):
        values |= read_file(config)
    if "workspace" in overrides:
        folder = overrides_folder or Path.cwd()
    values |= overrides
    needed = {key: values[key] for key in _NEEDED_TO_TELL if key in values}
    with suppress(SettingsError):
        return load_settings(None, needed, overrides_folder=folder)
    return load_settings(None, {"workspace": needed["workspace"]}, overrides_folder=folder)


def _mark_as_running(workspace: Workspace, watch: _Watch) -> None:
    if not any(workspace.path.glob(f"attempts/{watch.attempt.attempt_id}.lock")):
        with suppress(OSError, SettingsError):  # the attempt itself will say what is wrong
            watch.on_exit.enter_context(marked_as_running(workspace, watch.attempt))


def _record_error(attempt: Attempt, error: BaseException) -> None:
    if isinstance(error, ClintopicsError):
        attempt.status = "failed"
        attempt.reason = str(error)
    elif isinstance(error, Exception):  # its message may quote a note
        attempt.status = "failed"
        attempt.reason = f"It ended with {type(error).__name__}."
    else:
        attempt.status = "killed"
        attempt.reason = "It was interrupted. The next run resumes any training that it had begun."


def _finish(settings: Settings, attempt: Attempt) -> None:
    workspace = Workspace(settings.workspace)
    earlier = [one for one in ended_nights(workspace) if one.attempt_id != attempt.attempt_id]
    attempt.finished = datetime.now(UTC)
    attempt.notified = bool(settings.notify.urls)
    save_attempt(workspace, attempt)
    if attempt.trial:
        return
    notify_of(settings, attempt, previous=earlier[-1] if earlier else None)
