"""Our LDA and TNG beside MALLET's, on the same words of MTSamples at 50 topics.

    CLINTOPICS_DATA=... python benchmarks/mallet_check.py FOLDER MALLET_HOME

MALLET's last state is loaded into our model, so one evaluator scores both. LDA tunes its priors in
both. TNG has MALLET's fixed ones in both, and any pair may be a bigram.
"""

import gzip
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from corpora import mtsamples
from mallet import Mallet
from trials import Result, print_table, results

from clintopics.models.baselines.lda import Lda
from clintopics.models.baselines.tng import TngChain, tng_state
from clintopics.models.baselines.tng_gibbs import TngPriors
from clintopics.models.hyperparameters import LdaHyperparameters
from clintopics.models.interface import Model, Runtime
from clintopics.models.notes import Notes
from clintopics.models.tpm.counts import PhraseCorpus, Priors
from clintopics.models.tpm.sampler import NumbaSampler
from clintopics.schemas.settings import Settings
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.evaluate.coherence import measure_coherence
from clintopics.tasks.evaluate.terms import topic_terms
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

TOPICS = 50
LDA_SWEEPS = 500
TNG_SWEEPS = 200
SEEDS = 2
TNG_PRIORS = TngPriors(np.full(TOPICS, 50 / TOPICS), 0.01, 0.01, np.array([0.2, 1000.0]))

Fitted = tuple[Model, float]  # and α's sum in LDA, or the share of bigrams in TNG


def mallets_state(home: Path, train: Notes, program: str, options: str) -> list[str]:
    """Trains one of MALLET's models, and returns the lines of its last state."""
    with tempfile.TemporaryDirectory() as folder:
        options += f" --num-topics {TOPICS} --show-topics-interval 0 --output-state state"
        Mallet(home, Path(folder), train).run(f"topics.tui.{program}", options)
        state = Path(folder, "state").read_bytes()
    return (
        (gzip.decompress(state) if state.startswith(b"\x1f\x8b") else state).decode().splitlines()
    )


def column(lines: list[str], place: int, train: Notes) -> np.ndarray:
    """Reads one number for each word from the lines of a state."""
    values = np.array([line.split()[place] for line in lines if line[0] != "#"], np.int32)
    if len(values) != len(train.words):
        sys.exit(f"MALLET read {len(values):,} of {len(train.words):,} words.")
    return values


def lda(home: Path | None, train: Notes, valid: Notes, seed: int) -> Fitted:
    """Trains LDA in the MALLET at `home`, or here if that is None."""
    if home is None:
        settings = LdaHyperparameters(topics=TOPICS, iterations=LDA_SWEEPS, tolerance=0)
        model, _ = Lda.fit(train, valid, settings, Runtime(seed=seed))
        return model, model.priors.alpha.sum()
    options = f"--input words --num-iterations {LDA_SWEEPS} --random-seed {seed + 1}"
    lines = mallets_state(
        home, train, "TopicTrainer", f"{options} --optimize-interval 50 --optimize-burn-in 49"
    )
    alpha, beta = (np.array(line.split()[2:], float) for line in lines[1:3])
    priors = Priors(alpha, np.zeros(1), beta * train.vocabulary_size)
    corpus = PhraseCorpus.from_words(train)
    topics = column(lines, -1, train)
    counts = NumbaSampler(corpus, topics, priors, np.random.default_rng(0)).counts()
    model = Lda(
        corpus.ngrams,
        counts,
        priors,
        phrase_words=np.zeros(0, np.int32),
        phrase_starts=np.zeros(1, np.int64),
    )
    return model, alpha.sum()


def tng(home: Path | None, train: Notes, valid: Notes, seed: int) -> Fitted:
    """Trains TNG in the MALLET at `home`, or here if that is None."""
    chain = TngChain(train)
    generator = np.random.default_rng(seed)
    if home is None:
        state = chain.initial_state(TNG_PRIORS, generator)
        chain.start(state, generator)  # the sweeps change the state in place
        for _ in range(TNG_SWEEPS):
            chain.sweep()
    else:
        options = f"--use-ngrams true --num-iterations {TNG_SWEEPS} --random-seed {seed + 1}"
        lines = mallets_state(home, train, "Vectors2Topics", f"--input bigrams {options}")
        state = tng_state(
            column(lines, -2, train), column(lines, -1, train).astype(np.int8), TNG_PRIORS
        )
    return chain.model(state), state["continues"].mean()


def trial(run: RunFolder, fit: Any, seed: int) -> Result:
    """Trains one model, and scores it with our evaluator."""
    corpus = Corpus(run)
    valid = corpus.split("valid")
    model, own = fit(corpus.split("train"), valid, seed)
    concepts = Concepts(run, Settings().clean)
    terms = topic_terms(corpus, run.scan("phrases").collect(), model, concepts, 10)
    found = measure_coherence(run, corpus, terms, Settings(threads=1))
    return {
        "validation perplexity": model.log_probabilities(valid).perplexity(),
        "npmi": fmean(score for score in found.by_topic["npmi"] if score is not None),
        "diversity": found.diversity,
        "α's sum, or share of bigrams": float(own),
    }


def main(folder: Path, home: Path) -> None:
    """Runs the trials that are still missing, and prints all results."""
    run = mtsamples(folder)
    trials = {
        f"{fit.__name__}, {who}, seed {seed}": partial(trial, run, partial(fit, place), seed)
        for fit in (lda, tng)
        for who, place in (("ours", None), ("MALLET", home))
        for seed in range(SEEDS)
    }
    found = results(folder / "mallet", trials)
    rows = (
        [name, *(f"{value:.4g}" for value in scores.values())] for name, scores in found.items()
    )
    print_table(["", *next(iter(found.values()))], rows)


if __name__ == "__main__":
    if len(sys.argv) != 3 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
