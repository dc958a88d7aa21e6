"""What MLflow holds of one night: a parent run, with a child for each model.

The same methods serve while the night runs and when it is recorded afterwards, so the last step
fills in whatever an outage has left out. Only aggregates go to MLflow.
"""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from mlflow.entities import Dataset

from clintopics.schemas.attempt import Attempt
from clintopics.schemas.manifest import Manifest, ManifestUpdate, ModelSummary, TrainingStatus
from clintopics.tasks.brief import as_markdown
from clintopics.tasks.config.options import flatten
from clintopics.tasks.config.privacy import without_note_files
from clintopics.tasks.summaries import describe_model, describe_run, escape, list_topics
from clintopics.tasks.tracking.record import Record
from clintopics.tasks.tracking.store import Experiment
from clintopics.tasks.workspace.run_folder import RunFolder, readable_name, time_of

RUN_TAG = "clintopics.run_id"
HEARTBEAT = "system/cpu_utilization_percentage"  # a metric that a running night logs all the time

_DESCRIPTION = "mlflow.note.content"
_LONGEST_DIGEST = 36


class Night:
    """The records of one run of clintopics.

    Attributes:
        parent: The run that holds the report, the counts and the model.
    """

    def __init__(self, experiment: Experiment, run_id: str, *, synthetic: bool) -> None:
        """Finds the records, and opens the parent if there is none."""
        self._experiment = experiment
        self._name = readable_name(run_id)
        self._tags = {RUN_TAG: run_id} | ({"data": "synthetic"} if synthetic else {})
        records = {one.tags.get("model", ""): one for one in experiment.tagged(RUN_TAG, run_id)}
        if "" not in records:
            tags = self._tags | {"status": "running"}
            records[""] = experiment.start(self._name, time_of(run_id), tags)
        self.parent = records.pop("")
        self._children = records

    def update(
        self,
        run: RunFolder,
        settings: dict[str, Any],
        manifest: ManifestUpdate,
        training: dict[str, TrainingStatus],
    ) -> None:
        """Logs what the stages have found so far.

        Args:
            run: The run's folder.
            settings: The settings, with the private ones masked.
            manifest: The manifest, or its draft.
            training: The status of each model that is being trained, or has been.
        """
        parameters = flatten(settings)
        self.parent.log(parameters=parameters, metrics=_night_metrics(manifest))
        if not manifest.corpus_fingerprint:
            return
        tags = {"corpus_fingerprint": manifest.corpus_fingerprint}
        dataset = corpus_dataset(run, manifest)
        self.parent.log(tags=tags)
        self.parent.log_dataset(dataset)

        for model in training | manifest.models:
            status = training.get(model)
            child = self._child(model, status.started if status else _start(run, manifest, model))
            child.log(tags=tags, parameters=parameters | {"model": model})
            child.log_dataset(dataset)
            seconds = _model_seconds(manifest, model)
            if "seconds.evaluate" in seconds:
                child.log(metrics=seconds)
                ended = child.started + timedelta(seconds=sum(seconds.values()))
                finish_child(child, manifest.models[model], ended)
            elif status:
                child.log_curves(status.curves, datetime.now(UTC))

    def finish(self, run: RunFolder) -> None:
        """Completes the records of a published run."""
        manifest = run.manifest()
        self.update(run, manifest.settings, manifest, training={})
        client = self._experiment.client
        for model, child in self._children.items():
            child.log(tags={_DESCRIPTION: describe_model(run, model)})
            client.log_text(child.id, list_topics(run, model), "topics.txt")
        client.log_dict(self.parent.id, manifest.model_dump(mode="json"), "manifest.json")
        client.log_text(self.parent.id, as_markdown(run), "brief.md")
        client.log_artifact(self.parent.id, str(run.report_file))
        self.parent.log(tags=_verdict_tags(run, manifest), metrics=model_metrics(manifest))
        self.parent.end("FINISHED", manifest.finished)

    def fail(self, attempt: Attempt) -> None:
        """Ends the records that are still running, as the attempt has ended, and says why."""
        reason = without_note_files(attempt.reason or "")
        tags = {"reason": reason, _DESCRIPTION: f"**{attempt.status.title()}.** {escape(reason)}"}
        ended = attempt.finished or self._last_sign_of_life()
        self.parent.log(tags={"status": attempt.status})
        for record in [*self._children.values(), self.parent]:
            if record.status == "RUNNING":
                record.log(tags=tags)
                record.end("KILLED" if attempt.status == "killed" else "FAILED", ended)

    def _child(self, model: str, started: datetime) -> Record:
        if model not in self._children:
            tags = self._tags | {"mlflow.parentRunId": self.parent.id, "model": model}
            self._children[model] = self._experiment.start(f"{model} {self._name}", started, tags)
        return self._children[model]

    def _last_sign_of_life(self) -> datetime:
        """Returns the time of the last heartbeat, since a process that is killed notes no end."""
        metrics = self._experiment.client.get_metric_history(self.parent.id, HEARTBEAT)
        times = [datetime.fromtimestamp(metric.timestamp / 1000, UTC) for metric in metrics]
        return max([self.parent.started, *times])


