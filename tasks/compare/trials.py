"""Builds each corpus of a comparison once, and trains and scores each trial once.

In the workspace's folder `comparisons`, `cells` keeps each finished trial's result, so that a
comparison can be resumed or widened. `work` holds text, and is removed when a comparison ends.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from clintopics.schemas.errors import DamagedError, DivergedError
from clintopics.schemas.manifest import ManifestUpdate, ModelSummary
from clintopics.schemas.roles import Affects
from clintopics.schemas.settings import Settings
from clintopics.tasks import stages
from clintopics.tasks.compare.grid import Trial
from clintopics.tasks.config.options import json_affecting
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log
from clintopics.tasks.input_check.stage import check_trial
from clintopics.tasks.summaries import list_topics
from clintopics.tasks.unchanged import reference_digest, text_fingerprint
from clintopics.tasks.workspace.digests import digest
from clintopics.tasks.workspace.files import atomic_write, exclusive_lock, read_versioned
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace, new_id

_FORMAT_VERSION = 1
# What training and evaluating read of a corpus.
_SHARED = ("mentions", "notes", "corpus", "vocabulary", "phrases", "ledger", "models/metadata.json")


class TrialResult(BaseModel):
    """A finished trial, as it is stored."""

    format_version: int = _FORMAT_VERSION
    key: str  # a digest of its corpus and settings
    started: datetime
    finished: datetime
    corpus_fingerprint: str
    facts: ModelSummary  # stored results have it under this name
    topics: str  # as text


@contextmanager
def comparison_folder(settings: Settings) -> Iterator[Path]:
    """Locks and yields the folder of the comparisons. After an error, its `work` stays."""
    folder = Workspace(settings.workspace).private_folder("comparisons")
    with exclusive_lock(folder / ".lock", f"Another comparison is using {folder}. Wait for it."):
        yield folder
        shutil.rmtree(folder / "work", ignore_errors=True)


def build_shared_corpus(folder: Path, trials: list[Trial]) -> RunFolder:
    """Builds the corpus of trials that share one. If all are finished, it only reads the notes."""
    for left_by_an_earlier_try in list(folder.glob("work/reading*")):
        shutil.rmtree(left_by_an_earlier_try)
    # Workers keep a run's lexicons and vocabulary by its path, so no path is used twice.
    fresh = RunFolder(folder / "work" / f"reading-{new_id()}")
    fresh.path.mkdir(parents=True)
    context = stages.INGEST(RunContext(trials[0].settings, fresh))
    check_trial(context)

    corpus = RunFolder(fresh.path.with_name(text_fingerprint(context)))
    unfinished = [one for one in trials if not _stored_result(_result_file(folder, corpus, one))]
    left_whole_by_an_earlier_try = corpus.encoding_file.exists()
    if not left_whole_by_an_earlier_try:
        if unfinished:
            stages.Runner().run_in_order(stages.TEXT_STAGES, context)
        shutil.rmtree(corpus.path, ignore_errors=True)
        fresh.path.rename(corpus.path)
    for trial in unfinished:
        stages.CHECK_CORPUS(RunContext(trial.settings, corpus))
    return corpus


def run_trial(folder: Path, corpus: RunFolder, trial: Trial) -> TrialResult | None:
    """Trains and scores one trial, unless that has been done.

    Returns None if training diverges, which must not cost the other trials.
    """
    file = _result_file(folder, corpus, trial)
    stored = _stored_result(file)
    if stored:
        log.info("compare: %s is done already", trial.name)
        return stored

    log.info("compare: %s", trial.name)
    started = datetime.now(UTC)
    # A workspace of its own keeps the trial's checkpoints and topic ids apart from the nights'.
    workspace = Workspace(folder / "work" / file.stem)
    run = _linked_run(workspace.path / "run", corpus)
    context = RunContext(trial.settings, run).replace(workspace=workspace)
    try:
        stages.Runner().run_for_each_model(stages.MODEL_STAGES, context)
    except DivergedError:
        log.warning("Warning: %s diverged, and is left out.", trial.name)
        return None

    manifest = run.draft_manifest()
    result = TrialResult(
        key=file.stem,
        started=started,
        finished=datetime.now(UTC),
        corpus_fingerprint=str(manifest.corpus_fingerprint),
        facts=manifest.models[trial.model],
        topics=list_topics(run, trial.model),
    )
    with atomic_write(file) as unfinished:
        unfinished.write_text(result.model_dump_json(), encoding="utf-8")
    log.info("compare: %s is done", trial.name)
    shutil.rmtree(workspace.path)
    return result


def with_results(
    trials: list[Trial], results: list[TrialResult | None]
) -> list[tuple[Trial, TrialResult]]:
    """Pairs each trial with its result, and leaves out those that diverged."""
    return [(trial, result) for trial, result in zip(trials, results, strict=True) if result]


def _linked_run(path: Path, corpus: RunFolder) -> RunFolder:
    """Makes a run whose corpus consists of links to the shared one."""
    shutil.rmtree(path, ignore_errors=True)
    for name in _SHARED:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).symlink_to((corpus.path / name).absolute())
    run = RunFolder(path)
    manifest = corpus.draft_manifest()
    run.update_manifest(
        ManifestUpdate(counts=manifest.counts, corpus_fingerprint=manifest.corpus_fingerprint)
    )
    return run


def _stored_result(file: Path) -> TrialResult | None:
    """Returns a finished trial, or None if its file is missing or damaged."""
    try:
        return read_versioned(file, TrialResult, remedy="")
    except DamagedError:
        return None


def _result_file(folder: Path, corpus: RunFolder, trial: Trial) -> Path:
    key = digest(
        corpus.run_id,
        json_affecting(trial.settings, Affects.TRAIN | Affects.EVALUATE),
        reference_digest(trial.settings),
    )
    return folder / "cells" / f"{key}.json"
