"""The LDA on words (Griffiths and Steyvers 2004) from which other models start.

It is TPM with phrases of one word, no discount, and a fixed concentration.
"""

from dataclasses import replace

import numpy as np

from clintopics.models.analysis import coherence
from clintopics.models.analysis.matching import similarities
from clintopics.models.analysis.ranking import top_terms
from clintopics.models.checkpoints import Arrays
from clintopics.models.interface import Runtime
from clintopics.models.notes import Ints, Notes, Reals
from clintopics.models.tpm.chain import Plan, run_chain
from clintopics.models.tpm.counts import Priors
from clintopics.models.tpm.dirichlet import draw_topics
from clintopics.models.tpm.families import FIXED, RestaurantChain, Seated
from clintopics.models.tpm.sampler import Phrases

_WORD_PRIOR = 0.01
_SETTLING_PART = 6  # one in so many of the sweeps follows the choice
_ALIKE = 0.5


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


def coherent_lda(
    notes: Notes, topics: int, candidates: int, sweeps: int, runtime: Runtime, device: str | None
) -> Seated:
    """LDA packs unrelated small themes into one topic, such as the nose and the teeth, and no
    later sweep parts them. So it gets more topics, and the words of the surplus find new ones."""
    settling = sweeps // _SETTLING_PART
    if candidates == topics or not settling:
        return word_lda(notes, topics, sweeps, runtime, device)
    share = 1 - 1 / _SETTLING_PART

    def first(generator: np.random.Generator) -> Arrays:
        wide = word_lda(notes, candidates, sweeps - settling, runtime.during(0, share), device)
        counts = np.zeros((candidates, notes.vocabulary_size))
        counts[wide.counts.topic, wide.counts.node] = wide.counts.customers
        kept = _most_coherent(counts, notes, topics)
        smooth, alpha = counts[kept].T + _WORD_PRIOR, wide.priors.alpha[kept]
        logs = np.ascontiguousarray(np.log(smooth / smooth.sum(axis=0)))
        drawn = draw_topics(logs, notes.words, notes.word_starts, alpha, generator)
        return Seated(drawn, replace(wide.priors, alpha=alpha)).arrays()

    chain = RestaurantChain(Phrases.of_words(notes), FIXED, runtime.threads, device)
    plan = Plan("kept topics", first, settling)
    return Seated.of(run_chain(chain, plan, runtime.during(share, 1))[0])


def _most_coherent(counts: Reals, notes: Notes, topics: int) -> Ints:
    """By NPMI in the training notes. One that is much like a better one comes after the rest."""
    shown = np.ones(notes.vocabulary_size, bool)
    words = [ids.tolist() for ids, _ in top_terms(counts, shown, coherence.TOP)]
    windows = coherence.WordWindows(words, coherence.NPMI_WINDOW, notes.vocabulary_size)
    windows.add(notes.words, notes.word_starts)
    order = np.argsort([2 if score is None else -score for score in windows.npmi()], kind="stable")
    alike = similarities(counts[order], counts[order], np.arange(notes.vocabulary_size))
    repeats = np.tril(alike, -1).max(axis=1) >= _ALIKE
    return np.asarray(order[np.argsort(repeats, kind="stable")][:topics])
