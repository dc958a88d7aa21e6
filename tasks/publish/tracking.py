"""Records a run in MLflow: a parent, and a child for each model. Only aggregates go there."""

import json
import logging
from datetime import datetime
from typing import Any

import polars as pl
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.loading import flatten
from clintopics.schemas.manifest import Manifest
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import Settings

_LONGEST_PARAMETER = 6000


def open_experiment(settings: Settings) -> tuple[MlflowClient, str]:
    """A client and the experiment's id; the store and the experiment are made if need be."""
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    file, name = settings.tracking.database(), settings.tracking.experiment
    try:
        if file is None:
            return _open(settings.tracking.uri(), name, None)
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file}.lock"):  # two processes that both create it collide
            return _open(settings.tracking.uri(), name, file.with_name("mlruns").as_uri())
    except SettingsError:
        raise
    except Exception as error:
        # Neither the address nor the error's own words are repeated: they may hold a password.
        place = file or "MLFLOW_TRACKING_URI"
        raise SettingsError(
            f"Cannot open the MLflow store at {place} ({type(error).__name__}). Check that it is "
            "reachable and writable; tracking.folder or MLFLOW_TRACKING_URI chooses another."
        ) from None


def track(run: RunFolder, settings: Settings) -> None:
    client, experiment = open_experiment(settings)
    manifest = run.manifest()
    tags = {"clintopics.run_id": run.run_id, "corpus_fingerprint": str(manifest.corpus_fingerprint)}
    tags |= {"data": "synthetic"} if manifest.synthetic else {}
    parameters = flatten(manifest.settings)
    started, finished = _milliseconds(manifest.started), _milliseconds(manifest.finished)

    def record(
        name: str, tags: dict[str, str], values: dict[str, Any], metrics: list[Metric]
    ) -> str:
        run_id: str = client.create_run(experiment, started, tags, name).info.run_id
        params = [Param(key, _parameter(value)) for key, value in values.items()]
        client.log_batch(run_id, metrics=metrics, params=params)
        client.set_terminated(run_id, end_time=finished)
        return run_id

    summary = {f"count.{name}": float(count) for name, count in manifest.counts.items()}
    for name, facts in manifest.models.items():
        summary |= {f"{name}.{metric}": value for metric, value in facts.metrics.items()}
    metrics = [Metric(name, value, finished, 0) for name, value in summary.items()]
    parent = record(run.run_id, tags | {"status": manifest.status}, parameters, metrics)
    client.log_dict(parent, manifest.model_dump(mode="json"), "manifest.json")

    for name, facts in manifest.models.items():
        own_tags = {
            "mlflow.parentRunId": parent,
            "model": name,
            "comparison_key": facts.comparison_keys["test_perplexity"],
            "valid_comparison_key": facts.comparison_keys["valid_perplexity"],
        }
        values = parameters | {"model": name, "topics": facts.topics}
        child = record(f"{name} {run.run_id}", tags | own_tags, values, _metrics(manifest, name))
        client.log_text(child, _topic_listing(run, name), "topics.txt")


def _open(uri: str, name: str, artifacts: str | None) -> tuple[MlflowClient, str]:
    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        # Without the tag, the UI opens on its pages for generative AI, which show no runs.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return client, client.create_experiment(name, artifacts, tags)
    if experiment.lifecycle_stage != "active":
        raise SettingsError(
            f"The MLflow experiment {name!r} was deleted. Restore it with `mlflow experiments "
            f"restore -x {experiment.experiment_id}`, or set tracking.experiment."
        )
    return client, experiment.experiment_id


def _metrics(manifest: Manifest, model: str) -> list[Metric]:
    """Curves have names of their own: MLflow shows a metric's last step, not its best."""
    facts, time = manifest.models[model], _milliseconds(manifest.finished)
    return [Metric(name, value, time, 0) for name, value in facts.metrics.items()] + [
        Metric(f"curve/{name}", value, time, step)
        for name, points in facts.curves.items()
        for step, value in points
    ]


def _topic_listing(run: RunFolder, model: str) -> str:
    terms = run.read("topic_terms", model).filter(pl.col("rank") <= 10)
    lines = []
    for topic in (
        run.read("topics", model).sort("prevalence", descending=True).iter_rows(named=True)
    ):
        lines.append(f"{topic['topic_id']}: {topic['label']} ({topic['prevalence']:.1%})")
        for kind in ("word", "phrase"):
            listed = terms.filter(topic_id=topic["topic_id"], kind=kind)["term"]
            lines.append(f"    {kind}s: {', '.join(listed)}")
    return "\n".join(lines) + "\n"


def _parameter(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_PARAMETER]


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)
