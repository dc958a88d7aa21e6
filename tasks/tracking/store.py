"""Opens the MLflow store and its experiment."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from clintopics.schemas.errors import ClintopicsError, SettingsError, StageError, TransientError
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.mlflow_store import sqlite_file, tracking_uri
from clintopics.tasks.execution.redaction import save_traceback, without_passwords
from clintopics.tasks.tracking.local_store import follow_move, set_aside_if_damaged
from clintopics.tasks.tracking.record import Record, milliseconds
from clintopics.tasks.workspace.files import exclusive_lock
from clintopics.tasks.workspace.mlflow_copies import ARTIFACTS_FOLDER

_LOCK_SECONDS = 300
_OPENING = threading.Lock()  # two threads must not both make the experiment
_SIGNS_OF_A_TRANSIENT_FAULT = ("onnection", "timed out", "timeout", "is locked", "too many 5")
_SIGNS_OF_A_REFUSED_LOGIN = ("error code 401", "error code 403", "PERMISSION_DENIED")
# MLflow's own messages of these faults give the remedy.
_SIGNS_OF_A_STORE_TO_MIGRATE = ("out-of-date database schema", "filesystem tracking backend")
_MLFLOW_DEFAULTS = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # its own seven take minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "60",
}
_SOURCE_TAGS = {"mlflow.source.name": "clintopics", "mlflow.source.type": "JOB"}


@dataclass(frozen=True)
class Experiment:
    """One MLflow experiment."""

    client: MlflowClient
    id: str

    def start(self, name: str, started: datetime, tags: dict[str, str]) -> Record:
        """Opens a new run."""
        run = self.client.create_run(self.id, milliseconds(started), tags | _SOURCE_TAGS, name)
        return Record(self.client, run)

    def tagged(self, tag: str, value: str, *, with_deleted: bool = False) -> list[Record]:
        """Returns the runs whose tag has that value."""
        view = ViewType.ALL if with_deleted else ViewType.ACTIVE_ONLY
        return self._search(f"tags.`{tag}` = '{value}'", view)

    def running(self) -> list[Record]:
        """Returns the runs that have not ended."""
        return self._search("attributes.status = 'RUNNING'", ViewType.ACTIVE_ONLY)

    def _search(self, condition: str, view: int) -> list[Record]:
        runs = self.client.search_runs([self.id], condition, view, max_results=10_000)
        return [Record(self.client, run) for run in runs]


def connect(settings: Settings, other_store: Path | None = None) -> Experiment:
    """Returns the settings' experiment, and makes it and the store if need be.

    `other_store` is a SQLite file to open in place of the settings' store. Errors may hold a
    password, so use `open_experiment` wherever they are shown.
    """
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # it would print a password too
    for variable, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(variable, value)
    file = other_store or sqlite_file(settings.tracking)
    name = settings.tracking.experiment
    with _OPENING:
        if file is None:
            return _open(tracking_uri(settings.tracking), name, artifacts=None)
        return _open_file(file, name)


@contextmanager
def open_experiment(settings: Settings, other_store: Path | None = None) -> Iterator[Experiment]:
    """Does as `connect`, and turns any error inside into one that is safe to show."""
    try:
        yield connect(settings, other_store)
    except ClintopicsError:
        raise
    except Exception as error:
        place = other_store or sqlite_file(settings.tracking) or "MLFLOW_TRACKING_URI"
        kind = TransientError if _shows(error, _SIGNS_OF_A_TRANSIENT_FAULT) else StageError
        raise kind(
            f"Cannot use the MLflow store at {place} ({type(error).__name__}). {_remedy(error)}"
            f"{save_traceback(error, settings.workspace)}"
        ) from None


def check_store(settings: Settings) -> None:
    """Raises a ClintopicsError if the store cannot be used."""
    with open_experiment(settings):
        pass


def _remedy(error: Exception) -> str:
    if isinstance(error, MlflowException) and _shows(error, _SIGNS_OF_A_STORE_TO_MIGRATE):
        return f"MLflow says: {without_passwords(error.message)}"
    if _shows(error, _SIGNS_OF_A_REFUSED_LOGIN):
        return (
            "It refused the login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD to "
            "an account that may manage the experiment."
        )
    return (
        "Check that it is reachable and writable; tracking.folder or MLFLOW_TRACKING_URI chooses "
        "another."
    )


def _shows(error: Exception, signs: tuple[str, ...]) -> bool:
    return any(sign in str(error) for sign in signs)


def _open_file(file: Path, name: str) -> Experiment:
    file.parent.mkdir(parents=True, exist_ok=True)
    refusal = f"Another process has held {file}.lock for minutes. Stop it, and try again."
    # Two processes that both create the file collide.
    with exclusive_lock(Path(f"{file}.lock"), refusal, wait_seconds=_LOCK_SECONDS):
        is_ours = not os.environ.get("MLFLOW_TRACKING_URI")  # or the user has named it
        if is_ours:
            set_aside_if_damaged(file)
        follow_move(file, may_be_copy=is_ours)
        return _open(f"sqlite:///{file}", name, file.with_name(ARTIFACTS_FOLDER).as_uri())


def _open(uri: str, name: str, artifacts: str | None) -> Experiment:
    client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    found = client.get_experiment_by_name(name)
    if found is None:
        # Without the tag, the UI opens on its pages for generative AI, which show no runs.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return Experiment(client, client.create_experiment(name, artifacts, tags))
    if found.lifecycle_stage != "active":
        raise SettingsError(
            f"The MLflow experiment {name!r} was deleted. Restore it with `mlflow experiments "
            f"restore -x {found.experiment_id}`, or set tracking.experiment."
        )
    return Experiment(client, found.experiment_id)