def finish_child(child: Record, summary: ModelSummary, ended: datetime) -> None:
    """Logs a model's scores and curves, and ends its run."""
    child.log_curves(summary.curves, ended)
    child.log(
        tags={
            "comparison_key": summary.comparison_keys["test_perplexity"],
            "valid_comparison_key": summary.comparison_keys["valid_perplexity"],
        },
        parameters={"topics": summary.topics, "start": summary.start},
        metrics=summary.metrics,
    )
    child.end("FINISHED", ended)


def corpus_dataset(run: RunFolder, manifest: ManifestUpdate) -> Dataset:
    """Returns the corpus as MLflow's dataset: its digest, its place and its counts, and no row."""
    published = run.path.parents[1] / "runs" / run.run_id  # where a staged run is going
    return Dataset(
        name="corpus",
        digest=str(manifest.corpus_fingerprint)[:_LONGEST_DIGEST],
        source_type="local",
        source=json.dumps({"uri": str(published / "corpus")}),
        profile=json.dumps({"num_rows": manifest.counts["notes"]} | manifest.counts),
    )


def model_metrics(manifest: Manifest) -> dict[str, float]:
    """Returns the scores of all models, under names such as "tpm.npmi"."""
    return {
        f"{model}.{name}": value
        for model, summary in manifest.models.items()
        for name, value in summary.metrics.items()
    }


def _night_metrics(manifest: ManifestUpdate) -> dict[str, float]:
    metrics = {f"count.{name}": float(count) for name, count in manifest.counts.items()}
    metrics |= {f"drift.{name}": value for name, value in manifest.drift.items()}
    metrics |= {f"seconds.{stage}": seconds for stage, seconds in manifest.seconds.items()}
    return metrics


def _model_seconds(manifest: ManifestUpdate, model: str) -> dict[str, float]:
    """Returns the times of the model's stages that have ended."""
    return {
        f"seconds.{stage.removesuffix(f' {model}')}": seconds
        for stage, seconds in manifest.seconds.items()
        if stage.endswith(f" {model}")
    }


def _start(run: RunFolder, manifest: ManifestUpdate, model: str) -> datetime:
    """Works out when a model's training began, from the times of the stages before it."""
    before = 0.0
    for stage, seconds in manifest.seconds.items():
        if stage == f"train {model}":
            break
        before += seconds
    return run.started + timedelta(seconds=before)


def _verdict_tags(run: RunFolder, manifest: Manifest) -> dict[str, str]:
    tags: dict[str, str] = {"status": manifest.status, _DESCRIPTION: describe_run(run)}
    if manifest.objections:
        tags["held_back_because"] = " ".join(manifest.objections)
    for model, summary in manifest.models.items():
        tags[f"{model}.comparison_key"] = summary.comparison_keys["test_perplexity"]
    return tags
