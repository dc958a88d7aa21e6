"""Works out where MLflow's store is, without importing MLflow."""

import os
from pathlib import Path

from clintopics.schemas.settings import Settings, TrackingSettings
from clintopics.tasks.config.privacy import without_login

SERVED_UI_FILE = "serve/mlflow-address"  # in the workspace, while `clintopics serve` runs a UI

_SQLITE = "sqlite:///"
_DEFAULT_UI = "http://127.0.0.1:5000"  # of `mlflow ui`


def tracking_uri(settings: TrackingSettings) -> str:
    """Returns the store's address.

    A local one is made absolute, since servers and workers have working directories of their own.
    """
    file = sqlite_file(settings)
    if file:
        return f"{_SQLITE}{file}"
    given = os.environ["MLFLOW_TRACKING_URI"]
    if ":" in given or given == "databricks":  # MLflow's one address without a scheme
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


def is_server(settings: TrackingSettings) -> bool:
    """Returns whether the store is an MLflow server, which has a UI of its own."""
    return tracking_uri(settings).startswith(("http:", "https:"))


def ui_address(settings: Settings) -> str:
    """Returns the address of the UI: the server's, that of `clintopics serve`, or the default."""
    if is_server(settings.tracking):
        return without_login(tracking_uri(settings.tracking)).rstrip("/")
    served = settings.workspace / SERVED_UI_FILE
    return served.read_text("utf-8") if served.exists() else _DEFAULT_UI
