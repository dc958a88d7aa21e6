"""The stage `train`: fits one model, and saves it in the run's `models` folder.

The model is trained in a folder of the workspace's `checkpoints`. That outlives a failed run, so
the next run resumes the training, or takes the finished model as it is.
"""

import shutil
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from clintopics.models.checkpoints import Checkpoint
from clintopics.models.interface import Group, History, Model, Runtime, WarmModel, model_class
from clintopics.schemas.errors import DivergedError
from clintopics.schemas.manifest import ManifestUpdate, ModelSummary
from clintopics.schemas.roles import Affects
from clintopics.schemas.settings import ModelName
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.config.options import json_affecting
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log, progress
from clintopics.tasks.execution.runtime import (
    load_model,
    model_runtime,
    thread_count,
    training_processes,
)
from clintopics.tasks.execution.workers import run_distributed
from clintopics.tasks.train.reporter import Reporter
from clintopics.tasks.train.seeds import Seeds, find_seeds
from clintopics.tasks.train.warm import map_vocabulary, reason_for_cold
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.checksums import CHECKSUMS_FILE, damaged_files, write_checksums
from clintopics.tasks.workspace.digests import digest, file_digest
from clintopics.tasks.workspace.files import atomic_write, link_or_copy
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import new_id

_SUMMARY_FILE = "summary.json"


class _Job(NamedTuple):
    """What one of the processes that train a model must know."""

    name: ModelName
    group: Group
    folder: Path  # in `checkpoints`
    warm_from: RunFolder | None
    seeds: Seeds


def train(context: RunContext, name: ModelName) -> None:
    """Trains the model: warm from the parent run's if it can, and else cold."""
    run = context.run
    seeds = find_seeds(context) if name == "tpm" else {}
    warm_from = _choose_start(context, name, seeds)
    folder = _checkpoint_folder(context, name, warm_from)
    if not _holds_finished_model(folder):
        size = training_processes(context.settings, name)
        meeting = f"file://{run.work.path / name}-{new_id()}.meeting"  # a new one for each try
        groups = [Group(rank, size, meeting) for rank in range(size)]
        jobs = [_Job(name, group, folder, warm_from, seeds) for group in groups]
        run_distributed(f"train {name}", _fit_and_save, context, jobs)

    shutil.rmtree(run.models / name, ignore_errors=True)
    shutil.copytree(folder / "model", run.models / name, copy_function=link_or_copy)
    summary = ModelSummary.model_validate_json((folder / _SUMMARY_FILE).read_bytes())
    run.update_manifest(ManifestUpdate(models={name: summary}))


def _holds_finished_model(folder: Path) -> bool:
    """Returns whether training has ended, and what it saved is whole. Checksums come last."""
    if not (folder / CHECKSUMS_FILE).exists():
        return False
    expected = [_SUMMARY_FILE, "model/model.json", "model/weights.safetensors"]
    if damaged_files(folder, expected=expected):
        shutil.rmtree(folder)
        return False
    return True


def _choose_start(context: RunContext, name: ModelName, seeds: Seeds) -> RunFolder | None:
    """Returns the run to start warm from, or None for a cold start, and logs the choice."""
    words = f"{context.run.draft_manifest().counts['train_words']:,}"
    if context.parent is None:
        log.info("train %s: %s words; cold", name, words)
        return None
    reason = reason_for_cold(context, context.parent, name, set(seeds))
    if reason:
        log.info("train %s: %s words; cold, since %s", name, words, reason)
        return None
    log.info("train %s: %s words; warm from %s", name, words, context.parent.run_id)
    return context.parent


def _checkpoint_folder(context: RunContext, name: ModelName, warm_from: RunFolder | None) -> Path:
    """Returns a folder named by all that decides the model, and removes the model's others."""
    run = context.run
    settings = context.settings.model_copy(update={"models": [name]})
    key = digest(
        str(run.draft_manifest().corpus_fingerprint),
        file_digest(run.encoding_file),
        repr(run.draft_manifest().recipes),  # they decide the groups of phrases, and the seeds
        *run.note_index().select("stamp").collect().to_series(),
        json_affecting(settings, Affects.CORPUS | Affects.TRAIN | Affects.ROUNDING),
        str(thread_count(settings)),
        warm_from.run_id if warm_from else "",
        version("clintopics"),
    )
    folder = context.workspace.private_folder("checkpoints") / f"{name}-{key}"
    for stale in set(folder.parent.glob(f"{name}-*")) - {folder}:
        shutil.rmtree(stale)
    if folder.exists():
        log.info("train %s: resuming", name)
    return folder


def _fit_and_save(context: RunContext, job: _Job) -> None:
    runtime = model_runtime(context.settings)
    runtime = replace(runtime, group=job.group, checkpoint=Checkpoint(job.folder / "state"))
    if not context.settings.cluster:  # the group's processes share this machine's cores
        runtime = replace(runtime, threads=max(1, runtime.threads // job.group.size))
    started = monotonic()
    try:
        with progress(f"train {job.name}") as show:
            reporter = Reporter(context, job.name, show, writes=job.group.rank == 0)
            runtime = replace(runtime, progress=reporter.progress, show_curves=reporter.show_curves)
            model, history, summary = _fit(context, job, runtime)
    except FloatingPointError as error:
        shutil.rmtree(job.folder, ignore_errors=True)
        raise DivergedError(
            f"Training {job.name} diverged: {error}. Nothing was published. "
            "Try a lower learning rate, or the default settings."
        ) from None
    if job.group.rank != 0:
        return

    model.save(job.folder / "model")
    summary.device = history.device
    summary.curves = history.curves
    summary.metrics = {
        "words_per_second": history.words_per_second,
        "fit_seconds": monotonic() - started,
    }
    with atomic_write(job.folder / _SUMMARY_FILE) as file:
        file.write_text(summary.model_dump_json(), encoding="utf-8")
    shutil.rmtree(job.folder / "state", ignore_errors=True)
    write_checksums(job.folder)


def _fit(context: RunContext, job: _Job, runtime: Runtime) -> tuple[Model, History, ModelSummary]:
    settings = context.settings
    hyperparameters = settings.hyperparameters(job.name)
    corpus = Corpus(context.run)
    training = replace(
        corpus.split("train", runtime.threads),
        min_patients=settings.corpus.min_patients,
        groups=Concepts(context.run, settings.clean).groups,
        seeds=job.seeds,
    )
    validation = corpus.split("valid", runtime.threads)

    if job.warm_from is None:
        topics = hyperparameters.topic_count(len(training.words), len(training))
        summary = ModelSummary(topics=topics, device="", cold_since=datetime.now(UTC))
        model, history = model_class(job.name).fit(training, validation, hyperparameters, runtime)
        return model, history, summary

    summary = job.warm_from.manifest().models[job.name]
    summary.start = "warm"
    summary.warm_starts += 1
    runtime = replace(runtime, seed=settings.seed + summary.warm_starts)
    earlier = load_model(job.warm_from, job.name, model_runtime(settings))
    assert isinstance(earlier, WarmModel)
    vocabulary_map = map_vocabulary(context.run, job.warm_from)
    model, history = earlier.refit(training, validation, hyperparameters, runtime, vocabulary_map)
    return model, history, summary
