"""Records a comparison in MLflow: a parent run, and a child for each trial."""

from pathlib import Path

from clintopics.tasks.compare.grid import Trial
from clintopics.tasks.compare.trials import TrialResult, with_results
from clintopics.tasks.config.options import flatten
from clintopics.tasks.config.privacy import recordable
from clintopics.tasks.tracking.night import finish_child
from clintopics.tasks.tracking.store import open_experiment

_COMPARISON_TAG = "clintopics.comparison"


def track_comparison(summary: Path, trials: list[Trial], results: list[TrialResult | None]) -> None:
    """Records the comparison. It replaces an earlier record of the same, which may be half done."""
    finished = with_results(trials, results)
    settings = trials[0].settings
    tags = {_COMPARISON_TAG: summary.name}
    if settings.input.synthetic:
        tags["data"] = "synthetic"
    with open_experiment(settings) as experiment:
        for earlier in experiment.tagged(_COMPARISON_TAG, summary.name):
            earlier.delete()
        started = min(result.started for _, result in finished)
        parent = experiment.start(f"compare {summary.name}", started, tags)
        parent.log(parameters={"cells": len(finished)})
        experiment.client.log_artifacts(parent.id, str(summary))
        for trial, result in finished:
            own_tags = {"mlflow.parentRunId": parent.id, "model": trial.model}
            child = experiment.start(trial.name, result.started, tags | own_tags)
            child.log(
                tags={"corpus_fingerprint": result.corpus_fingerprint},
                parameters=flatten(recordable(trial.settings)) | {"model": trial.model},
            )
            experiment.client.log_text(child.id, result.topics, "topics.txt")
            finish_child(child, result.facts, result.finished)
        parent.end("FINISHED", max(result.finished for _, result in finished))
