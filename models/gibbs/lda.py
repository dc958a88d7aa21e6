"""Collapsed Gibbs sampling for LDA on words (Griffiths and Steyvers 2004), which starts TPM."""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import kernel
from clintopics.models.gibbs.dirichlet import resample_alpha
from clintopics.models.gibbs.draws import State, Weights, new_state, pick, total
from clintopics.models.notes import Ids, Ints, Notes

_WORD_PRIOR = 0.01
_SWEEPS_BETWEEN_PRIORS = 50


class _Counts(NamedTuple):
    word_topic: Weights  # [V, K]
    topic: Ints  # [K]
    inverse: Weights  # [K]: 1 / (topic + V * prior)
    note_topic: Weights  # [K], of the note at hand
    weights: Weights  # [K], scratch


class WordLda:
    def __init__(self, notes: Notes, topics: int, generator: np.random.Generator) -> None:
        self._words, self._starts = notes.words, notes.word_starts
        self._generator, self._state = generator, new_state(generator)
        self._sweeps = 0
        self.alpha = np.full(topics, 5.0 / topics)
        self.topics = generator.integers(topics, size=len(notes.words), dtype=np.int32)
        self.word_topic = np.zeros((notes.vocabulary_size, topics), np.float32)
        np.add.at(self.word_topic, (notes.words, self.topics), 1)

    def sweep(self) -> None:
        size = len(self.alpha)
        topic = self.word_topic.sum(axis=0, dtype=np.float64).astype(np.int64)
        inverse = (1 / (topic + len(self.word_topic) * _WORD_PRIOR)).astype(np.float32)
        scratch = np.empty((2, size), np.float32)
        counts = _Counts(self.word_topic, topic, inverse, scratch[0], scratch[1])
        alpha = self.alpha.astype(np.float32)
        _sweep(self._words, self._starts, self.topics, alpha, counts, self._state)
        self._sweeps += 1
        if self._sweeps % _SWEEPS_BETWEEN_PRIORS == 0:
            self.alpha = resample_alpha(self.alpha, self.topics, self._starts, self._generator)


@kernel
def _count(counts: _Counts, word: int, topic: int, change: int) -> None:
    counts.word_topic[word, topic] += change
    counts.note_topic[topic] += change
    counts.topic[topic] += change
    counts.inverse[topic] = 1 / (counts.topic[topic] + len(counts.word_topic) * _WORD_PRIOR)


@kernel
def _sweep(
    words: Ids, starts: Ints, topics: Ids, alpha: Weights, counts: _Counts, state: State
) -> None:
    in_note, weights, inverse = counts.note_topic, counts.weights, counts.inverse
    prior = np.float32(_WORD_PRIOR)
    for note in range(len(starts) - 1):
        for k in range(len(alpha)):
            in_note[k] = 0
        for i in range(starts[note], starts[note + 1]):
            in_note[topics[i]] += 1
        for i in range(starts[note], starts[note + 1]):
            _count(counts, words[i], topics[i], -1)
            of_word = counts.word_topic[words[i]]
            for k in range(len(alpha)):
                weights[k] = (in_note[k] + alpha[k]) * (of_word[k] + prior) * inverse[k]
            topics[i] = pick(weights, total(weights), topics[i], state)
            _count(counts, words[i], topics[i], 1)
