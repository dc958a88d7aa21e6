"""Time and peak memory of the text stages and of training, at 5M and 50M words.

    CLINTOPICS_DATA=... python benchmarks/scale.py FOLDER

Notes are real sentences of VAERS and MTSamples drawn at random, with an invented rare word after
every third, three notes to a patient. Each step runs in a process of its own, without Prefect.
"""

import csv
import os
import random
import re
import subprocess
import sys
import time
from datetime import date, timedelta
from itertools import islice
from pathlib import Path

import numpy as np
from corpora import data, text_stages
from measuring import usage

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.reading import Reading
from clintopics.tasks.workspace.run_folder import RunFolder

SIZES = 5_000_000, 50_000_000
TOPICS, SENTENCES, STEPS = 100, 25, 100


def write_notes(folder: Path) -> None:
    real = (
        Reading(InputSettings(paths=[str(data(name))], metadata=[]))
        for name in ("vaers", "mtsamples")
    )
    texts = (note.text for reading in real for note in reading.notes())
    sentences = sorted(
        {sentence for text in texts for sentence in re.split(r"(?<=\.)[\s,]+", text)}
    )
    for size in SIZES:
        chance, words = random.Random(0), 0
        with (folder / f"{size}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["note_id", "patient_id", "date", "unit", "text"])
            for note in range(size):
                drawn = chance.choices(sentences, k=SENTENCES)
                text = " ".join(
                    s if n % 3 else f"{s} {rare_word(chance)}." for n, s in enumerate(drawn)
                )
                day = date(2020, 1, 1) + timedelta(chance.randrange(1500))
                writer.writerow([note, note // 3, day, f"unit {chance.randrange(30)}", text])
                if (words := words + len(text.split())) >= size:
                    break


def rare_word(chance: random.Random) -> str:
    """By Zipf's law, so that the vocabulary keeps growing."""
    rank = int(10 ** chance.uniform(2, 7))
    return "zq" + "".join("bcdfghklmn"[int(digit)] for digit in str(rank))


def train(run: RunFolder) -> None:
    from clintopics.models.hyperparameters import MetrnnHyperparameters, TpmHyperparameters
    from clintopics.models.interface import Group, Runtime
    from clintopics.models.metrnn.initialization import new_network
    from clintopics.models.metrnn.training import Trainer
    from clintopics.models.tpm.model import Tpm
    from clintopics.tasks.workspace.arrays import Corpus

    corpus, runtime = Corpus(run), Runtime(threads=2)
    notes = corpus.split("train")
    few = TpmHyperparameters(topics=TOPICS, iterations=12)
    history = Tpm.fit(notes, corpus.split("valid"), few, runtime)[1]
    print(f"  {len(notes.words):,} training words, a vocabulary of {notes.vocabulary_size:,}")
    print(f"  TPM sweep, {TOPICS} topics: {len(notes.words) / history.words_per_second:.2f} s")

    network = new_network(notes, MetrnnHyperparameters(topics=TOPICS, start_iterations=0), runtime)
    trainer, memory, read = Trainer(network, notes, np.random.default_rng(0), Group()), None, 0
    started = time.perf_counter()
    for window in islice(trainer.windows(), STEPS):
        memory, read = trainer.step(window, memory, 0.5)[1], read + window.mask.sum()
    print(f"  MeTRNN, {STEPS} steps: {read / (time.perf_counter() - started):,.0f} words/s")


def main(folder: Path) -> None:
    def step(*arguments: object) -> None:
        with usage() as used:
            subprocess.run([sys.executable, __file__, folder, *map(str, arguments)], check=True)
        print(f"  {arguments[0]}: {used.seconds:.0f} s, {used.gigabytes:.2f} GB", flush=True)

    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / f"{SIZES[-1]}.csv").exists():
        step("notes")
    for size in SIZES:
        print(f"{size:,} words", flush=True)
        if not (folder / f"{size}/models/metadata.json").exists():
            step("text", size)
        step("training", size)


if __name__ == "__main__":
    if len(sys.argv) < 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    root, *job = sys.argv[1:]
    match job:
        case ["notes"]:
            write_notes(Path(root))
        case ["text", size]:
            text_stages(
                Path(root, size),
                {"input.paths": Path(root, f"{size}.csv"), "input.metadata": "unit"},
            )
        case ["training", size]:
            train(RunFolder(Path(root, size)))
        case _:
            main(Path(root))
