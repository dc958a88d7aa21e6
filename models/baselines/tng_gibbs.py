"""The counts and the compiled loops of Topical N-Grams, whose model `tng.py` describes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clintopics.models.compiled import Floats, RandomState, inlined, kernel, uniform
from clintopics.models.notes import Ids, Ints, Reals

Switches = NDArray[np.int8]

# The values of a word's switch.
UNIGRAM = 0
BIGRAM = 1

# A sweep's scratch has a row of weights for each of those values, and these two.
_NOTE_WEIGHTS = 2  # the note's count of each topic, plus α
_TOPIC_WEIGHTS = 3  # the same, times the probability of the next word's switch
SCRATCH_ROWS = 4


class TngCounts(NamedTuple):
    """The counts, as reals. P pairs of words may be bigrams."""

    unigrams: Floats  # [V, K]
    unigram_totals: Reals  # [K]: single precision would stop counting at 16.7 million
    bigrams: Floats  # [P + 1, K]: the last row stands for all other pairs, and stays 0
    bigram_totals: Floats  # [V, K]: by a bigram's first word, and the topic of its second
    switches: Floats  # [V, 2, K]: the next word's switch, by a word and its topic


class TngPriors(NamedTuple):
    """The Dirichlet priors."""

    alpha: Reals  # [K]: α
    unigram: float  # β
    bigram: float  # γ
    switch: Reals  # [2]: δ


class Tokens(NamedTuple):
    """The words of the notes, with the topic and the switch that each has now."""

    words: Ids  # [words]
    pairs: Ids  # [words]: the id of its pair with the word before; P if that cannot be a bigram
    topics: Ids  # [words]
    switches: Switches  # [words]
    note_starts: Ints  # [notes + 1]


def count(tokens: Tokens, vocabulary_size: int, pair_count: int, topic_count: int) -> TngCounts:
    """Counts the tokens by their topics and switches."""
    counts = TngCounts(
        unigrams=np.zeros((vocabulary_size, topic_count), np.float32),
        unigram_totals=np.zeros(topic_count),
        bigrams=np.zeros((pair_count + 1, topic_count), np.float32),
        bigram_totals=np.zeros((vocabulary_size, topic_count), np.float32),
        switches=np.zeros((vocabulary_size, 2, topic_count), np.float32),
    )
    _count_all(counts, tokens)
    return counts


@kernel
def sweep(
    counts: TngCounts, priors: TngPriors, tokens: Tokens, scratch: Floats, state: RandomState
) -> float:
    """Resamples each word's topic and switch together, and returns a log-likelihood.

    `scratch` has the shape [SCRATCH_ROWS, K].
    """
    log_likelihood = 0.0
    topic_count = scratch.shape[1]
    for note in range(len(tokens.note_starts) - 1):
        first = tokens.note_starts[note]
        end = tokens.note_starts[note + 1]
        for k in range(topic_count):
            scratch[_NOTE_WEIGHTS, k] = priors.alpha[k]
        for i in range(first, end):
            scratch[_NOTE_WEIGHTS, tokens.topics[i]] += 1

        for i in range(first, end):
            _count_token(counts, tokens, i, first, end, -1)
            old = tokens.topics[i]
            scratch[_NOTE_WEIGHTS, old] = max(scratch[_NOTE_WEIGHTS, old] - 1, priors.alpha[old])
            total = _weigh(counts, priors, tokens, i, first, end, scratch)

            target = uniform(state) * total
            may_be_bigram = tokens.pairs[i] < len(counts.bigrams) - 1
            for switch in range(1 + may_be_bigram):
                if target < 0:  # already drawn, as a unigram
                    break
                for k in range(topic_count):
                    target -= scratch[switch, k]
                    if target < 0:
                        tokens.topics[i] = k
                        tokens.switches[i] = switch
                        break

            scratch[_NOTE_WEIGHTS, tokens.topics[i]] += 1
            _count_token(counts, tokens, i, first, end, 1)
            log_likelihood += np.log(total / (end - first))
    return log_likelihood


@inlined
def _weigh(
    counts: TngCounts,
    priors: TngPriors,
    tokens: Tokens,
    i: int,
    first: int,
    end: int,
    scratch: Floats,
) -> float:
    """Weighs each topic of word i as a unigram and as a bigram, and returns the total weight.

    The word's note runs from `first` to `end`.
    """
    word = tokens.words[i]
    topic_count = scratch.shape[1]
    vocabulary_size = np.float32(len(counts.unigrams))
    topic_weights = scratch[_NOTE_WEIGHTS]
    as_unigram = scratch[UNIGRAM]
    as_bigram = scratch[BIGRAM]

    # The word's own switch depends on the word before it, and on that word's topic.
    bigram_probability = np.float32(0)
    delta_sum = np.float32(priors.switch[UNIGRAM] + priors.switch[BIGRAM])
    if i > first:
        seen = counts.switches[tokens.words[i - 1], :, tokens.topics[i - 1]]  # [2]
        bigram_probability = np.float32(
            (seen[BIGRAM] + priors.switch[BIGRAM]) / (seen[UNIGRAM] + seen[BIGRAM] + delta_sum)
        )

    # The next word's switch depends on this word's topic.
    if i + 1 < end:
        switches = counts.switches[word]  # [2, K]
        next_switch = tokens.switches[i + 1]
        delta = np.float32(priors.switch[next_switch])
        for k in range(topic_count):
            numerator = switches[next_switch, k] + delta
            probability = numerator / (switches[UNIGRAM, k] + switches[BIGRAM, k] + delta_sum)
            scratch[_TOPIC_WEIGHTS, k] = topic_weights[k] * probability
        topic_weights = scratch[_TOPIC_WEIGHTS]

    beta = np.float32(priors.unigram)
    gamma = np.float32(priors.bigram)
    total = np.float32(0)
    for k in range(topic_count):
        numerator = counts.unigrams[word, k] + beta
        likelihood = numerator / (np.float32(counts.unigram_totals[k]) + vocabulary_size * beta)
        as_unigram[k] = (np.float32(1) - bigram_probability) * topic_weights[k] * likelihood
        total += as_unigram[k]
    if tokens.pairs[i] == len(counts.bigrams) - 1:
        return float(total)

    bigrams = counts.bigrams[tokens.pairs[i]]  # [K]
    bigram_totals = counts.bigram_totals[tokens.words[i - 1]]  # [K]
    for k in range(topic_count):
        numerator = bigram_probability * topic_weights[k] * (bigrams[k] + gamma)
        as_bigram[k] = numerator / (bigram_totals[k] + vocabulary_size * gamma)
        total += as_bigram[k]
    return float(total)


@kernel
def _count_all(counts: TngCounts, tokens: Tokens) -> None:
    for note in range(len(tokens.note_starts) - 1):
        for i in range(tokens.note_starts[note], tokens.note_starts[note + 1]):
            _count_word(counts, tokens, i, 1)
            if i > tokens.note_starts[note]:
                _count_switch(counts, tokens, i, 1)


@inlined
def _count_token(
    counts: TngCounts, tokens: Tokens, i: int, first: int, end: int, change: int
) -> None:
    """Changes every count that depends on word i: its own, its switch's and the next switch's."""
    _count_word(counts, tokens, i, change)
    for position in range(max(i, first + 1), min(i + 2, end)):
        _count_switch(counts, tokens, position, change)


@inlined
def _count_word(counts: TngCounts, tokens: Tokens, i: int, change: int) -> None:
    word = tokens.words[i]
    topic = tokens.topics[i]
    if tokens.switches[i] == UNIGRAM:
        counts.unigrams[word, topic] += change
        counts.unigram_totals[topic] += change
    else:
        counts.bigrams[tokens.pairs[i], topic] += change
        counts.bigram_totals[tokens.words[i - 1], topic] += change


@inlined
def _count_switch(counts: TngCounts, tokens: Tokens, i: int, change: int) -> None:
    counts.switches[tokens.words[i - 1], tokens.switches[i], tokens.topics[i - 1]] += change


@kernel
def score_note(
    likelihoods: Floats,
    pair_ids: Ids,
    bigram_probabilities: Floats,
    words: Ids,
    theta: Reals,
    joint: Reals,
    scores: Reals,
) -> None:
    """Fills `scores` with the log-probability of each word of a note, given the words before it.

    `likelihoods` [pairs, 2, K] are the probabilities of a pair's second word under either switch.
    `bigram_probabilities` [V, K] are those of the next switch after a word in a topic; they are
    averaged over the posterior of that word's topic. `joint` [K] is scratch.
    """
    bigram_probability = 0.0
    for i in range(len(pair_ids)):
        total = 0.0
        likelihood = likelihoods[pair_ids[i]]  # [2, K]
        for k in range(len(theta)):
            joint[k] = theta[k] * (
                (1 - bigram_probability) * likelihood[UNIGRAM, k]
                + bigram_probability * likelihood[BIGRAM, k]
            )
            total += joint[k]
        scores[i] = np.log(total)

        bigram_probability = 0.0
        for k in range(len(theta)):
            bigram_probability += joint[k] / total * bigram_probabilities[words[i], k]
