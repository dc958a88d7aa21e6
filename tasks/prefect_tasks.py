"""The thin Prefect tasks. Only paths and settings pass between them, never text.

Each returns a new handle on the run's folder; Prefect draws its graph from who receives it.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from prefect import Task, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from clintopics.schemas.errors import ClintopicsError, StageError
from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks import checks, night, summaries
from clintopics.tasks import clean as cleaning
from clintopics.tasks.compare import cells as comparing
from clintopics.tasks.compare.grid import Cell
from clintopics.tasks.compare.summary import write_summary
from clintopics.tasks.corpus.stage import build_corpus
from clintopics.tasks.evaluate import stage as evaluation
from clintopics.tasks.evaluate.coherence import open_reference
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.execution.workers import check_cluster
from clintopics.tasks.gate.stage import judge
from clintopics.tasks.ingest import stage as ingestion
from clintopics.tasks.insights.stage import find_insights
from clintopics.tasks.phrases.stage import find_phrases
from clintopics.tasks.publish import stage as publishing
from clintopics.tasks.report.stage import write_report
from clintopics.tasks.scoring.batch import score_into
from clintopics.tasks.tracking.comparisons import track_comparison
from clintopics.tasks.tracking.runs import synchronise
from clintopics.tasks.tracking.store import check_store
from clintopics.tasks.train import stage as training
from clintopics.tasks.train.support import check_support
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder

# Prefect's cache would hash a path, not the file behind it.
_stage = task(cache_policy=NO_CACHE, persist_result=False)


def persistent(
    stage: Task[..., Any], settings: Settings, name: str | None = None
) -> Task[..., Any]:
    """The task, tried again after a passing fault and after no other."""
    waits = settings.nightly.retry_seconds
    return stage.with_options(
        name=name, retries=len(waits), retry_delay_seconds=waits or 0, retry_condition_fn=_passes
    )


def _passes(_: object, __: object, state: State) -> bool:
    error = state.data
    if passing := isinstance(error, ClintopicsError) and error.passing:
        log.warning("Warning: %s", error)
    return passing


def _timed(name: str, run: RunFolder, work: Callable[[], None]) -> RunFolder:
    started = time.monotonic()
    redact_errors(name, work)
    seconds = ManifestUpdate(seconds={name: round(time.monotonic() - started, 2)})
    redact_errors(name, partial(run.update_manifest, seconds))
    return RunFolder(Path(run.path))  # Prefect tracks the fields of a result too


def log_progress() -> None:
    """Prefect gives an extra logger its handler, but no level."""
    log.setLevel(log.level or logging.INFO)


def check(settings: Settings, *, training: bool) -> None:
    """A server that does not answer now gets another chance when it is needed."""
    steps = [checks.check_quickly, check_cluster, *([check_store] if training else [])]
    for step in steps:
        try:
            redact_errors("check", partial(step, settings))
        except ClintopicsError as error:
            if not error.passing:
                raise
            log.warning("Warning: %s", error)
    if training and settings.evaluate.reference:
        open_reference(settings.evaluate.reference)


def begin(run: RunFolder, settings: Settings, *, cold: bool, purge: bool) -> None:
    redact_errors("begin", partial(night.begin, run, settings, cold=cold, purge=purge))


def same_as_last(run: RunFolder, settings: Settings) -> RunFolder | None:
    return redact_errors("ingest", partial(night.same_as_last, run, settings))


@_stage
def ingest(run: RunFolder, settings: Settings) -> RunFolder:
    return _timed("ingest", run, partial(ingestion.ingest, run, settings))


@_stage
def clean(run: RunFolder, settings: Settings) -> RunFolder:
    return _timed("clean", run, partial(cleaning.clean, run, settings))


@_stage
def phrases(run: RunFolder, settings: Settings) -> RunFolder:
    return _timed("phrases", run, partial(find_phrases, run, settings))


@_stage
def corpus(run: RunFolder, settings: Settings) -> RunFolder:
    return _timed("corpus", run, partial(build_corpus, run, settings))


def support(run: RunFolder, settings: Settings) -> None:
    redact_errors("train", partial(check_support, run, settings))


@_stage
def train(run: RunFolder, settings: Settings, model: ModelName) -> RunFolder:
    return _timed(f"train {model}", run, partial(training.train, run, settings, model))


@_stage
def evaluate(run: RunFolder, settings: Settings, model: ModelName) -> RunFolder:
    return _timed(f"evaluate {model}", run, partial(evaluation.evaluate, run, settings, model))


@_stage
def insights(evaluated: list[RunFolder], settings: Settings) -> RunFolder:
    return _timed("insights", evaluated[0], partial(find_insights, evaluated[0], settings))


@_stage
def gate(run: RunFolder, settings: Settings) -> RunFolder:
    return _timed("gate", run, partial(judge, run, settings))


@_stage
def report(run: RunFolder, settings: Settings) -> RunFolder:
    return _timed("report", run, partial(write_report, run, settings))


@_stage
def publish(run: RunFolder, settings: Settings, *, partial: bool = False) -> RunFolder:
    published = redact_errors("publish", lambda: publishing.publish(run, settings, partial=partial))
    if not partial:
        text = redact_errors("publish", lambda: summaries.changes(published))
        create_markdown_artifact(text, "drift", "The gate's verdict, and what has changed")
    return published


@_stage
def track(run: RunFolder, settings: Settings) -> RunFolder:
    try:
        synchronise(settings)
    except StageError as error:
        whole = f"The run {run.run_id} is complete ({run.manifest().status})"
        raise type(error)(f"{whole}, and the next one will record it in MLflow. {error}") from None
    return run


@_stage
def score(settings: Settings, output: Path, audit: str | None) -> dict[str, int]:
    run = Workspace(settings.workspace).run()
    counts, _ = redact_errors("score", partial(score_into, run, settings, output, audit))
    return counts


@_stage
def compared_corpus(folder: Path, cells: list[Cell]) -> RunFolder:
    return redact_errors("corpus", partial(comparing.corpus_for, folder, cells))


@_stage
def compared_model(folder: Path, corpus: RunFolder, cell: Cell) -> comparing.Outcome | None:
    return redact_errors("compare", partial(comparing.try_cell, folder, corpus, cell))


@_stage
def comparison(folder: Path, cells: list[Cell], tried: list[comparing.Outcome | None]) -> Path:
    cells = [cell for cell, outcome in zip(cells, tried, strict=True) if outcome]
    if not (outcomes := list(filter(None, tried))):
        raise StageError("Every model of the grid diverged. Try lower learning rates.")
    summary = redact_errors("compare", partial(write_summary, folder, cells, outcomes))
    track_comparison(summary, cells, outcomes)
    return summary
