"""Opens the MLflow store, and writes runs to it."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, ViewType

from clintopics.schemas.errors import ClintopicsError, SettingsError, StageError, TransientError
from clintopics.schemas.manifest import ModelSummary
from clintopics.schemas.settings import Settings
from clintopics.tasks.config.mlflow_store import sqlite_file, tracking_uri
from clintopics.tasks.execution.redaction import save_traceback
from clintopics.tasks.tracking.local_store import follow_move, set_aside_if_damaged
from clintopics.tasks.workspace.files import exclusive_lock
from clintopics.tasks.workspace.mlflow_copies import ARTIFACTS_FOLDER

_LONGEST_VALUE = 5000
_LONGEST_NAME = 200
_LOCK_SECONDS = 300
_SIGNS_OF_A_TRANSIENT_FAULT = ("onnection", "timed out", "timeout", "is locked", "too many 5")


class Period(NamedTuple):
    """When something ran."""

    started: datetime
    finished: datetime


@dataclass(frozen=True)
class Experiment:
    """One MLflow experiment. Runs are named by id, since MLflow's active run is per thread."""

    client: MlflowClient
    id: str

    def record(
        self,
        name: str,
        period: Period,
        tags: dict[str, str],
        parameters: dict[str, Any],
        metrics: dict[str, float],
    ) -> str:
        """Records a finished run, and returns MLflow's id of it."""
        started = _milliseconds(period.started)
        finished = _milliseconds(period.finished)
        tags = {key: _as_text(value) for key, value in tags.items()}
        run_id: str = self.client.create_run(self.id, started, tags, name).info.run_id
        self.client.log_batch(
            run_id,
            metrics=[Metric(_safe_name(key), value, finished, 0) for key, value in metrics.items()],
            params=[Param(key, _as_text(value)) for key, value in parameters.items()],
        )
        self.client.set_terminated(run_id, end_time=finished)
        return run_id

    def record_model(
        self,
        name: str,
        period: Period,
        tags: dict[str, str],
        parameters: dict[str, Any],
        *,
        parent: str,
        model: str,
        summary: ModelSummary,
        topics: str,
    ) -> None:
        """Records one model as a child of the run `parent`, with its curves and topics."""
        tags = tags | {
            "mlflow.parentRunId": parent,
            "model": model,
            "comparison_key": summary.comparison_keys["test_perplexity"],
            "valid_comparison_key": summary.comparison_keys["valid_perplexity"],
        }
        parameters = parameters | {"model": model, "topics": summary.topics, "start": summary.start}
        run_id = self.record(name, period, tags, parameters, summary.metrics)
        # Curves get names of their own, because MLflow shows a metric's last step and not its best.
        points = [
            Metric(f"curve/{curve}", value, _milliseconds(period.finished), step)
            for curve, steps in summary.curves.items()
            for step, value in steps
        ]
        self.client.log_batch(run_id, metrics=points)
        self.client.log_text(run_id, topics, "topics.txt")

    def runs_tagged(self, tag: str, value: str, *, with_deleted: bool = False) -> list[Any]:
        """Returns the runs whose tag has that value."""
        condition = f"tags.`{tag}` = '{value}'"
        view = ViewType.ALL if with_deleted else ViewType.ACTIVE_ONLY
        return list(self.client.search_runs([self.id], condition, view, max_results=10_000))


@contextmanager
def open_experiment(settings: Settings, other_store: Path | None = None) -> Iterator[Experiment]:
    """Yields the settings' experiment, and makes it and the store if need be.

    `other_store` is a SQLite file to open in place of the settings' store. Any error inside becomes
    one that repeats neither the store's address nor MLflow's message, because both may hold a
    password.
    """
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # its own seven take minutes
    file = other_store or sqlite_file(settings.tracking)
    name = settings.tracking.experiment
    try:
        if file is None:
            experiment = _open(tracking_uri(settings.tracking), name, artifacts=None)
        else:
            experiment = _open_file(file, name)
        yield experiment
    except ClintopicsError:
        raise
    except Exception as error:
        transient = any(sign in str(error) for sign in _SIGNS_OF_A_TRANSIENT_FAULT)
        kind = TransientError if transient else StageError
        raise kind(
            f"Cannot use the MLflow store at {file or 'MLFLOW_TRACKING_URI'} "
            f"({type(error).__name__}). Check that it is reachable and writable; "
            "tracking.folder or MLFLOW_TRACKING_URI chooses another."
            f"{save_traceback(error, settings.workspace)}"
        ) from None


def check_store(settings: Settings) -> None:
    """Raises a ClintopicsError if the store cannot be used."""
    with open_experiment(settings):
        pass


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


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text[:_LONGEST_VALUE]


def _safe_name(name: str) -> str:
    """Returns a metric's name without the signs that MLflow refuses, as a field's may hold."""
    safe = "".join(sign if sign.isalnum() or sign in "_-. " else "_" for sign in name)
    return safe[:_LONGEST_NAME].rstrip(". ")
