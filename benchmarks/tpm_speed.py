"""A TPM sweep on MTSamples beside tomotopy's LDA, MALLET's Topical N-Grams, and two threads.

pip install tomotopy; micromamba create -p /tmp/mallet -c conda-forge mallet
CLINTOPICS_DATA=... python benchmarks/tpm_speed.py FOLDER /tmp/mallet
"""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import tomotopy
from corpora import mtsamples, word_lists
from mallet import Mallet
from measuring import in_turns

from clintopics.models.interface import Runtime
from clintopics.models.notes import Notes
from clintopics.models.tpm.counts import PhraseCorpus
from clintopics.models.tpm.priors import pitman_yor_priors, resample_pitman_yor
from clintopics.models.tpm.sampler import NumbaSampler
from clintopics.models.tpm.word_lda import word_lda
from clintopics.tasks.workspace.arrays import Corpus

BURN_IN = 100
SWEEPS = 5
ROUNDS = 30


def tpm_sampler(train: Notes, topics: int, threads: int) -> NumbaSampler:
    """Returns a sampler past its burn-in, since early sweeps move more phrases than later ones."""
    generator = np.random.default_rng(0)
    lda = word_lda(train, topics, BURN_IN, Runtime(threads=2), None)
    first = lda.topics[train.phrase_starts[:-1]]
    corpus = PhraseCorpus.from_phrases(train)
    sampler = NumbaSampler(corpus, first, pitman_yor_priors(lda.priors.alpha), generator, threads)
    sweep(sampler, BURN_IN // 4)
    sampler.set_priors(
        resample_pitman_yor(corpus.ngrams.tree, sampler.counts(), sampler.priors, generator)
    )
    return sampler


def sweep(sampler: NumbaSampler, count: int) -> None:
    """Sweeps that many times."""
    for _ in range(count):
        sampler.sweep()


def side_by_side(samplers: list[NumbaSampler]) -> None:
    """Runs independent samplers at once, which shows what a second core is worth at best."""
    with ThreadPoolExecutor(len(samplers)) as pool:
        list(pool.map(sweep, samplers, [SWEEPS] * len(samplers)))


def tomotopy_lda(train: Notes, topics: int) -> tomotopy.LDAModel:
    """Returns tomotopy's LDA on the same words, past its burn-in."""
    model = tomotopy.LDAModel(k=topics, seed=0)
    for words in filter(None, word_lists(train)):
        model.add_doc(list(map(str, words)))
    model.train(BURN_IN, workers=1)
    model.optim_interval = 0
    return model


def mallet_seconds(train: Notes, home: Path) -> float:
    """Times one sweep by MALLET's own clock, which leaves out starting Java and reading."""
    options = "--input bigrams --use-ngrams true --num-topics 50 --show-topics-interval 0"
    with tempfile.TemporaryDirectory() as folder:
        mallet = Mallet(home, Path(folder), train)
        printed = mallet.run("topics.tui.Vectors2Topics", f"{options} --num-iterations {BURN_IN}")
    return float(printed.partition("Total time (sec):")[2].split()[0]) / BURN_IN


def main(folder: Path, mallet: Path) -> None:
    """Times the rivals in turns at 50 and at 200 topics, and prints the medians."""
    train = Corpus(mtsamples(folder)).split("train")
    print(f"{len(train.words):,} words; median of {ROUNDS} rounds of {SWEEPS} sweeps")
    for topics in (50, 200):
        rivals = {
            "tomotopy": partial(tomotopy_lda(train, topics).train, SWEEPS, workers=1),
            "one thread": partial(sweep, tpm_sampler(train, topics, 1), SWEEPS),
            "two threads": partial(sweep, tpm_sampler(train, topics, 2), SWEEPS),
            "two samplers": partial(
                side_by_side, [tpm_sampler(train, topics, 1) for _ in range(2)]
            ),
        }
        peer, one, two, pair = np.array(list(in_turns(rivals, ROUNDS).values())) / SWEEPS
        times = ", ".join(
            f"{n} {np.median(t) * 1000:.0f} ms"
            for n, t in zip(rivals, (peer, one, two, pair), strict=True)
        )
        print(f"{topics} topics: {times}")
        print(
            f"  {np.median(one / peer):.2f} times tomotopy's time; "
            f"two threads {np.median(one / two):.2f} times as fast, "
            f"of at most {np.median(2 * one / pair):.2f} on this machine"
        )
        if topics == 50:
            seconds = mallet_seconds(train, mallet)
            print(f"  MALLET {seconds * 1000:.0f} ms; {seconds / np.median(one):.1f} times as fast")


if __name__ == "__main__":
    if len(sys.argv) != 3 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
