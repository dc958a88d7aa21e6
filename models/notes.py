"""Notes as arrays of word ids: what every model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Ints = NDArray[np.int64]
Ids = NDArray[np.int32]
Reals = NDArray[np.float64]
Phrase = tuple[int, ...]


@dataclass(frozen=True)
class Notes:
    words: Ids  # all notes' words, end to end
    phrase_starts: Ints  # into words, and their number at the end
    note_starts: Ints  # into phrases, likewise
    metadata: sparse.csr_array  # [notes, M]
    vocabulary_size: int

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
