"""The LDA on words from which the paper's TPM, and a baseline if it is asked to, start."""

from dataclasses import replace

import numpy as np

from clintopics.models.analysis import coherence
from clintopics.models.analysis.matching import similarities
from clintopics.models.analysis.ranking import top_terms
from clintopics.models.checkpoints import Arrays
from clintopics.models.interface import Runtime
from clintopics.models.notes import Ints, Notes, Reals
from clintopics.models.tpm.chains import Plan, TpmChain, TpmState, run_chain
from clintopics.models.tpm.counts import PhraseCorpus
from clintopics.models.tpm.inference import draw_topics
from clintopics.models.tpm.priors import FIXED, INITIAL_BETA, lda_priors

_SETTLING_PART = 6  # one in so many of word LDA's sweeps comes after the choice of topics
_DUPLICATE_SIMILARITY = 0.5


def word_lda(
    notes: Notes, topic_count: int, sweeps: int, runtime: Runtime, device: str | None
) -> TpmState:
    """Fits LDA on words (Griffiths and Steyvers 2004) from random topics.

    It is TPM with phrases of one word, no discount, and a fixed concentration.
    """

    def initial_state(generator: np.random.Generator) -> Arrays:
        topics = generator.integers(topic_count, size=len(notes.words), dtype=np.int32)
        return TpmState(topics, lda_priors(topic_count, notes.vocabulary_size)).to_arrays()

    return _run_on_words(notes, Plan("word LDA", initial_state, sweeps), runtime, device)


def coherent_word_lda(
    notes: Notes,
    topic_count: int,
    *,
    candidate_count: int,
    sweeps: int,
    runtime: Runtime,
    device: str | None,
) -> TpmState:
    """Fits LDA on words with `candidate_count` topics, and keeps the most coherent of them.

    With just `topic_count` topics, LDA packs unrelated small themes into one, such as the nose and
    the teeth, and no later sweep parts them.
    """
    settling_sweeps = sweeps // _SETTLING_PART
    if candidate_count == topic_count or settling_sweeps == 0:
        return word_lda(notes, topic_count, sweeps, runtime, device)
    candidates_share = 1 - 1 / _SETTLING_PART

    def initial_state(generator: np.random.Generator) -> Arrays:
        first_part = runtime.during(0, candidates_share)
        candidates = word_lda(notes, candidate_count, sweeps - settling_sweeps, first_part, device)
        counts = np.zeros((candidate_count, notes.vocabulary_size))
        counts[candidates.counts.topic, candidates.counts.node] = candidates.counts.customers
        kept = _rank_by_coherence(counts, notes)[:topic_count]

        # Every word draws its topic again, from among those that are kept.
        smoothed = counts[kept].T + INITIAL_BETA  # [V, K]
        log_likelihoods = np.ascontiguousarray(np.log(smoothed / smoothed.sum(axis=0)))
        alpha = candidates.priors.alpha[kept]
        topics = draw_topics(log_likelihoods, notes.words, notes.word_starts, alpha, generator)
        return TpmState(topics, replace(candidates.priors, alpha=alpha)).to_arrays()

    plan = Plan("kept topics", initial_state, settling_sweeps)
    return _run_on_words(notes, plan, runtime.during(candidates_share, 1), device)


def _run_on_words(notes: Notes, plan: Plan, runtime: Runtime, device: str | None) -> TpmState:
    chain = TpmChain(PhraseCorpus.from_words(notes), FIXED, runtime.threads, device)
    arrays, _ = run_chain(chain, plan, runtime)
    return TpmState.from_arrays(arrays)


def _rank_by_coherence(counts: Reals, notes: Notes) -> Ints:
    """Orders the topics of `counts` [K, V] by their NPMI in the notes, the best first.

    A topic that is much like a better one comes after all those that are not.
    """
    all_words = np.ones(notes.vocabulary_size, bool)
    top_words = [words.tolist() for words, _ in top_terms(counts, all_words, coherence.TOP)]
    windows = coherence.WordWindows(top_words, coherence.NPMI_WINDOW, notes.vocabulary_size)
    windows.add(notes.words, notes.word_starts)
    scores = np.array([-np.inf if npmi is None else npmi for npmi in windows.npmi()])  # [K]
    order = np.argsort(-scores, kind="stable")

    similarity = similarities(counts[order], counts[order], np.arange(notes.vocabulary_size))
    is_duplicate = np.tril(similarity, -1).max(axis=1) >= _DUPLICATE_SIMILARITY
    return np.concatenate([order[~is_duplicate], order[is_duplicate]])
