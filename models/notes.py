"""Notes as arrays of word ids, which is what every model reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Ints = NDArray[np.int64]
Ids = NDArray[np.int32]
Reals = NDArray[np.float64]
Mask = NDArray[np.bool_]
Phrase = tuple[int, ...]  # the ids of its words

CONDITIONS = ("disorder", "finding")  # the groups of mentions that say what a patient has


@dataclass(frozen=True)
class Notes:
    """A set of notes, each a sequence of phrases, stored as flat arrays.

    A lone word is a phrase of length 1. The two notes [(4, 7), (2,)] and [(5,)] are stored as:

        words         = [4, 7, 2, 5]
        phrase_starts = [0, 2, 3, 4]
        note_starts   = [0, 2, 3]
    """

    words: Ids  # the words of all notes, end to end
    phrase_starts: Ints  # where each phrase starts in `words`, and then the number of words
    note_starts: Ints  # where each note starts among the phrases, and then the number of phrases
    metadata: sparse.csr_array  # [notes, M]: each note's metadata vector x
    vocabulary_size: int
    # [notes]: a number that one patient's notes share. Without it, each note is its own patient.
    patients: Ints | None = None
    # A model that finds its own phrases may keep only those that this many patients have.
    min_patients: int = 1
    # The group of each phrase that is an affirmed mention, such as "drug". Only training reads it.
    groups: Mapping[Phrase, str] = field(default_factory=dict)
    # The terms of each topic that a user has seeded, by its name. Only TPM's training reads it.
    seeds: Mapping[str, Sequence[Phrase]] = field(default_factory=dict)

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
        """Builds the arrays from nested lists: notes, their phrases, and the phrases' word ids."""
        phrases = [phrase for note in notes for phrase in note]
        if metadata is None:
            metadata = np.zeros((len(notes), 0), np.float32)
        return cls(
            words=np.array([word for phrase in phrases for word in phrase], np.int32),
            phrase_starts=starts_of(np.array([len(phrase) for phrase in phrases], np.int64)),
            note_starts=starts_of(np.array([len(note) for note in notes], np.int64)),
            metadata=sparse.csr_array(metadata),
            vocabulary_size=vocabulary_size,
        )

    @property
    def word_starts(self) -> Ints:
        """Where each note starts in `words`, and then the number of words: [notes + 1]."""
        return self.phrase_starts[self.note_starts]

    @property
    def phrase_notes(self) -> Ints:
        """The note in which each phrase stands: [phrases]."""
        return np.repeat(np.arange(len(self)), np.diff(self.note_starts))

    def has_known_word(self) -> Mask:
        """Marks the notes that have a word other than word 0, which is <unk>: [notes]."""
        known_so_far = starts_of((self.words != 0).astype(np.int64))
        return np.diff(known_so_far[self.word_starts]) > 0

    def word_counts(self) -> Ints:
        """Counts each word of the vocabulary over all notes: [V]."""
        return np.bincount(self.words, minlength=self.vocabulary_size)

    def bags(self) -> sparse.csr_array:
        """Counts each word in each note, which gives the notes' bags of words: [notes, V]."""
        ones = np.ones(len(self.words), np.float32)
        shape = (len(self), self.vocabulary_size)
        bags = sparse.csr_array((ones, self.words, self.word_starts), shape, copy=True)
        bags.sum_duplicates()
        return bags

    def cut_at(self, starts: Ints) -> Self:
        """Returns the same words cut into other phrases.

        A phrase starts at each of the given positions in `words`, and wherever a note starts.
        """
        is_start = np.zeros(len(self.words) + 1, bool)
        is_start[starts] = True
        is_start[self.word_starts] = True
        phrase_starts = np.flatnonzero(is_start)
        note_starts = np.searchsorted(phrase_starts, self.word_starts)
        return replace(self, phrase_starts=phrase_starts, note_starts=note_starts)

    def halved(self) -> Self:
        """Splits each note into two: the first half of its phrases, and the rest.

        Note n becomes the notes 2n and 2n + 1. Document completion infers the topic proportions
        from the first and scores the second.
        """
        middles = (self.note_starts[:-1] + self.note_starts[1:]) // 2
        note_starts = np.repeat(self.note_starts, 2)[:-1]
        note_starts[1::2] = middles
        each_twice = np.repeat(np.arange(len(self)), 2)
        return replace(
            self, note_starts=note_starts, metadata=self.metadata[each_twice], patients=None
        )

    def chosen(self, notes: Ints) -> Self:
        """Returns the notes with these indices, in the order given."""
        phrases = spans(self.note_starts[notes], self.note_starts[notes + 1])
        starts = self.phrase_starts[phrases]
        ends = self.phrase_starts[phrases + 1]
        return replace(
            self,
            words=self.words[spans(starts, ends)],
            phrase_starts=starts_of(ends - starts),
            note_starts=starts_of(np.diff(self.note_starts)[notes]),
            metadata=self.metadata[notes],
            patients=None if self.patients is None else self.patients[notes],
        )

    def sample(self, words: int) -> Self:
        """Returns evenly spaced notes with about that many words, or all if they have no more."""
        if len(self.words) <= words:
            return self
        count = max(1, len(self) * words // len(self.words))
        return self.chosen(np.arange(count) * len(self) // count)

    def widespread(self, kinds: Ints, places: Ints, count: int) -> Mask:
        """Marks the kinds of phrase that at least `min_patients` patients have: [count].

        The kinds are numbered from 0 to `count` - 1. Occurrence i is of the kind `kinds[i]`, and
        stands at the position `places[i]` in `words`.
        """
        notes = np.searchsorted(self.word_starts, places, side="right") - 1
        if self.patients is None:
            patients = notes
        else:
            _, patient_of_note = np.unique(self.patients, return_inverse=True)
            patients = patient_of_note[notes]
        # One integer stands for a pair of a kind and a patient, so that each pair counts once.
        pairs = np.unique(kinds.astype(np.int64) * len(self) + patients)
        kind_of_pair = pairs // max(len(self), 1)
        return np.bincount(kind_of_pair, minlength=count) >= self.min_patients

    def distinct_phrases(self) -> tuple[list[Phrase], Ids]:
        """Lists the distinct phrases, and gives each phrase of the notes its index in that list.

        The list is sorted by length, and then by the words' ids.
        """
        return self._distinct_phrases

    @cached_property
    def _distinct_phrases(self) -> tuple[list[Phrase], Ids]:
        lengths = np.diff(self.phrase_starts)
        distinct: list[Phrase] = []
        indices = np.empty(len(lengths), np.int32)
        for length in np.flatnonzero(np.bincount(lengths)):
            of_this_length = np.flatnonzero(lengths == length)
            starts = self.phrase_starts[of_this_length]
            # Number the distinct prefixes, one word longer each time, until they are whole phrases.
            first_words = self.words[starts]
            prefixes = (np.bincount(first_words) > 0).cumsum()[first_words] - 1
            for offset in range(1, length):
                extended = prefixes * self.vocabulary_size + self.words[starts + offset]
                _, prefixes = np.unique(extended, return_inverse=True)
            indices[of_this_length] = len(distinct) + prefixes
            examples = np.empty(prefixes.max() + 1, np.int64)
            examples[prefixes] = starts
            words = self.words[examples[:, None] + np.arange(length)]  # [phrases, length]
            distinct += map(tuple, words.tolist())
        return distinct, indices


def starts_of(lengths: Ints) -> Ints:
    """Returns where pieces of these lengths start when laid end to end, and then their total.

    For example, [2, 1, 3] gives [0, 2, 3, 6].
    """
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def spans(starts: Ints, ends: Ints) -> Ints:
    """Concatenates the ranges from each start up to its end.

    For example, the starts [5, 1] and the ends [7, 4] give [5, 6, 1, 2, 3].
    """
    lengths = ends - starts
    starts_in_result = starts_of(lengths)
    shifts = np.repeat(starts - starts_in_result[:-1], lengths)
    return np.asarray(shifts + np.arange(starts_in_result[-1]))
