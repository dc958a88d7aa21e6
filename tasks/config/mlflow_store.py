"""Works out where MLflow's store is, without importing MLflow."""

import os
from pathlib import Path

from clintopics.schemas.settings import TrackingSettings

_SQLITE = "sqlite:///"


def tracking_uri(settings: TrackingSettings) -> str:
    """Returns the store's address.

    A local one is made absolute, since servers and workers have working directories of their own.
    """
    file = sqlite_file(settings)
    if file:
        return f"{_SQLITE}{file}"
    given = os.environ["MLFLOW_TRACKING_URI"]
    if ":" in given or given == "databricks":
        return given
    return str(Path(given).absolute())


def sqlite_file(settings: TrackingSettings) -> Path | None:
    """Returns the store's file, or None if the store is not SQLite."""
    given = os.environ.get("MLFLOW_TRACKING_URI")
    if not given:
        return settings.folder / "mlflow.db"
    if given.startswith(_SQLITE):
        return Path(given.removeprefix(_SQLITE)).absolute()
    return None
