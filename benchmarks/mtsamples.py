"""Runs the default pipeline on MTSamples, and sets both models beside their baselines.

    CLINTOPICS_DATA=... python benchmarks/mtsamples.py FOLDER

The run is kept in FOLDER. If one is there already, only the baselines are computed.
"""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl
from corpora import data, word_lists
from kneser_ney import KneserNey
from measuring import usage

from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.metrnn.estimator import Metrnn
from clintopics.models.tpm.model import Tpm
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder
from clintopics.tasks.workspace.workspace import Workspace


def timed_run(folder: Path) -> None:
    command = [sys.executable, "-m", "clintopics", "run", data("mtsamples/mtsamples.csv.gz")]
    command += [
        "--set",
        "input.text=transcription",
        "--set",
        'input.metadata=["medical_specialty"]',
    ]
    with usage() as used:
        subprocess.run(command, cwd=folder, check=True)
    print(f"\ntime {used.seconds / 60:.1f} min; peak memory {used.gigabytes:.2f} GB")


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
