"""Notes as arrays of word ids: what every model reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Ints = NDArray[np.int64]
Ids = NDArray[np.int32]
Reals = NDArray[np.float64]
Mask = NDArray[np.bool_]
Phrase = tuple[int, ...]


@dataclass(frozen=True)
class Notes:
    words: Ids  # all notes' words, end to end
    phrase_starts: Ints  # into words, and their number at the end
    note_starts: Ints  # into phrases, likewise
    metadata: sparse.csr_array  # [notes, M]
    vocabulary_size: int
    patients: Ints | None = None  # [notes]: equal for one patient's; by default all differ
    min_patients: int = 1  # that a phrase needs, for a model that finds its own to keep it

    def __len__(self) -> int:
        return len(self.note_starts) - 1

    @classmethod
    def from_phrases(
        cls,
        notes: Sequence[Sequence[Sequence[int]]],
        *,
        vocabulary_size: int,
        metadata: NDArray[np.float32] | None = None,
    ) -> Self:
        phrases = [phrase for note in notes for phrase in note]
        features = np.zeros((len(notes), 0), np.float32) if metadata is None else metadata
        return cls(
            np.array([word for phrase in phrases for word in phrase], np.int32),
            starts_of(np.array([len(phrase) for phrase in phrases], np.int64)),
            starts_of(np.array([len(note) for note in notes], np.int64)),
            sparse.csr_array(features),
            vocabulary_size,
        )

    @property
    def word_starts(self) -> Ints:
        """Where each note starts in `words`."""
        return self.phrase_starts[self.note_starts]

    def word_counts(self) -> Ints:
        return np.bincount(self.words, minlength=self.vocabulary_size)

    def bags(self) -> sparse.csr_array:
        """[notes, V]: the counts of each note's words."""
        entries = np.ones(len(self.words), np.float32), self.words, self.word_starts
        bags = sparse.csr_array(entries, (len(self), self.vocabulary_size), copy=True)
        bags.sum_duplicates()
        return bags

    def cut_at(self, starts: Ints) -> Self:
        """The same words in other phrases, which start at those places and wherever a note does."""
        opens = np.zeros(len(self.words) + 1, bool)
        opens[starts] = opens[self.word_starts] = True
        starts = np.flatnonzero(opens)
        notes = np.searchsorted(starts, self.word_starts)
        return replace(self, phrase_starts=starts, note_starts=notes)

    def halved(self) -> Self:
        """Each note as two, for completion: the first half of its phrases, and the rest."""
        twice, starts = np.arange(2 * len(self)) // 2, np.repeat(self.note_starts, 2)[:-1]
        starts[1::2] = (self.note_starts[:-1] + self.note_starts[1:]) // 2
        return replace(self, note_starts=starts, metadata=self.metadata[twice], patients=None)

    def chosen(self, notes: Ints) -> Self:
        phrases = spans(self.note_starts[notes], self.note_starts[notes + 1])
        starts, ends = self.phrase_starts[phrases], self.phrase_starts[phrases + 1]
        return replace(
            self,
            words=self.words[spans(starts, ends)],
            phrase_starts=starts_of(ends - starts),
            note_starts=starts_of(np.diff(self.note_starts)[notes]),
            metadata=self.metadata[notes],
            patients=None if self.patients is None else self.patients[notes],
        )

    def widespread(self, kinds: Ints, places: Ints, count: int) -> Mask:
        """[count]: which kinds, seen at those places in `words`, come from enough patients."""
        notes = np.searchsorted(self.word_starts, places, side="right") - 1
        if self.patients is not None:
            notes = np.unique(self.patients, return_inverse=True)[1][notes]
        distinct = np.unique(kinds.astype(np.int64) * len(self) + notes) // max(len(self), 1)
        return np.bincount(distinct, minlength=count) >= self.min_patients

    def distinct_phrases(self) -> tuple[list[Phrase], Ids]:
        """The distinct phrases, and for each phrase of the notes its number among them."""
        lengths = np.diff(self.phrase_starts)
        distinct: list[Phrase] = []
        numbers = np.empty(len(lengths), np.int32)
        for length in np.unique(lengths):
            which = np.flatnonzero(lengths == length)
            starts = self.phrase_starts[which]
            prefix = np.zeros(len(which), np.int64)
            for offset in range(length):
                extended = prefix * self.vocabulary_size + self.words[starts + offset]
                _, first, prefix = np.unique(extended, return_index=True, return_inverse=True)
            numbers[which] = prefix + len(distinct)
            distinct += map(tuple, self.words[starts[first, None] + np.arange(length)].tolist())
        return distinct, numbers


def starts_of(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def spans(starts: Ints, ends: Ints) -> Ints:
    """All the places of those ranges, end to end."""
    before = starts_of(ends - starts)
    return np.asarray(np.repeat(starts - before[:-1], ends - starts) + np.arange(before[-1]))
