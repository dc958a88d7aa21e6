"""Lets a theme that arrives in new notes win a topic from a warm start."""

import numpy as np
from scipy.special import bdtrc, xlogy

from clintopics.models.notes import Mask, Notes, Reals

_LEAST_LIFT = 3.0
_MOST_CHANCE = 1e-5
# A theme that has only begun to arrive is small, so it counts as if it were this much larger.
_HEAD_START = 4.0


def bursting(notes: Notes, fresh: Mask) -> Mask:
    """[all the notes' words]: those in fresh notes that these use far more than the others do."""
    is_fresh = np.repeat(fresh, np.diff(notes.word_starts))
    uses, share = notes.word_counts(), is_fresh.mean()
    new = np.bincount(notes.words[is_fresh], minlength=notes.vocabulary_size)
    lifted = new * (1 - share) > _LEAST_LIFT * (uses - new) * share
    burst = lifted & (bdtrc(np.maximum(new - 1, 0), uses, share) < _MOST_CHANCE)
    return np.asarray(burst[notes.words] & is_fresh)


def cheapest_merge(counts: Reals, newcomers: Mask) -> tuple[int, int]:
    """The two topics of counts [K, V] that lose least likelihood as one; the one to keep first."""

    def likelihood(rows: Reals) -> Reals:
        totals = rows.sum(axis=-1)
        return np.asarray(xlogy(rows, rows).sum(axis=-1) - xlogy(totals, totals))

    counts = counts * np.where(newcomers, _HEAD_START, 1)[:, None]
    alone, losses = likelihood(counts), np.full((len(counts), len(counts)), np.inf)
    for k in range(1, len(counts)):
        losses[k, :k] = alone[k] + alone[:k] - likelihood(counts[k] + counts[:k])
    pair = np.unravel_index(losses.argmin(), losses.shape)
    kept, merged = sorted(map(int, pair), key=lambda k: (newcomers[k], -counts[k].sum()))
    return kept, merged
