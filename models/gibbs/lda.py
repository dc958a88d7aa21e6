"""LDA on words (Griffiths and Steyvers 2004), from which both models start.

It is TPM with phrases of one word, no discount, and a fixed concentration.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clintopics.models.gibbs.counts import Priors
from clintopics.models.gibbs.dirichlet import resample_alpha
from clintopics.models.gibbs.sampler import Phrases, Sampler, new_sampler
from clintopics.models.notes import Notes

_WORD_PRIOR = 0.01
_SWEEPS_BETWEEN_PRIORS = 50


def word_lda(
    notes: Notes,
    topics: int,
    sweeps: int,
    generator: np.random.Generator,
    *,
    threads: int,
    device: str | None,
    report: Callable[[int], None],
) -> Sampler:
    concentration = np.array([_WORD_PRIOR * notes.vocabulary_size])
    priors = Priors(np.full(topics, 5.0 / topics), np.zeros(1), concentration)
    first = generator.integers(topics, size=len(notes.words), dtype=np.int32)
    corpus = Phrases.of_words(notes)
    sampler = new_sampler(corpus, first, priors, generator, threads=threads, device=device)
    for sweep in range(1, sweeps + 1):
        sampler.sweep()
        if sweep % _SWEEPS_BETWEEN_PRIORS == 0:
            alpha = resample_alpha(
                sampler.priors.alpha, sampler.topics, corpus.note_starts, generator
            )
            sampler.set_priors(replace(priors, alpha=alpha))
        report(sweep)
    return sampler
