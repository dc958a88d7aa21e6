"""Records a comparison in MLflow: a parent run, and a child for each trial."""

from pathlib import Path

from clintopics.tasks.compare.grid import Trial
from clintopics.tasks.compare.trials import TrialResult, with_results
from clintopics.tasks.config.options import flatten
from clintopics.tasks.config.privacy import recordable
from clintopics.tasks.tracking.store import Period, open_experiment

_COMPARISON_TAG = "clintopics.comparison"


def track_comparison(summary: Path, trials: list[Trial], results: list[TrialResult | None]) -> None:
    """Records the comparison. It replaces an earlier record of the same, which may be half done."""
    finished = with_results(trials, results)
    settings = trials[0].settings
    tags = {_COMPARISON_TAG: summary.name}
    if settings.input.synthetic:
        tags["data"] = "synthetic"
    period = Period(
        min(result.started for _, result in finished),
        max(result.finished for _, result in finished),
    )
    with open_experiment(settings) as experiment:
        for earlier in experiment.runs_tagged(_COMPARISON_TAG, summary.name):
            experiment.client.delete_run(earlier.info.run_id)
        parameters = {"cells": len(finished)}
        parent = experiment.record(f"compare {summary.name}", period, tags, parameters, metrics={})
        experiment.client.log_artifacts(parent, str(summary))
        for trial, result in finished:
            experiment.record_model(
                trial.name,
                Period(result.started, result.finished),
                tags | {"corpus_fingerprint": result.corpus_fingerprint},
                flatten(recordable(trial.settings)),
                parent=parent,
                model=trial.model,
                summary=result.facts,
                topics=result.topics,
            )
