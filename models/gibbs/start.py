"""The LDA on words (Griffiths and Steyvers 2004) from which other models start.

It is TPM with phrases of one word, no discount, and a fixed concentration.
"""

import numpy as np

from clintopics.models.checkpoints import Arrays
from clintopics.models.gibbs.chain import Plan, run_chain
from clintopics.models.gibbs.counts import Priors
from clintopics.models.gibbs.families import FIXED, RestaurantChain, Seated
from clintopics.models.gibbs.sampler import Phrases
from clintopics.models.interface import Runtime
from clintopics.models.notes import Notes

_WORD_PRIOR = 0.01


def lda_priors(topics: int, words: int) -> Priors:
    return Priors(np.full(topics, 5.0 / topics), np.zeros(1), np.array([_WORD_PRIOR * words]))


def word_lda(
    notes: Notes, topics: int, sweeps: int, runtime: Runtime, device: str | None
) -> Seated:
    def first(generator: np.random.Generator) -> Arrays:
        drawn = generator.integers(topics, size=len(notes.words), dtype=np.int32)
        return Seated(drawn, lda_priors(topics, notes.vocabulary_size)).arrays()

    chain = RestaurantChain(Phrases.of_words(notes), FIXED, runtime.threads, device)
    return Seated.of(run_chain(chain, Plan("word LDA", first, sweeps), runtime)[0])
