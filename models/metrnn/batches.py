"""Cuts notes into what the network reads in one step.

A *batch* is a set of notes of similar length, which are read side by side. A *window* is a stretch
of positions of a batch, and gradients do not cross from one window into the next (truncated
backpropagation through time). A *step* is a window as tensors on the network's device.

A note of n words has n + 1 positions. With E for the end token, which also opens a note, a batch of
the notes "a b c d e" and "f g h" has these two windows of 3 positions:

    inputs    E a b | c d e        targets    a b c | d e E
              E f g | h . .                   f g h | E . .        (. is padding)

The letters in shapes are explained in `model.py`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clintopics.models.devices import on_device
from clintopics.models.notes import Ints, Mask, Notes


class Step(NamedTuple):
    """A window as tensors on the network's device."""

    inputs: Tensor  # [B, T]: the word before each target, as an index into the softmax's C words
    targets: Tensor  # [B, T]: the word to predict, likewise
    bag_columns: Tensor  # [B, T]: the word to predict, as an index into the batch's U words
    mask: Tensor  # [B, T]: 0 on padding, and 1 elsewhere
    positions: Tensor  # [N]: where the flattened mask is 1
    lengths: Tensor  # [B]: the number of positions of each whole note
    metadata: Tensor  # [B, M]
    bags: Tensor  # [B, U]: the counts of each whole note's words
    offset: int  # the number of positions in the batch's earlier windows

    def without_padding(self, values: Tensor) -> Tensor:
        """Flattens `values` [B, T, ...] and drops the padding: [N, ...]."""
        flat = values.flatten(0, 1)
        if len(flat) == len(self.positions):
            return flat
        return flat.index_select(0, self.positions)


@dataclass(frozen=True)
class Window:
    """T positions of each of B notes, the longest note first, as NumPy arrays."""

    inputs: Ints  # [B, T]: the id of the word before each target
    targets: Ints  # [B, T]: the id of the word to predict
    corpus_positions: Ints  # [B, T]: each one's index among the positions of all notes, end to end
    offset: int  # the number of positions in the batch's earlier windows
    lengths: Ints  # [B]: the number of positions of each whole note
    metadata: NDArray[np.float32]  # [B, M]
    words: Ints  # [U]: the distinct words of the batch's whole notes, sorted
    bags: NDArray[np.float32]  # [B, U]: their counts in each whole note

    @property
    def mask(self) -> Mask:
        """The positions that are not padding: [B, T]."""
        positions = self.offset + np.arange(self.targets.shape[1])
        return positions < self.lengths[:, None]

    def shard(self, rank: int, processes: int) -> Self:
        """Returns the notes that one of several processes reads. They take the notes in turn."""
        notes = slice(rank, None, processes)
        return replace(
            self,
            inputs=self.inputs[notes],
            targets=self.targets[notes],
            corpus_positions=self.corpus_positions[notes],
            lengths=self.lengths[notes],
            metadata=self.metadata[notes],
            bags=self.bags[notes],
        )

    def to_step(self, device: torch.device, candidates: Ints | None = None) -> Step:
        """Moves the window to a device. `candidates` are the sorted words of a sampled softmax."""
        inputs = self.inputs
        targets = self.targets
        if candidates is not None:
            inputs = np.searchsorted(candidates, inputs)
            targets = np.searchsorted(candidates, targets)
        mask = self.mask
        return Step(
            inputs=on_device(inputs, device),
            targets=on_device(targets, device),
            bag_columns=on_device(np.searchsorted(self.words, self.targets), device),
            mask=on_device(mask.astype(np.float32), device),
            positions=on_device(np.flatnonzero(mask), device),
            lengths=on_device(self.lengths, device),
            metadata=on_device(self.metadata, device),
            bags=on_device(self.bags, device),
            offset=self.offset,
        )


def make_batches(notes: Notes, indices: Ints, *, batch_size: int, window: int) -> list[Ints]:
    """Groups the notes with these indices into batches, from the longest note to the shortest.

    Notes of similar length need almost no padding. A window of a batch holds about
    `batch_size * window` positions, so a batch of short notes has more than `batch_size` of them.
    """
    lengths = np.diff(notes.word_starts) + 1
    longest_first = indices[np.argsort(-lengths[indices], kind="stable")]
    batches = []
    first = 0
    while first < len(longest_first):
        width = _window_width(lengths[longest_first[first]], window)
        count = max(1, batch_size * window // width)
        batches.append(longest_first[first : first + count])
        first += count
    return batches


def make_windows(notes: Notes, batch: Ints, window: int) -> Iterator[Window]:
    """Cuts a batch, whose longest note is first, into windows of at most `window` positions.

    A note that has ended is left out of the later windows.
    """
    starts = notes.phrase_starts[notes.note_starts[batch]]  # [B], into notes.words
    ends = notes.phrase_starts[notes.note_starts[batch + 1]]
    word_counts = ends - starts
    lengths = word_counts + 1
    longest = lengths[0]

    # Each note is a row: an end token, its words, and end tokens to fill the row.
    rows, columns = np.nonzero(np.arange(longest) < word_counts[:, None])
    words = notes.words[starts[rows] + columns]
    tokens = np.full((len(batch), longest + 1), notes.vocabulary_size)
    tokens[rows, columns + 1] = words

    # The bags have a column only for each word that the batch has, and for the end token.
    distinct = np.flatnonzero(np.bincount(tokens.ravel()))  # [U]
    flat_indices = rows * len(distinct) + np.searchsorted(distinct, words)
    flat_bags = np.bincount(flat_indices, minlength=len(batch) * len(distinct))
    bags = flat_bags.reshape(len(batch), -1).astype(np.float32)

    metadata = notes.metadata[batch].toarray()
    first_positions = starts + batch  # each earlier note has one position more than it has words
    width = _window_width(longest, window)
    for offset in range(0, longest, width):
        end = min(offset + width, longest)
        unfinished = int((lengths > offset).sum())
        yield Window(
            inputs=tokens[:unfinished, offset:end],
            targets=tokens[:unfinished, offset + 1 : end + 1],
            corpus_positions=first_positions[:unfinished, None] + np.arange(offset, end),
            offset=offset,
            lengths=lengths[:unfinished],
            metadata=metadata[:unfinished],
            words=distinct,
            bags=bags[:unfinished],
        )


def _window_width(length: int, window: int) -> int:
    """Returns the width that cuts `length` positions evenly into the fewest windows."""
    count = math.ceil(length / window)
    return math.ceil(length / count)
