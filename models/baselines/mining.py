"""ToPMine's phrases (El-Kishky et al. 2014): frequent n-grams, joined from the bottom up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clintopics.models.compiled import kernel
from clintopics.models.notes import Ids, Ints, Notes


class Frequent(NamedTuple):
    """N-grams are numbered by length, the V words first."""

    keys: Ints  # of the longer ones, sorted: the number of all but the last word * V + that word
    uses: Ints  # of all

    def numbers(self, notes: Notes, longest: int) -> Ids:
        """[longest, words]: the number of the n-gram of each length at each place, or -1."""
        found = np.full((longest, len(notes.words)), -1, np.int32)
        found[0] = notes.words
        for length in range(2, longest + 1):
            places, keys = _candidates(notes, found[length - 2], length)
            rows = np.searchsorted(self.keys, keys)
            known = np.append(self.keys, -1)[rows] == keys
            found[length - 1, places[known]] = notes.vocabulary_size + rows[known]
        return found


def mine(notes: Notes, *, support: int, longest: int) -> Frequent:
    """An n-gram can be frequent only if both of its shorter ones are."""
    frequent, shorter = Frequent(np.zeros(0, np.int64), notes.word_counts()), notes.words
    for length in range(2, longest + 1):
        places, keys = _candidates(notes, shorter, length)
        keys, kinds, uses = np.unique(keys, return_inverse=True, return_counts=True)
        kept = (uses >= support) & notes.widespread(kinds, places, len(keys))
        shorter = np.full(len(notes.words), -1, np.int32)
        shorter[places] = np.where(kept, len(frequent.uses) + kept.cumsum() - 1, -1)[kinds]
        frequent = Frequent(*map(np.append, frequent, (keys[kept], uses[kept])))
    return frequent


def segment(notes: Notes, frequent: Frequent, *, significance: float, longest: int) -> Notes:
    numbers, lengths = frequent.numbers(notes, longest), np.ones(len(notes.words), np.int64)
    runs = np.append(0, np.flatnonzero(numbers[1] < 0) + 1)  # no phrase crosses a rare pair
    total = frequent.uses[: notes.vocabulary_size].sum()
    _join(numbers, frequent.uses.astype(np.float64), total, significance, runs, lengths)
    return notes.cut_at(np.flatnonzero(lengths))


def _candidates(notes: Notes, shorter: Ids, length: int) -> tuple[Ints, Ints]:
    """The places and keys of the n-grams that lie in one note, and have frequent parts."""
    possible = np.append((shorter[:-1] >= 0) & (shorter[1:] >= 0), False)[: len(shorter)]
    possible[notes.word_starts[notes.word_starts > 0] - 1] = False
    places = np.flatnonzero(possible)
    last = notes.words[places + length - 1]
    return places, shorter[places].astype(np.int64) * notes.vocabulary_size + last


@kernel
def _join(
    numbers: Ids, uses: NDArray[np.float64], total: int, least: float, runs: Ints, lengths: Ints
) -> None:
    """Joins the most significant neighbours until none is. `lengths` ends as 0 inside a phrase."""
    for run in range(len(runs) - 1):
        while True:
            best, best_score, left = -1, least, runs[run]
            while left + lengths[left] < runs[run + 1]:
                right = left + lengths[left]
                length = lengths[left] + lengths[right]
                if length <= len(numbers) and numbers[length - 1, left] >= 0:
                    seen = uses[numbers[length - 1, left]]
                    first, second = (
                        numbers[lengths[left] - 1, left],
                        numbers[lengths[right] - 1, right],
                    )
                    score = (seen - uses[first] * uses[second] / total) / np.sqrt(seen)
                    if score > best_score:
                        best, best_score = left, score
                left = right
            if best < 0:
                break
            right = best + lengths[best]
            lengths[best], lengths[right] = lengths[best] + lengths[right], 0
