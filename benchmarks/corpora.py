"""The corpora that several benchmarks train on."""

import gzip
import os
import random
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from clintopics.models.notes import Notes
from clintopics.schemas.settings import CleanSettings, CorpusSettings
from clintopics.tasks import stages
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.context import RunContext
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

PAPER_WORDS = 10_000

Splits = tuple[Notes, Notes, Notes]
Labelled = list[tuple[str, list[str]]]


def data(name: str) -> Path:
    return Path(os.environ["CLINTOPICS_DATA"], name).absolute()


def text_stages(folder: Path, overrides: dict[str, Any]) -> RunFolder:
    """Without Prefect. A folder that has been through them is used as it is."""
    run = RunFolder(folder.absolute())
    if not run.encoding_file.exists():
        shutil.rmtree(run.path, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        context = RunContext(load_settings(None, overrides), run)
        stages.Runner().run_in_order([stages.INGEST, *stages.TEXT_STAGES], context)
    return run


def mtsamples(folder: Path) -> RunFolder:
    return text_stages(folder / "mtsamples", {"input.paths": data("mtsamples/mtsamples.csv.gz")})


def splits(run: RunFolder) -> Splits:
    train, valid, test = map(Corpus(run).split, ("train", "valid", "test"))
    groups = Concepts(run, CleanSettings()).groups
    return replace(train, min_patients=CorpusSettings().min_patients, groups=groups), valid, test


def r52() -> Splits:
    """The files as they are. The test file's first half is validation, and its second half test."""
    train, rest = _labelled("r52", "train"), _labelled("r52", "test")
    half = len(rest) // 2
    return _as_splits(train, rest[:half], rest[half:])


def newsgroups() -> Splits:
    """Both files pooled, shuffled and cut 80/10/10, which gives about the paper's sizes."""
    pool = _labelled("20ng", "train") + _labelled("20ng", "test")
    random.Random(0).shuffle(pool)
    tenth = len(pool) // 10
    return _as_splits(pool[2 * tenth :], pool[:tenth], pool[tenth : 2 * tenth])


def _as_splits(train: Labelled, valid: Labelled, test: Labelled) -> Splits:
    common = Counter(word for _, words in train for word in words).most_common(PAPER_WORDS - 1)
    ids = {word: number for number, (word, _) in enumerate(common, 1)}
    labels = sorted({label for label, _ in train})

    def as_notes(documents: Labelled) -> Notes:
        x = np.eye(len(labels), dtype=np.float32)[[labels.index(label) for label, _ in documents]]
        notes = [[(ids.get(word, 0),) for word in words] for _, words in documents]
        return Notes.from_phrases(notes, vocabulary_size=PAPER_WORDS, metadata=x)

    return as_notes(train), as_notes(valid), as_notes(test)


def word_lists(notes: Notes) -> list[list[int]]:
    return [words.tolist() for words in np.split(notes.words, notes.word_starts[1:-1])]


def _labelled(corpus: str, part: str) -> Labelled:
    with gzip.open(data(f"{corpus}/{corpus}-{part}-stemmed.txt.gz"), "rt") as file:
        return [(label, text.split()) for label, _, text in (line.partition("\t") for line in file)]
