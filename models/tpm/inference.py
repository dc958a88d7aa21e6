"""Applies trained topics to any notes: the probabilities of their words, and their θ.

Nothing here changes the seating, and the notes may hold phrases that training never saw.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from clintopics.models.compiled import (
    Floats,
    RandomState,
    inlined,
    kernel,
    new_random_state,
    uniform,
)
from clintopics.models.notes import Ids, Ints, Phrase, Reals, starts_of
from clintopics.models.tpm.counts import Ngrams
from clintopics.models.tpm.restaurants import CUSTOMERS, TABLES, TOPIC, Seating

_VARIATIONAL_PASSES = 50
_SETTLED = 1e-5  # a note's passes end early once one moves less than this, for each of its tokens
_GIBBS_PASSES = 10
_NOTES_AT_ONCE = 5000  # for a thread


@dataclass(frozen=True)
class Predictions:
    """The probability of each word of some distinct phrases, in every topic."""

    probabilities: Floats  # [the phrases' words, K]
    starts: Ints  # [phrases + 1]: into `probabilities`

    def phrase_log_probabilities(self) -> Reals:
        """Returns [phrases, K]: the log-probability of each whole phrase in each topic."""
        logs = np.log(self.probabilities, dtype=np.float64)
        if len(logs) == 0:
            return logs
        return np.add.reduceat(logs, self.starts[:-1])

    def score_words(
        self, theta: Reals, phrase_ids: Ids, starts: Ints, ends: Ints, word_count: int
    ) -> Reals:
        """Returns the log-probability of each word in some ranges of `phrase_ids`.

        Range d runs from `starts[d]` to `ends[d]` and is scored under `theta[d]`. The ranges hold
        `word_count` words in all.
        """
        scores = np.empty(word_count)
        posterior = np.empty(theta.shape[1])
        _score_words(
            self.probabilities, self.starts, theta, phrase_ids, starts, ends, posterior, scores
        )
        return scores


def predict(
    seating: Seating, ngrams: Ngrams, phrases: Sequence[Phrase], topic_count: int
) -> Predictions:
    """Computes Eq. 3 for every word of the phrases, in all topics.

    Each word starts with its probabilities at the root. Its context then grows by one word at a
    time, for as long as training has seen that context.
    """
    starts = starts_of(np.array([len(phrase) for phrase in phrases], np.int64))
    words = np.array([word for phrase in phrases for word in phrase], np.int64)
    root = seating.root
    probabilities = root.discounted[words] * root.inverse_total + root.backoff  # [words, padded K]

    levels = []  # a word's row, a restaurant, and its dish there or -1
    for phrase, first_row in zip(phrases, starts[:-1].tolist(), strict=True):
        for position in range(1, len(phrase)):
            for context_start in range(position - 1, -1, -1):
                restaurant = ngrams.restaurants.get(phrase[context_start:position])
                if restaurant is None:
                    break
                dish = ngrams.dishes.get(phrase[context_start : position + 1], -1)
                levels.append((first_row + position, restaurant, dish))

    level_array = np.array(levels, np.int64).reshape(-1, 3)
    _apply_levels(seating, level_array, probabilities, np.empty(topic_count, np.float32))
    return Predictions(np.ascontiguousarray(probabilities[:, :topic_count]), starts)


@kernel
def _apply_levels(seating: Seating, levels: Ints, probabilities: Floats, inverse: Floats) -> None:
    for level in levels:
        row = level[0]
        restaurant = level[1]
        dish = level[2]
        _apply_level(seating, restaurant, dish, probabilities[row], inverse)


@kernel
def _apply_level(
    seating: Seating, restaurant: int, dish: int, probabilities: Floats, inverse: Floats
) -> None:
    """Applies one level of Eq. 3, which turns `probabilities` [K] from P_u'(w) into P_u(w).

    A topic without customers in the restaurant keeps its probability. Dish -1 is a word that the
    restaurant has never served. `inverse` [K] is scratch for 1 / (c_u. + b).
    """
    depth = seating.tree.depth[restaurant]
    discount = np.float32(seating.discount[depth])
    concentration = np.float32(seating.concentration[depth])

    spans = seating.restaurants.spans
    entries = seating.restaurants.entries
    for slot in range(spans[restaurant, 0], spans[restaurant, 1]):
        k = entries[slot, TOPIC]
        inverse[k] = np.float32(1) / (concentration + np.float32(entries[slot, CUSTOMERS]))
        probabilities[k] *= (
            concentration + discount * np.float32(entries[slot, TABLES])
        ) * inverse[k]

    if dish >= 0:
        spans = seating.dishes.spans
        entries = seating.dishes.entries
        for slot in range(spans[dish, 0], spans[dish, 1]):
            customers = np.float32(entries[slot, CUSTOMERS])
            discounted = customers - discount * np.float32(entries[slot, TABLES])
            k = entries[slot, TOPIC]
            probabilities[k] += discounted * inverse[k]


@kernel
def _score_words(
    probabilities: Floats,
    phrase_starts: Ints,
    theta: Reals,
    phrase_ids: Ids,
    starts: Ints,
    ends: Ints,
    posterior: Reals,
    scores: Reals,
) -> None:
    """Fills `scores` with each word's log-probability, summed over its phrase's topic.

    The first word of a phrase weighs the topics by θ. A phrase has only one topic, so each later
    word weighs them by their `posterior` given the words before it.
    """
    scored = 0
    for note in range(len(starts)):
        for phrase in phrase_ids[starts[note] : ends[note]]:
            total = 1.0
            for row in range(phrase_starts[phrase], phrase_starts[phrase + 1]):
                prior = theta[note] if row == phrase_starts[phrase] else posterior
                scale = 1 / total
                total = 0.0
                for k in range(len(posterior)):
                    posterior[k] = prior[k] * scale * probabilities[row, k]
                    total += posterior[k]
                scores[scored] = np.log(total)
                scored += 1


# A note's topics, when the topics themselves are fixed. A token is whatever takes one topic: a
# phrase in TPM, a word in LDA. It is given as its row in `log_likelihoods` [distinct tokens, K].


def infer_proportions(
    log_likelihoods: Reals, tokens: Ids, starts: Ints, ends: Ints, alpha: Reals
) -> Reals:
    """Infers θ [ranges, K] for each range of tokens, by collapsed variational passes (CVB0).

    The passes draw nothing, so a note's θ does not depend on the notes that are scored beside it.
    """
    prior = alpha.astype(np.float32)
    counts = np.zeros((len(starts), len(alpha)), np.float32)  # [ranges, K]: as expected
    longest = int((ends - starts).max(initial=0))
    responsibilities = np.empty((longest + 1, len(alpha)), np.float32)
    likelihoods = _relative_likelihoods(log_likelihoods)
    _variational_passes(likelihoods, tokens, starts, ends, prior, responsibilities, counts)
    weights = counts.clip(0) + alpha
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def draw_topics(
    log_likelihoods: Reals,
    tokens: Ids,
    note_starts: Ints,
    alpha: Reals,
    generator: np.random.Generator,
    threads: int = 1,
) -> Ids:
    """Draws a topic for each token, by Gibbs passes over each note. Threads do not change them."""
    topics = np.zeros(len(tokens), np.int32)
    likelihoods = _relative_likelihoods(log_likelihoods)
    firsts = range(0, len(note_starts) - 1, _NOTES_AT_ONCE)
    states = [new_random_state(generator) for _ in firsts]

    def draw(first: int, state: RandomState) -> None:
        starts = note_starts[first : first + _NOTES_AT_ONCE + 1]
        scratch = np.empty((2, len(alpha)), np.float32)
        _gibbs_passes(likelihoods, tokens, starts, alpha, scratch, topics, state)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(draw, firsts, states))
    return topics


def _relative_likelihoods(log_likelihoods: Reals) -> Floats:
    """Divides each token's likelihoods by their largest, so that they fit single precision."""
    relative = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    return np.asarray(relative.clip(1e-20), np.float32)


