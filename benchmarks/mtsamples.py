"""Runs the default pipeline on MTSamples, and sets both models beside their baselines.

    CLINTOPICS_DATA=... python benchmarks/mtsamples.py FOLDER

The run is kept in FOLDER. If one is there already, only the baselines are computed.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import polars as pl
import psutil
from kneser_ney import KneserNey

from clintopics.models.gibbs.tpm import Tpm
from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.neural.metrnn import Metrnn
from clintopics.models.notes import Notes
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.workspace import Workspace
from clintopics.tasks.arrays import Corpus


def timed_run(folder: Path) -> None:
    notes = Path(os.environ["CLINTOPICS_DATA"], "mtsamples/mtsamples.csv.gz").absolute()
    settings = [
        "--set",
        "input.text=transcription",
        "--set",
        'input.metadata=["medical_specialty"]',
    ]
    started, peak = time.monotonic(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "clintopics", "run", notes, *settings], cwd=folder
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.25)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "clintopics run")
    print(f"\ntime {(time.monotonic() - started) / 60:.1f} min; peak memory {peak / 1e9:.2f} GB")


def word_lists(notes: Notes) -> list[list[int]]:
    return [notes.words[start:end].tolist() for start, end in pairwise(notes.word_starts)]


def baselines(run: RunFolder) -> None:
    manifest = run.manifest()
    texts = (
        run.scan("notes")
        .join(run.scan("corpus"), on="note_id")
        .filter(pl.col("split") != "duplicate")
    )
    crossing = texts.group_by("text").agg(pl.col("split").n_unique()).filter(pl.col("split") > 1)
    print(
        manifest.counts,
        manifest.seconds,
        f"texts in two splits: {len(crossing.collect())}",
        sep="\n",
    )

    corpus = Corpus(run)
    train, valid, test = map(corpus.split, ("train", "valid", "test"))
    one_topic, _ = Tpm.fit(train, valid, TpmHyperparameters(topics=1), Runtime())
    metrnn = Metrnn.load(run.models / "metrnn", Runtime(threads=2))
    perplexities = {
        "TPM": Tpm.load(run.models / "tpm", Runtime()).log_probabilities(test).perplexity(),
        "TPM with one topic": one_topic.log_probabilities(test).perplexity(),
        "MeTRNN": metrnn.log_probabilities(test).perplexity(),
        "MeTRNN with θ at the corpus mean": metrnn.log_probabilities(
            test, mean_theta=True
        ).perplexity(),
        "Kneser-Ney trigram": KneserNey(word_lists(train), train.vocabulary_size).perplexity(
            word_lists(test)
        ),
    }
    for name, perplexity in perplexities.items():
        print(f"{name:34} test perplexity {perplexity:7.1f}")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(folder / "workspace")
    if not workspace.latest.exists():
        timed_run(folder)
    baselines(workspace.run())


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
