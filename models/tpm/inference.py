"""Each word's probability in every topic, for phrases that training may never have seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clintopics.models.compiled import kernel
from clintopics.models.notes import Ids, Ints, Phrase, Reals, starts_of
from clintopics.models.tpm.draws import Weights
from clintopics.models.tpm.restaurants import Seating
from clintopics.models.tpm.sparse import CUSTOMERS, TABLES, TOPIC
from clintopics.models.tpm.tree import Ngrams


@dataclass(frozen=True)
class Predictions:
    probabilities: Weights  # [the phrases' words, K]
    starts: Ints  # of each phrase among those

    def whole(self) -> Reals:
        """[phrases, K]: the log-probability of each."""
        logs = np.log(self.probabilities, dtype=np.float64)
        return np.add.reduceat(logs, self.starts[:-1]) if len(logs) else logs

    def scores(self, theta: Reals, numbers: Ids, firsts: Ints, ends: Ints, words: int) -> Reals:
        """The log-probability of each word in those ranges of phrases, under each range's θ."""
        scores = np.empty(words)
        given = self.probabilities, self.starts, theta, numbers, firsts, ends
        _score(*given, np.empty(theta.shape[1]), scores)
        return scores


def predict(
    seating: Seating, ngrams: Ngrams, phrases: Sequence[Phrase], topics: int
) -> Predictions:
    starts = starts_of(np.array([len(phrase) for phrase in phrases], np.int64))
    words = np.array([word for phrase in phrases for word in phrase], np.int64)
    steps = []
    for phrase, first in zip(phrases, starts.tolist(), strict=False):
        for end in range(1, len(phrase)):
            for start in range(end - 1, -1, -1):
                if (restaurant := ngrams.restaurants.get(phrase[start:end])) is None:
                    break
                steps.append(
                    (first + end, restaurant, ngrams.dishes.get(phrase[start : end + 1], -1))
                )
    root = seating.root
    rows = root.own[words] * root.inverse + root.smoothing
    _descend_all(
        seating, np.array(steps, np.int64).reshape(-1, 3), rows, np.empty(topics, np.float32)
    )
    return Predictions(np.ascontiguousarray(rows[:, :topics]), starts)


@kernel
def _descend(
    seating: Seating, restaurant: int, dish: int, result: Weights, inverse: Weights
) -> None:
    """Turns `result` from the parent's probabilities into the dish's (Eq. 3).

    A topic without customers in the restaurant keeps the parent's. Dish -1 is one never served.
    """
    depth = seating.tree.depth[restaurant]
    d, b = np.float32(seating.discount[depth]), np.float32(seating.concentration[depth])
    spans, entries, _ = seating.restaurants
    for slot in range(spans[restaurant, 0], spans[restaurant, 1]):
        k = entries[slot, TOPIC]
        inverse[k] = np.float32(1) / (b + np.float32(entries[slot, CUSTOMERS]))
        result[k] *= (b + d * np.float32(entries[slot, TABLES])) * inverse[k]
    if dish >= 0:
        spans, entries, _ = seating.dishes
        for slot in range(spans[dish, 0], spans[dish, 1]):
            own = np.float32(entries[slot, CUSTOMERS]) - d * np.float32(entries[slot, TABLES])
            result[entries[slot, TOPIC]] += own * inverse[entries[slot, TOPIC]]


@kernel
def _descend_all(seating: Seating, steps: Ints, rows: Weights, scratch: Weights) -> None:
    for step in steps:
        _descend(seating, step[1], step[2], rows[step[0]], scratch)


@kernel
def _score(
    probabilities: Weights,
    starts: Ints,
    theta: Reals,
    numbers: Ids,
    firsts: Ints,
    ends: Ints,
    belief: Reals,
    scores: Reals,
) -> None:
    """A phrase has one topic, so its earlier words sharpen the `belief` about which."""
    done = 0
    for note in range(len(firsts)):
        for phrase in numbers[firsts[note] : ends[note]]:
            total = 1.0
            for row in range(starts[phrase], starts[phrase + 1]):
                before, scale, total = (
                    theta[note] if row == starts[phrase] else belief,
                    1 / total,
                    0.0,
                )
                for k in range(len(belief)):
                    belief[k] = before[k] * scale * probabilities[row, k]
                    total += belief[k]
                scores[done] = np.log(total)
                done += 1
