"""Builds each corpus once, and trains each cell once. A finished cell's scores are kept."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from clintopics.schemas.errors import DivergedError, check_format
from clintopics.schemas.manifest import ManifestUpdate, ModelSummary
from clintopics.schemas.settings import Settings
from clintopics.tasks.clean import clean
from clintopics.tasks.compare.grid import Cell
from clintopics.tasks.corpus.stage import build_corpus
from clintopics.tasks.evaluate.stage import evaluate
from clintopics.tasks.execution.progress import log
from clintopics.tasks.ingest.stage import ingest
from clintopics.tasks.night import reference_digest, text_fingerprint
from clintopics.tasks.phrases.stage import find_phrases
from clintopics.tasks.summaries import topic_listing
from clintopics.tasks.train.stage import train
from clintopics.tasks.train.support import check_support
from clintopics.tasks.workspace.digests import digest
from clintopics.tasks.workspace.layout import Workspace, exclusive
from clintopics.tasks.workspace.run_folder import RunFolder, whole_file

_FORMAT_VERSION = 1
_SHARED = ("notes", "corpus", "vocabulary", "phrases", "ledger", "models/metadata.json")


class Outcome(BaseModel):
    format_version: int = _FORMAT_VERSION
    key: str
    started: datetime
    finished: datetime
    corpus_fingerprint: str
    facts: ModelSummary
    topics: str


@contextmanager
def comparing(settings: Settings) -> Iterator[Path]:
    """The folder of the comparisons. Its `work` holds text, and stays only for a resumption."""
    folder = Workspace(settings.workspace).private_folder("comparisons")
    with exclusive(folder / ".lock", f"Another comparison is using {folder}. Wait for it."):
        yield folder
        shutil.rmtree(folder / "work", ignore_errors=True)


def text_settings(cell: Cell) -> str:
    """Equal for cells that share a corpus."""
    return cell.settings.model_dump_json(include={"input", "clean", "phrases", "corpus"})


def corpus_for(folder: Path, cells: list[Cell]) -> RunFolder:
    """Of cells with equal text settings. If all are finished, the notes are only read."""
    settings, read = cells[0].settings, RunFolder(folder / "work" / "reading")
    shutil.rmtree(read.path, ignore_errors=True)
    read.path.mkdir(parents=True)
    ingest(read, settings)
    corpus = RunFolder(read.path.with_name(text_fingerprint(read, settings)))
    if not (corpus.models / "metadata.json").exists():
        if not all(_outcome_file(folder, corpus, cell).exists() for cell in cells):
            for stage in (clean, find_phrases, build_corpus):
                stage(read, settings)
        shutil.rmtree(corpus.path, ignore_errors=True)
        read.path.rename(corpus.path)
    for cell in cells:
        if not _outcome_file(folder, corpus, cell).exists():
            check_support(corpus, cell.settings)
    return corpus


def try_cell(folder: Path, corpus: RunFolder, cell: Cell) -> Outcome | None:
    """None if training diverges, which is a result too, and must not cost the others."""
    file = _outcome_file(folder, corpus, cell)
    if file.exists():
        log.info("compare: %s is done already", cell.name)
        outcome = Outcome.model_validate_json(file.read_bytes())
        check_format(str(file), outcome.format_version, _FORMAT_VERSION)
        return outcome
    log.info("compare: %s", cell.name)
    # A workspace of its own gives the cell its checkpoints, and no run to follow.
    own, started, facts = folder / "work" / file.stem, datetime.now(UTC), corpus.draft_manifest()
    settings, run = cell.settings.model_copy(update={"workspace": own}), RunFolder(own / "run")
    shutil.rmtree(run.path, ignore_errors=True)
    run.borrow(corpus, *_SHARED)
    run.update_manifest(
        ManifestUpdate(counts=facts.counts, corpus_fingerprint=facts.corpus_fingerprint)
    )
    try:
        train(run, settings, cell.model)
        evaluate(run, settings, cell.model)
    except DivergedError:
        log.warning("Warning: %s diverged, and is left out.", cell.name)
        return None
    outcome = Outcome(
        key=file.stem,
        started=started,
        finished=datetime.now(UTC),
        corpus_fingerprint=str(facts.corpus_fingerprint),
        facts=run.draft_manifest().models[cell.model],
        topics=topic_listing(run, cell.model),
    )
    log.info("compare: %s is done", cell.name)
    with whole_file(file) as unfinished:
        unfinished.write_text(outcome.model_dump_json(), encoding="utf-8")
    shutil.rmtree(own)
    return outcome


def _outcome_file(folder: Path, corpus: RunFolder, cell: Cell) -> Path:
    choices = cell.settings.model_dump_json(include={cell.model, "seed", "evaluate"})
    return (
        folder / "cells" / f"{digest(corpus.run_id, choices, reference_digest(cell.settings))}.json"
    )
