"""The corpora that several benchmarks train on."""

import gzip
import os
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from clintopics.models.notes import Notes
from clintopics.schemas.loading import load_settings
from clintopics.schemas.run_folder import RunFolder
from clintopics.tasks.clean.stage import clean
from clintopics.tasks.corpus.stage import build_corpus
from clintopics.tasks.ingest.stage import ingest
from clintopics.tasks.phrases.stage import find_phrases

R52_WORDS = 10_000


def data(name: str) -> Path:
    return Path(os.environ["CLINTOPICS_DATA"], name).absolute()


def text_stages(folder: Path, overrides: dict[str, Any]) -> RunFolder:
    """Without Prefect. A folder that has been through them is used as it is."""
    run = RunFolder(folder.absolute())
    if not (run.models / "metadata.json").exists():
        shutil.rmtree(run.work, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        for stage in (ingest, clean, find_phrases, build_corpus):
            stage(run, load_settings(None, overrides))
    return run


def mtsamples(folder: Path) -> RunFolder:
    return text_stages(folder / "mtsamples", {"input.paths": data("mtsamples/mtsamples.csv.gz")})


def r52() -> tuple[Notes, Notes, Notes]:
    """The files as they are. The test file's odd lines are validation, and its even lines test."""
    train, rest = (_labelled(data(f"r52/r52-{name}-stemmed.txt.gz")) for name in ("train", "test"))
    common = Counter(word for _, words in train for word in words).most_common(R52_WORDS - 1)
    ids = {word: number for number, (word, _) in enumerate(common, 1)}
    labels = sorted({label for label, _ in train})

    def as_notes(documents: list[tuple[str, list[str]]]) -> Notes:
        x = np.eye(len(labels), dtype=np.float32)[[labels.index(label) for label, _ in documents]]
        notes = [[(ids.get(word, 0),) for word in words] for _, words in documents]
        return Notes.from_phrases(notes, vocabulary_size=R52_WORDS, metadata=x)

    return as_notes(train), as_notes(rest[::2]), as_notes(rest[1::2])


def word_lists(notes: Notes) -> list[list[int]]:
    return [words.tolist() for words in np.split(notes.words, notes.word_starts[1:-1])]


def _labelled(path: Path) -> list[tuple[str, list[str]]]:
    with gzip.open(path, "rt") as file:
        return [(label, text.split()) for label, _, text in (line.partition("\t") for line in file)]
