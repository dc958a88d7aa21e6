"""One run in MLflow. Each method sends only what the run lacks, so any step can be repeated."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from clintopics.models.interface import Curves

_LONGEST_VALUE = 5000
_LONGEST_NAME = 200


class Record:
    """A run in MLflow. It is named by its id, since MLflow's active run is per thread.

    Attributes:
        id: MLflow's id of it.
        started: When it began.
        status: "RUNNING", "FINISHED", "FAILED" or "KILLED".
        is_deleted: Whether it is in MLflow's bin.
        artifact_uri: Where its files are.
        tags: Its tags.
    """

    def __init__(self, client: MlflowClient, run: Any) -> None:
        """`run` is what MLflow has answered."""
        self.id: str = run.info.run_id
        self.started = datetime.fromtimestamp(run.info.start_time / 1000, UTC)
        self.status: str = run.info.status
        self.is_deleted: bool = run.info.lifecycle_stage != "active"
        self.artifact_uri: str = run.info.artifact_uri
        self.tags: dict[str, str] = dict(run.data.tags)
        self._client = client
        self._parameters = set(run.data.params)
        self._metrics: dict[str, float] = dict(run.data.metrics)
        self._has_dataset = bool(run.inputs and run.inputs.dataset_inputs)
        self._steps: dict[str, set[int]] = {}  # of each curve, as far as they are known

    def log(
        self,
        *,
        tags: Mapping[str, str] = {},
        parameters: Mapping[str, Any] = {},
        metrics: Mapping[str, float] = {},
    ) -> None:
        """Logs the tags and metrics that are new or differ, and the parameters that are new."""
        tags = _differing({key: _as_text(value) for key, value in tags.items()}, self.tags)
        metrics = _differing({_safe_name(k): v for k, v in metrics.items()}, self._metrics)
        names = parameters.keys() - self._parameters
        if not (tags or metrics or names):
            return
        self._client.log_batch(
            self.id,
            metrics=[
                Metric(k, value, milliseconds(self.started), 0) for k, value in metrics.items()
            ],
            params=[Param(name, _as_text(parameters[name])) for name in sorted(names)],
            tags=[RunTag(key, value) for key, value in tags.items()],
        )
        self.tags |= tags
        self._metrics |= metrics
        self._parameters |= names

    def log_curves(self, curves: Curves, time: datetime) -> None:
        """Logs the points that are new, as measured at that time.

        Curves get names of their own, because MLflow shows a metric's last step and not its best.
        """
        points = [
            Metric(f"curve/{name}", value, milliseconds(time), step)
            for name, curve in curves.items()
            for step, value in curve
            if step not in self._logged_steps(f"curve/{name}")
        ]
        if points:
            self._client.log_batch(self.id, metrics=points)
        for point in points:
            self._steps[point.key].add(point.step)

    def log_sample(self, metrics: Mapping[str, float], step: int) -> None:
        """Logs one more measurement of each metric, such as the memory in use."""
        now = milliseconds(datetime.now(UTC))
        self._client.log_batch(self.id, [Metric(k, v, now, step) for k, v in metrics.items()])

    def log_dataset(self, dataset: Dataset) -> None:
        """Names what the run was trained on."""
        if not self._has_dataset:
            use = [InputTag("mlflow.data.context", "training")]
            self._client.log_inputs(self.id, [DatasetInput(dataset, use)])
            self._has_dataset = True

    def end(self, status: Literal["FINISHED", "FAILED", "KILLED"], time: datetime) -> None:
        """Ends the run at that time."""
        if status != self.status:
            self._client.set_terminated(self.id, status, milliseconds(max(time, self.started)))
            self.status = status

    def delete(self) -> None:
        """Moves the run to MLflow's bin."""
        self._client.delete_run(self.id)

    def _logged_steps(self, metric: str) -> set[int]:
        if metric not in self._steps:
            exists = metric in self._metrics
            history = self._client.get_metric_history(self.id, metric) if exists else []
            self._steps[metric] = {point.step for point in history}
        return self._steps[metric]


def milliseconds(time: datetime) -> int:
    """Returns a time as MLflow keeps it."""
    return round(time.timestamp() * 1000)


def _differing(values: dict[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if known.get(key) != value}


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text[:_LONGEST_VALUE]


def _safe_name(name: str) -> str:
    """Returns a metric's name without the signs that MLflow refuses, as a field's may hold."""
    return re.sub(r"[^\w.\- ]", "_", name)[:_LONGEST_NAME].rstrip(". ")
