"""Each word's probability in every topic, for phrases that training may never have seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clintopics.models.compiled import kernel
from clintopics.models.gibbs.draws import Weights
from clintopics.models.gibbs.restaurants import Seating
from clintopics.models.gibbs.tree import Ngrams
from clintopics.models.gibbs.weighing import Scratch, descend, new_scratch
from clintopics.models.notes import Ids, Ints, Phrase, Reals, starts_of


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
    _descend_all(seating, np.array(steps, np.int64).reshape(-1, 3), rows, new_scratch(topics, 1))
    return Predictions(np.ascontiguousarray(rows[:, :topics]), starts)


@kernel
def _descend_all(seating: Seating, steps: Ints, rows: Weights, scratch: Scratch) -> None:
    for step in steps:
        descend(seating, step[1], step[2], rows[step[0]], scratch.inverse)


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
