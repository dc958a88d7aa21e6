"""Pairs the topics of two models."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from clintopics.models.notes import Ints, Reals


def similarities(now: Reals, before: Reals, earlier_ids: Ints) -> Reals:
    """[K now, K before]: the Bhattacharyya coefficients of the topics' distributions over words.

    It is 1 for equal ones and 0 for those without a word in common. `earlier_ids` gives each of
    the present words its earlier column, or -1.
    """
    now, before = (np.sqrt(w / w.sum(axis=1, keepdims=True).clip(1e-300)) for w in (now, before))
    return np.asarray(
        (now[:, earlier_ids >= 0] @ before[:, earlier_ids[earlier_ids >= 0]].T).clip(0, 1)
    )


def matches(similarity: Reals, least: float) -> dict[int, int]:
    """One to one, with the highest sum of similarities, none of them under `least`."""
    pairs = linear_sum_assignment(np.where(similarity >= least, similarity, 0), maximize=True)
    return {int(a): int(b) for a, b in zip(*pairs, strict=True) if similarity[a, b] >= least}