@kernel
def _variational_passes(
    likelihoods: Floats,
    tokens: Ids,
    starts: Ints,
    ends: Ints,
    alpha: Floats,
    responsibilities: Floats,
    counts: Floats,
) -> None:
    """Shares each token among the topics, in proportion to its likelihood times C_dk + α_k."""
    before = responsibilities[-1]  # [K]: the counts before a pass
    for note in range(len(starts)):
        count = counts[note]  # [K]
        own_tokens = tokens[starts[note] : ends[note]]
        # The first pass ignores the note's other tokens, and so their order.
        for i, token in enumerate(own_tokens):
            responsibility = responsibilities[i]  # [K]
            likelihood = likelihoods[token]  # [K]
            total = np.float32(0)
            for k in range(len(count)):
                responsibility[k] = likelihood[k] * alpha[k]
                total += responsibility[k]
            _add_shares(responsibility, total, count)

        for _ in range(_VARIATIONAL_PASSES - 1):
            for k in range(len(count)):
                before[k] = count[k]
            for i, token in enumerate(own_tokens):
                responsibility = responsibilities[i]
                likelihood = likelihoods[token]
                total = np.float32(0)
                for k in range(len(count)):
                    count[k] = max(count[k] - responsibility[k], np.float32(0))
                    responsibility[k] = likelihood[k] * (count[k] + alpha[k])
                    total += responsibility[k]
                _add_shares(responsibility, total, count)

            moved = np.float32(0)
            for k in range(len(count)):
                moved += abs(count[k] - before[k])
            if moved <= _SETTLED * len(own_tokens):
                break


@inlined
def _add_shares(responsibility: Floats, total: np.float32, count: Floats) -> None:
    scale = np.float32(1) / total
    for k in range(len(count)):
        responsibility[k] *= scale
        count[k] += responsibility[k]


@kernel
def _gibbs_passes(
    likelihoods: Floats,
    tokens: Ids,
    note_starts: Ints,
    alpha: Reals,
    scratch: Floats,
    topics: Ids,
    state: RandomState,
) -> None:
    """Draws each token's topic in proportion to its likelihood times C_dk + α_k."""
    note_weights = scratch[0]  # [K]
    weights = scratch[1]  # [K]
    for note in range(len(note_starts) - 1):
        for k in range(len(note_weights)):
            note_weights[k] = alpha[k]
        for step in range(_GIBBS_PASSES):
            for i in range(note_starts[note], note_starts[note + 1]):
                if step > 0:  # in the first pass the token has no topic yet
                    old = topics[i]
                    note_weights[old] = max(note_weights[old] - 1, alpha[old])
                total = np.float32(0)
                likelihood = likelihoods[tokens[i]]
                for k in range(len(note_weights)):
                    weights[k] = note_weights[k] * likelihood[k]
                    total += weights[k]

                target = uniform(state) * total - weights[0]
                new = 0
                while target >= 0 and new < len(note_weights) - 1:
                    new += 1
                    target -= weights[new]
                topics[i] = new
                note_weights[new] += 1
