"""The thin Prefect tasks. Only paths and settings pass between them, never text.

Each returns a new handle on the run's folder; Prefect draws its graph from who receives it.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from clintopics.schemas.manifest import Facts
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks import checks
from clintopics.tasks.clean import stage as cleaning
from clintopics.tasks.corpus.stage import build_corpus
from clintopics.tasks.evaluate import stage as evaluation
from clintopics.tasks.evaluate.coherence import open_reference
from clintopics.tasks.guard import guarded
from clintopics.tasks.ingest import stage as ingestion
from clintopics.tasks.phrases.stage import find_phrases
from clintopics.tasks.progress import log
from clintopics.tasks.publish import stage as publishing
from clintopics.tasks.publish.tracking import open_experiment
from clintopics.tasks.train import stage as training
from clintopics.tasks.train.support import check_support
from clintopics.tasks.workers import check_cluster

# Prefect's cache would hash a path, not the file behind it.
_stage = task(cache_policy=NO_CACHE, persist_result=False)


def _timed(name: str, run: RunFolder, work: Callable[[], None]) -> RunFolder:
    started = time.monotonic()
    guarded(name, work)
    run.report(Facts(seconds={name: round(time.monotonic() - started, 2)}))
    return RunFolder(Path(run.path))  # Prefect tracks the fields of a result too


def check(settings: Settings, *, training: bool) -> None:
    if not log.level:  # Prefect gives an extra logger its handler, but no level
        log.setLevel(logging.INFO)
    guarded("check", partial(checks.check_quickly, settings))
    check_cluster(settings)
    if training:
        open_experiment(settings)
        if settings.evaluate.reference:
            open_reference(settings.evaluate.reference)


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


@_stage
def train(run: RunFolder, settings: Settings, model: ModelName) -> RunFolder:
    guarded("train", partial(check_support, run, settings))
    return _timed(f"train {model}", run, partial(training.train, run, settings, model))


@_stage
def evaluate(run: RunFolder, settings: Settings, model: ModelName) -> RunFolder:
    return _timed(f"evaluate {model}", run, partial(evaluation.evaluate, run, settings, model))


@_stage
def publish(finished: list[RunFolder], settings: Settings, *, partial: bool = False) -> RunFolder:
    return guarded("publish", lambda: publishing.publish(finished[0], settings, partial=partial))
