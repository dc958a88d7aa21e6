"""The counts and the sampler of Topical N-Grams.

Each word has a topic, and either starts afresh or continues the word before it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clintopics.models.compiled import inlined, kernel
from clintopics.models.notes import Ids, Ints, Notes, Reals
from clintopics.models.tpm.draws import State, Weights, uniform

Flags = NDArray[np.int8]


class Bigrams(NamedTuple):
    """Counts, as reals. P pairs may be bigrams; a last row stands for all the others."""

    fresh: Weights  # [V, K]: words that start afresh
    totals: Reals  # [K]: of those; single precision would stop counting at 16.7 million
    continued: Weights  # [P + 1, K]
    after: Weights  # [V, K]: the continuations of each word, by their own topic
    switches: Weights  # [V, 2, K]: by a word and its topic, whether the next continues it


class Smoothing(NamedTuple):
    alpha: Reals  # [K]
    word: float  # β
    pair: float  # γ
    switch: Reals  # [2]: δ


class Tokens(NamedTuple):
    words: Ids
    pairs: Ids  # with the word before; P where that cannot be a bigram
    topics: Ids
    continues: Flags
    note_starts: Ints


def pair_keys(notes: Notes) -> Ints:
    """Each word with the one before it, as one number; -1 for a note's first."""
    keys = np.roll(notes.words, 1).astype(np.int64) * notes.vocabulary_size + notes.words
    keys[notes.word_starts[notes.word_starts < len(keys)]] = -1
    return keys


def pair_numbers(keys: Ints, pairs: Ints) -> Ids:
    rows = np.searchsorted(pairs, keys)
    return np.where(np.append(pairs, -2)[rows] == keys, rows, len(pairs)).astype(np.int32)


def count(tokens: Tokens, words: int, pairs: int, topics: int) -> Bigrams:
    shapes = (words, topics), (pairs + 1, topics), (words, topics), (words, 2, topics)
    fresh, continued, after, switches = (np.zeros(shape, np.float32) for shape in shapes)
    counts = Bigrams(fresh, np.zeros(topics), continued, after, switches)
    _count_all(counts, tokens)
    return counts


@inlined
def _book(counts: Bigrams, tokens: Tokens, i: int, change: int) -> None:
    word, topic = tokens.words[i], tokens.topics[i]
    if tokens.continues[i]:
        counts.continued[tokens.pairs[i], topic] += change
        counts.after[tokens.words[i - 1], topic] += change
    else:
        counts.fresh[word, topic] += change
        counts.totals[topic] += change


@inlined
def _book_switch(counts: Bigrams, tokens: Tokens, i: int, change: int) -> None:
    counts.switches[tokens.words[i - 1], tokens.continues[i], tokens.topics[i - 1]] += change


@inlined
def _book_all(counts: Bigrams, tokens: Tokens, i: int, first: int, end: int, change: int) -> None:
    _book(counts, tokens, i, change)
    for place in range(max(i, first + 1), min(i + 2, end)):
        _book_switch(counts, tokens, place, change)


@kernel
def _count_all(counts: Bigrams, tokens: Tokens) -> None:
    for note in range(len(tokens.note_starts) - 1):
        for i in range(tokens.note_starts[note], tokens.note_starts[note + 1]):
            _book(counts, tokens, i, 1)
            if i > tokens.note_starts[note]:
                _book_switch(counts, tokens, i, 1)


@inlined
def _weigh(
    counts: Bigrams, priors: Smoothing, tokens: Tokens, i: int, first: int, end: int, rows: Weights
) -> float:
    """Fills rows 0 and 1, for starting afresh and continuing, from the note's prior in row 2."""
    word, topics, size = tokens.words[i], rows.shape[1], np.float32(len(counts.fresh))
    prior, afresh, onward = rows[2], rows[0], rows[1]
    share, both = np.float32(0), np.float32(priors.switch[0] + priors.switch[1])
    if i > first:
        seen = counts.switches[tokens.words[i - 1], :, tokens.topics[i - 1]]
        share = np.float32((seen[1] + priors.switch[1]) / (seen[0] + seen[1] + both))
    if i + 1 < end:  # the topic also bears on whether the next word continues this one
        switches, following = counts.switches[word], tokens.continues[i + 1]
        own = np.float32(priors.switch[following])
        for k in range(topics):
            chance = (switches[following, k] + own) / (switches[0, k] + switches[1, k] + both)
            rows[3, k] = prior[k] * chance
        prior = rows[3]
    beta, gamma, total = np.float32(priors.word), np.float32(priors.pair), np.float32(0)
    for k in range(topics):
        likelihood = (counts.fresh[word, k] + beta) / (np.float32(counts.totals[k]) + size * beta)
        afresh[k] = (np.float32(1) - share) * prior[k] * likelihood
        total += afresh[k]
    if tokens.pairs[i] == len(counts.continued) - 1:
        return float(total)
    continued, after = counts.continued[tokens.pairs[i]], counts.after[tokens.words[i - 1]]
    for k in range(topics):
        onward[k] = share * prior[k] * (continued[k] + gamma) / (after[k] + size * gamma)
        total += onward[k]
    return float(total)


@kernel
def sweep(counts: Bigrams, priors: Smoothing, tokens: Tokens, rows: Weights, state: State) -> float:
    """`rows` is room for [4, K]. Returns the log of each word's summed weights, summed."""
    log_weight, topics = 0.0, rows.shape[1]
    for note in range(len(tokens.note_starts) - 1):
        first, end = tokens.note_starts[note], tokens.note_starts[note + 1]
        for k in range(topics):
            rows[2, k] = priors.alpha[k]
        for i in range(first, end):
            rows[2, tokens.topics[i]] += 1
        for i in range(first, end):
            _book_all(counts, tokens, i, first, end, -1)
            old = tokens.topics[i]
            rows[2, old] = max(rows[2, old] - 1, priors.alpha[old])
            total = _weigh(counts, priors, tokens, i, first, end, rows)
            left, ways = uniform(state) * total, 1 + (tokens.pairs[i] < len(counts.continued) - 1)
            for way in range(ways):
                for k in range(topics if left >= 0 else 0):
                    left -= rows[way, k]
                    if left < 0:
                        tokens.topics[i], tokens.continues[i] = k, way
                        break
            rows[2, tokens.topics[i]] += 1
            _book_all(counts, tokens, i, first, end, 1)
            log_weight += np.log(total / (end - first))
    return log_weight


@kernel
def score(
    ways: Weights, kinds: Ids, shares: Weights, words: Ids, theta: Reals, room: Reals, scores: Reals
) -> None:
    """One note's words in turn, with a belief about the topic of the word before.

    `ways` [kinds, 2, K] are a word's probabilities if it starts afresh and if it continues, and
    `shares` [V, K] the chance that a word in a topic is continued.
    """
    share = 0.0
    for i in range(len(kinds)):
        total, way = 0.0, ways[kinds[i]]
        for k in range(len(theta)):
            room[k] = theta[k] * ((1 - share) * way[0, k] + share * way[1, k])
            total += room[k]
        scores[i], share = np.log(total), 0.0
        for k in range(len(theta)):
            share += room[k] / total * shares[words[i], k]
