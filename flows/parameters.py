"""What all flows share: their parameters, and the names of their runs."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.loading import (
    PRIVATE_SETTINGS_VARIABLE,
    load_settings,
    read_file,
    without_input,
)
from clintopics.tasks.config.options import flatten
from clintopics.tasks.monitoring.watching import load_settings_for_attempt
from clintopics.tasks.prefect_tasks import send_log_to_prefect


def named(work: str) -> Callable[[], str]:
    """Returns a flow's `flow_run_name`, which gives names such as "score 2025-01-31 09:30"."""
    return lambda: f"{work} {datetime.now(UTC):%Y-%m-%d %H:%M}"


def load_flow_settings(
    config: str | None, overrides: dict[str, Any] | None, *, new_notes: bool = False
) -> Settings:
    """Loads the settings file and applies the overrides.

    `config` must be absolute, because a Prefect worker runs in a directory of its own. Relative
    paths in the overrides resolve against its folder. `new_notes` is as in `load_settings`.
    """
    file, given = _file_and_overrides(config, overrides, new_notes=new_notes)
    folder = file.parent if file else None
    return load_settings(file, given, overrides_folder=folder, new_notes=new_notes)


def load_night_settings(
    config: str | None, overrides: dict[str, Any] | None, *, trial: bool
) -> Settings:
    """Does as `load_flow_settings`, and records a mistake in them as a failed attempt."""
    file, given = _file_and_overrides(config, overrides, new_notes=False)
    folder = file.parent if file else None
    return load_settings_for_attempt(file, given, overrides_folder=folder, trial=trial)


def _file_and_overrides(
    config: str | None, overrides: dict[str, Any] | None, *, new_notes: bool
) -> tuple[Path | None, dict[str, Any]]:
    send_log_to_prefect()
    file = None if config is None else absolute_path("config", config)

    # Prefect stores the overrides, so `clintopics serve` hands the private ones over in a file.
    private_file = os.environ.get(PRIVATE_SETTINGS_VARIABLE)
    private = read_file(Path(private_file)) if private_file else {}
    if new_notes:
        private = without_input(private)
    return file, private | flatten(overrides or {})


def absolute_path(parameter: str, path: str) -> Path:
    """Returns the parameter's value as a path. Raises SettingsError if it is relative."""
    if not Path(path).is_absolute():
        raise SettingsError(f"The parameter {parameter} must be an absolute path, not {path!r}.")
    return Path(path)
