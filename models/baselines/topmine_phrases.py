"""ToPMine's phrases (El-Kishky et al. 2014).

`mine` counts the frequent n-grams of the training notes. `join_phrases` then cuts any note: it
starts from lone words, and keeps joining the two neighbours that occur together most significantly.
"""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import kernel
from clintopics.models.notes import Ids, Ints, Notes, Reals


class FrequentNgrams(NamedTuple):
    """The frequent n-grams. Their ids go by length, so the V words come first.

    The key of a longer n-gram is (the id of all but its last word) * V + its last word.
    """

    keys: Ints  # [n-grams - V], sorted
    counts: Ints  # [n-grams]

    def find(self, notes: Notes, longest: int) -> Ids:
        """Returns [longest, words]: the id of the n-gram of each length at each place, or -1."""
        ids = np.full((longest, len(notes.words)), -1, np.int32)
        ids[0] = notes.words
        for length in range(2, longest + 1):
            positions, keys = _candidates(notes, ids[length - 2], length)
            rows = np.searchsorted(self.keys, keys)
            is_frequent = np.append(self.keys, -1)[rows] == keys  # a row may lie past the end
            ids[length - 1, positions[is_frequent]] = notes.vocabulary_size + rows[is_frequent]
        return ids


def mine(notes: Notes, *, support: int, longest: int) -> FrequentNgrams:
    """Finds the n-grams that occur at least `support` times, in the notes of enough patients."""
    frequent_keys = np.zeros(0, np.int64)
    frequent_counts = notes.word_counts()
    shorter_ids = notes.words  # [words]: of the n-gram one word shorter that starts there, or -1
    for length in range(2, longest + 1):
        positions, keys = _candidates(notes, shorter_ids, length)
        distinct, rows, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_frequent = (counts >= support) & notes.widespread(rows, positions, len(distinct))

        ids = np.where(is_frequent, len(frequent_counts) + is_frequent.cumsum() - 1, -1)
        shorter_ids = np.full(len(notes.words), -1, np.int32)
        shorter_ids[positions] = ids[rows]
        frequent_keys = np.append(frequent_keys, distinct[is_frequent])
        frequent_counts = np.append(frequent_counts, counts[is_frequent])
    return FrequentNgrams(frequent_keys, frequent_counts)


def join_phrases(
    notes: Notes, frequent: FrequentNgrams, *, significance: float, longest: int
) -> Notes:
    """Returns the same words, cut into the phrases that the frequent n-grams suggest."""
    ids = frequent.find(notes, longest)  # [longest, words]
    # No phrase crosses a rare pair of words, so each run between two such pairs is cut by itself.
    run_starts = np.append(0, np.flatnonzero(ids[1] < 0) + 1)
    word_count = frequent.counts[: notes.vocabulary_size].sum()
    lengths = np.ones(len(notes.words), np.int64)
    counts = frequent.counts.astype(np.float64)
    _join_neighbours(ids, counts, word_count, significance, run_starts, lengths)
    return notes.cut_at(np.flatnonzero(lengths))


def _candidates(notes: Notes, shorter_ids: Ids, length: int) -> tuple[Ints, Ints]:
    """Returns the positions and keys of the n-grams of this length that could be frequent.

    Such an n-gram lies within one note, and is frequent without its first word and without its
    last.
    """
    is_candidate = np.zeros(len(shorter_ids), bool)
    is_candidate[:-1] = (shorter_ids[:-1] >= 0) & (shorter_ids[1:] >= 0)
    last_of_notes = notes.word_starts[notes.word_starts > 0] - 1
    is_candidate[last_of_notes] = False
    positions = np.flatnonzero(is_candidate)
    last_words = notes.words[positions + length - 1]
    return positions, shorter_ids[positions].astype(np.int64) * notes.vocabulary_size + last_words


@kernel
def _join_neighbours(
    ids: Ids, counts: Reals, word_count: int, significance: float, run_starts: Ints, lengths: Ints
) -> None:
    """Joins the most significant neighbours of each run, until no pair is significant.

    A pair's score is how many standard deviations its count lies above that of independent
    phrases. `lengths` [words] holds a phrase's length at its first word, and 0 at its others.
    """
    for run in range(len(run_starts) - 1):
        while True:
            best = -1
            best_score = significance
            left = run_starts[run]
            while left + lengths[left] < run_starts[run + 1]:
                right = left + lengths[left]
                length = lengths[left] + lengths[right]
                if length <= len(ids) and ids[length - 1, left] >= 0:
                    observed = counts[ids[length - 1, left]]
                    left_id = ids[lengths[left] - 1, left]
                    right_id = ids[lengths[right] - 1, right]
                    expected = counts[left_id] * counts[right_id] / word_count
                    score = (observed - expected) / np.sqrt(observed)
                    if score > best_score:
                        best = left
                        best_score = score
                left = right
            if best < 0:
                break
            right = best + lengths[best]
            lengths[best] += lengths[right]
            lengths[right] = 0
