"""Opens the MLflow store, and writes runs to it."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from clintopics.schemas.errors import ClintopicsError, PassingError, SettingsError, StageError
from clintopics.schemas.manifest import ModelSummary
from clintopics.schemas.settings import Settings

_LONGEST_VALUE = 5000
_SIGNS_OF_A_PASSING_FAULT = ("onnection", "timed out", "timeout", "is locked", "too many 5")


@dataclass(frozen=True)
class Experiment:
    client: MlflowClient
    id: str

    def record(
        self,
        name: str,
        period: tuple[datetime, datetime],
        tags: dict[str, str],
        values: dict[str, Any],
        metrics: dict[str, float],
    ) -> str:
        """Returns MLflow's id of the run."""
        started, finished = (round(time.timestamp() * 1000) for time in period)
        tags = {key: _text(value) for key, value in tags.items()}
        run_id: str = self.client.create_run(self.id, started, tags, name).info.run_id
        params = [Param(key, _text(value)) for key, value in values.items()]
        logged = [Metric(_metric_name(key), value, finished, 0) for key, value in metrics.items()]
        self.client.log_batch(run_id, metrics=logged, params=params)
        self.client.set_terminated(run_id, end_time=finished)
        return run_id

    def record_model(
        self,
        name: str,
        period: tuple[datetime, datetime],
        tags: dict[str, str],
        values: dict[str, Any],
        facts: ModelSummary,
    ) -> str:
        """Curves have names of their own: MLflow shows a metric's last step, not its best."""
        keys = {
            "comparison_key": facts.comparison_keys["test_perplexity"],
            "valid_comparison_key": facts.comparison_keys["valid_perplexity"],
        }
        values = values | {"topics": facts.topics, "start": facts.start}
        run_id, time = self.record(name, period, tags | keys, values, facts.metrics), period[1]
        points = [
            Metric(f"curve/{curve}", value, round(time.timestamp() * 1000), step)
            for curve, points in facts.curves.items()
            for step, value in points
        ]
        self.client.log_batch(run_id, metrics=points)
        return run_id

    def tagged(self, tag: str, value: str) -> list[Any]:
        return list(
            self.client.search_runs([self.id], f"tags.`{tag}` = '{value}'", max_results=10_000)
        )


@contextmanager
def experiment(settings: Settings) -> Iterator[Experiment]:
    """The store and the experiment are made if need be."""
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # its own seven take minutes
    file, name = settings.tracking.database(), settings.tracking.experiment
    try:
        if file is None:
            yield _open(settings.tracking.uri(), name, None)
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file}.lock"):  # two processes that both create it collide
            opened = _open(settings.tracking.uri(), name, file.with_name("mlruns").as_uri())
        yield opened
    except ClintopicsError:
        raise
    except Exception as error:
        # Neither the address nor the error's own words are repeated: they may hold a password.
        passing = any(sign in str(error) for sign in _SIGNS_OF_A_PASSING_FAULT)
        raise (PassingError if passing else StageError)(
            f"Cannot use the MLflow store at {file or 'MLFLOW_TRACKING_URI'} "
            f"({type(error).__name__}). Check that it is reachable and writable; "
            "tracking.folder or MLFLOW_TRACKING_URI chooses another."
        ) from None


def check_store(settings: Settings) -> None:
    with experiment(settings):
        pass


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


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]


def _metric_name(name: str) -> str:
    """A metadata field may be called anything."""
    kept = "".join(sign if sign.isalnum() or sign in "_-. " else "_" for sign in name)
    return kept[:200].rstrip(". ")
