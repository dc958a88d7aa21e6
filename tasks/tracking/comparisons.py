"""Records a comparison in MLflow: a parent, and a child for each cell."""

from pathlib import Path

from clintopics.tasks.compare.cells import Outcome
from clintopics.tasks.compare.grid import Cell
from clintopics.tasks.config.loading import flatten
from clintopics.tasks.config.privacy import recordable
from clintopics.tasks.tracking.store import experiment

_TAG = "clintopics.comparison"


def track_comparison(summary: Path, cells: list[Cell], outcomes: list[Outcome]) -> None:
    """It replaces an earlier record of the same comparison, which may be half done."""
    settings = cells[0].settings
    tags = {_TAG: summary.name} | ({"data": "synthetic"} if settings.input.synthetic else {})
    period = min(one.started for one in outcomes), max(one.finished for one in outcomes)
    with experiment(settings) as store:
        for earlier in store.tagged(_TAG, summary.name):
            store.client.delete_run(earlier.info.run_id)
        parent = store.record(f"compare {summary.name}", period, tags, {"cells": len(cells)}, {})
        store.client.log_artifacts(parent, str(summary))
        for cell, outcome in zip(cells, outcomes, strict=True):
            own = {"mlflow.parentRunId": parent, "corpus_fingerprint": outcome.corpus_fingerprint}
            values = flatten(recordable(cell.settings.model_dump(mode="json")))
            model, took = {"model": cell.model}, (outcome.started, outcome.finished)
            child = store.record_model(
                cell.name, took, tags | own | model, values | model, outcome.facts
            )
            store.client.log_text(child, outcome.topics, "topics.txt")
