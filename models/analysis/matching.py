"""Pairs the topics of two models, such as tonight's and last night's."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from clintopics.models.notes import Ints, Reals


def similarities(now: Reals, before: Reals, earlier_ids: Ints) -> Reals:
    """Measures how similar each topic of one model is to each topic of another.

    The measure is the Bhattacharyya coefficient of the topics' distributions over words:

        similarity(p, q) = Σ_w √(p(w) q(w))

    It is 1 for equal topics, and 0 for topics without a word in common.

    `now` and `before` are weights [topics, words], which need not sum to 1. The vocabularies may
    differ: `earlier_ids` gives each column of `now` its column in `before`, or -1 for a new word.
    Returns [topics now, topics before].
    """
    in_both = earlier_ids >= 0
    roots_now = _root_probabilities(now)[:, in_both]
    roots_before = _root_probabilities(before)[:, earlier_ids[in_both]]
    return np.asarray((roots_now @ roots_before.T).clip(0, 1))


def match_topics(similarity: Reals, min_similarity: float) -> dict[int, int]:
    """Pairs the rows with the columns, one to one, so that their similarities sum highest.

    No pair has a similarity under `min_similarity`, so a topic may stay without a partner. Returns
    the column of each row that has one.
    """
    gains = np.where(similarity >= min_similarity, similarity, 0)
    rows, columns = linear_sum_assignment(gains, maximize=True)
    return {
        int(row): int(column)
        for row, column in zip(rows, columns, strict=True)
        if similarity[row, column] >= min_similarity
    }


def _root_probabilities(weights: Reals) -> Reals:
    totals = weights.sum(axis=1, keepdims=True).clip(1e-300)  # an empty topic stays all zero
    return np.asarray(np.sqrt(weights / totals))
