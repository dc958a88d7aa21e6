"""Reads the parameters that all flows share."""

from pathlib import Path
from typing import Any

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.prefect_tasks import log_progress


def settings_of(
    config: str | None, overrides: dict[str, Any] | None, *, new_notes: bool = False
) -> Settings:
    """Nothing depends on the worker's directory."""
    log_progress()
    file = None if config is None else absolute("config", config)
    return load_settings(
        file, overrides, overrides_folder=file and file.parent, new_notes=new_notes
    )


def absolute(parameter: str, path: str) -> Path:
    if not Path(path).is_absolute():
        raise SettingsError(f"The parameter {parameter} must be an absolute path, not {path!r}.")
    return Path(path)
