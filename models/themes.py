"""Lets a theme that arrives in new notes win a topic after a warm start.

A warm start keeps the earlier topics, and training seldom moves a whole topic to a new theme by
itself. So TPM and MeTRNN build a candidate topic from the words that are `bursting` in the new
notes, and make room for it by the `cheapest_merge` of two topics.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc, xlogy

from clintopics.models.analysis import coherence
from clintopics.models.notes import Mask, Notes, Reals

_MIN_LIFT = 3.0
_MAX_P_VALUE = 1e-5
# A theme that has only begun to arrive is small, so it counts as if it were this much larger.
_HEAD_START = 4.0
_WORDS_TO_JUDGE = 10


def bursting(notes: Notes, fresh: Mask) -> Mask:
    """Marks the places in `notes.words` where a fresh note uses a bursting word.

    A word bursts if its rate in the fresh notes is more than `_MIN_LIFT` times its rate in the
    others, and a binomial test rules out chance.
    """
    in_fresh_note = np.repeat(fresh, np.diff(notes.word_starts))  # [words]
    fresh_share = in_fresh_note.mean()
    counts = notes.word_counts()  # [V]
    fresh_counts = np.bincount(notes.words[in_fresh_note], minlength=notes.vocabulary_size)  # [V]
    other_counts = counts - fresh_counts

    is_lifted = fresh_counts * (1 - fresh_share) > _MIN_LIFT * other_counts * fresh_share
    p_values = bdtrc(np.maximum(fresh_counts - 1, 0), counts, fresh_share)
    bursts = is_lifted & (p_values < _MAX_P_VALUE)  # [V]
    return np.asarray(bursts[notes.words] & in_fresh_note)


def are_coherent(weights: Reals, notes: Notes) -> Mask:
    """Marks the topics of `weights` [K, V] whose commonest words meet more often than by chance.

    Only such a candidate may replace an old topic. Words that merely arrive together do not.
    """
    commonest = np.argsort(-weights, axis=1, kind="stable")[:, :_WORDS_TO_JUDGE]
    lists = [words[weights[k, words] > 0].tolist() for k, words in enumerate(commonest)]
    windows = coherence.WordWindows(lists, coherence.NPMI_WINDOW, notes.vocabulary_size)
    windows.add(notes.words, notes.word_starts)
    return np.array([npmi is None or npmi > 0 for npmi in windows.npmi()])


def cheapest_merge(counts: Reals, is_new: Mask, fixed: Sequence[int] = ()) -> tuple[int, int]:
    """Finds the two topics that lose the least likelihood by becoming one.

    `counts` [K, V] are the topics' words, and `is_new` [K] marks the candidates for a new theme.
    Returns the topic to keep and the topic to merge into it. An old topic is kept rather than a
    new one, and otherwise the larger. The `fixed` topics are in no merge, if two others are left.
    """
    counts = counts * np.where(is_new, _HEAD_START, 1)[:, None]
    topic_count = len(counts)
    apart = _log_likelihood(counts)  # [K]
    losses = np.full((topic_count, topic_count), np.inf)
    for k in range(1, topic_count):
        together = _log_likelihood(counts[k] + counts[:k])  # [k]
        losses[k, :k] = apart[k] + apart[:k] - together
    if topic_count - len(fixed) > 1:
        losses[list(fixed), :] = np.inf
        losses[:, list(fixed)] = np.inf

    pair = divmod(int(losses.argmin()), topic_count)
    kept, merged = sorted(pair, key=lambda k: (is_new[k], -counts[k].sum()))
    return kept, merged


def _log_likelihood(counts: Reals) -> Reals:
    """Computes the log-likelihood of each row's words under that row's own frequencies."""
    totals = counts.sum(axis=-1)
    return np.asarray(xlogy(counts, counts).sum(axis=-1) - xlogy(totals, totals))
