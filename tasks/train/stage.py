"""Fits one model and saves it in the run's `models` folder.

It is trained in a folder of `checkpoints` that outlives a failed run, so the next one resumes.
"""

import shutil
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from clintopics.models.checkpoints import Checkpoint
from clintopics.models.interface import Group, WarmModel, model_class
from clintopics.schemas.errors import DivergedError
from clintopics.schemas.manifest import ManifestUpdate, ModelSummary
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks.execution.progress import log, progress
from clintopics.tasks.execution.runtime import load_model, model_runtime
from clintopics.tasks.execution.workers import together
from clintopics.tasks.train.warm import carry, reason_for_cold
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.digests import digest, files_digest
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.note_cache import link_or_copy
from clintopics.tasks.workspace.run_folder import RunFolder, whole_file


class _Job(NamedTuple):
    name: ModelName
    group: Group
    folder: Path
    start: RunFolder | None  # the run to start warm from


def train(run: RunFolder, settings: Settings, name: ModelName) -> None:
    workspace, hyperparameters = Workspace(settings.workspace), settings.hyperparameters(name)
    parent = workspace.parent_of(run)
    reason = reason_for_cold(run, parent, settings, name)
    start = None if reason else parent
    how = f"warm from {start.run_id}" if start else f"cold, since {reason}" if parent else "cold"
    log.info("train %s: %s words; %s", name, f"{run.draft_manifest().counts['train_words']:,}", how)

    folder = workspace.private_folder("checkpoints") / f"{name}-{_key(run, settings, name, start)}"
    for stale in set(folder.parent.glob(f"{name}-*")) - {folder}:
        shutil.rmtree(stale)
    if folder.exists():
        log.info("train %s: resuming", name)
    if not (folder / "facts.json").exists():
        size, meeting = (
            getattr(hyperparameters, "processes", 1),
            f"file://{run.work / name}.meeting",
        )
        jobs = [_Job(name, Group(rank, size, meeting), folder, start) for rank in range(size)]
        together(f"train {name}", _fit, run, settings, jobs)
    shutil.rmtree(run.models / name, ignore_errors=True)
    shutil.copytree(folder / "model", run.models / name, copy_function=link_or_copy)
    facts = ModelSummary.model_validate_json((folder / "facts.json").read_bytes())
    run.update_manifest(ManifestUpdate(models={name: facts}))


def _key(run: RunFolder, settings: Settings, name: ModelName, start: RunFolder | None) -> str:
    """Of all that decides the model."""
    stamps = run.ledger.scan("identities").select("stamp").collect().to_series()
    choices = settings.model_dump_json(include={name, "seed", "device", "corpus"})
    corpus = (
        str(run.draft_manifest().corpus_fingerprint),
        files_digest([run.models / "metadata.json"]),
    )
    parent = start.run_id if start else ""
    return digest(
        *corpus, *stamps, choices, str(settings.thread_count()), parent, version("clintopics")
    )


def _fit(run: RunFolder, settings: Settings, job: _Job) -> None:
    name, group, folder, start = job
    corpus, hyperparameters = Corpus(run), settings.hyperparameters(name)
    notes = replace(corpus.split("train"), min_patients=settings.corpus.min_patients)
    given = notes, corpus.split("valid"), hyperparameters
    runtime = replace(model_runtime(settings), group=group, checkpoint=Checkpoint(folder / "state"))
    if not settings.cluster:
        runtime = replace(runtime, threads=max(1, runtime.threads // group.size))
    topics = hyperparameters.topic_count(len(notes.words))
    facts = ModelSummary(topics=topics, device="", cold_since=datetime.now(UTC))
    try:
        with progress(f"train {name}") as report:
            runtime = replace(runtime, report=report)
            if start:
                earlier, facts = load_model(start, name, settings), start.manifest().models[name]
                assert isinstance(earlier, WarmModel)
                facts.start, facts.warm_starts = "warm", facts.warm_starts + 1
                runtime = replace(runtime, seed=settings.seed + facts.warm_starts)
                model, history = earlier.refit(*given, runtime, carry(run, start))
            else:
                model, history = model_class(name).fit(*given, runtime)
    except FloatingPointError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise DivergedError(
            f"Training {name} diverged: {error}. Nothing was published. "
            "Try a lower learning rate, or the default settings."
        ) from None
    if group.rank == 0:
        model.save(folder / "model")
        facts.device, facts.curves = history.device, history.curves
        facts.metrics = {"words_per_second": history.words_per_second}
        with whole_file(folder / "facts.json") as file:
            file.write_text(facts.model_dump_json(), encoding="utf-8")
        shutil.rmtree(folder / "state", ignore_errors=True)
