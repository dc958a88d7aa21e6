"""Cuts notes into windows for truncated backpropagation, with notes of like length side by side."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clintopics.models.notes import Ints, Mask, Notes


@dataclass(frozen=True)
class Window:
    """B lanes, each T positions of one note, the longest note first. It lives on the host.

    A note's last position predicts the end token, which also opens it.
    """

    inputs: Ints  # [B, T]: the word before each target
    targets: Ints  # [B, T]
    slots: Ints  # [B, T]: where the positions lie when all notes' are laid end to end
    offset: int  # how many positions of each note came before
    sizes: Ints  # [B]: the notes' positions in all
    metadata: NDArray[np.float32]  # [B, M]
    words: Ints  # [U]: the distinct words of the batch's notes, sorted
    bags: NDArray[np.float32]  # [B, U]: their counts in each whole note

    @property
    def real(self) -> Mask:
        """[B, T]: the positions that are not padding."""
        return self.offset + np.arange(self.targets.shape[1]) < self.sizes[:, None]

    def share(self, lanes: slice) -> Self:
        names = "inputs", "targets", "slots", "sizes", "metadata", "bags"
        return replace(self, **{name: getattr(self, name)[lanes] for name in names})


def batches(notes: Notes, order: Ints, *, lanes: int, length: int) -> list[Ints]:
    """Each fills about lanes * length positions of a window, so short notes get more lanes."""
    sizes = np.diff(notes.word_starts) + 1
    order = order[np.argsort(-sizes[order], kind="stable")]
    found, first = [], 0
    while first < len(order):
        count = max(1, lanes * length // _width(sizes[order[first]], length))
        found.append(order[first : first + count])
        first += count
    return found


def windows(notes: Notes, batch: Ints, length: int) -> Iterator[Window]:
    starts = notes.phrase_starts[notes.note_starts[batch]]
    sizes = notes.phrase_starts[notes.note_starts[batch + 1]] - starts + 1
    # An end token, then the words, then end tokens.
    tokens = np.full((len(batch), sizes[0] + 1), notes.vocabulary_size)
    lane, place = np.nonzero(np.arange(sizes[0]) < sizes[:, None] - 1)
    tokens[lane, place + 1] = notes.words[starts[lane] + place]
    words = np.flatnonzero(np.bincount(tokens.ravel()))
    cells = lane * len(words) + np.searchsorted(words, tokens[lane, place + 1])
    bags = np.bincount(cells, minlength=len(batch) * len(words)).reshape(len(batch), -1)
    metadata, counts = notes.metadata[batch].toarray(), bags.astype(np.float32)
    width = _width(sizes[0], length)
    for offset in range(0, sizes[0], width):
        live, end = int((sizes > offset).sum()), min(offset + width, sizes[0])
        inputs, targets = tokens[:live, offset:end], tokens[:live, offset + 1 : end + 1]
        slots = (starts + batch)[:live, None] + np.arange(offset, end)
        yield Window(
            inputs, targets, slots, offset, sizes[:live], metadata[:live], words, counts[:live]
        )


def on_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """From pinned memory, so that the host does not wait for the GPU."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _width(size: int, length: int) -> int:
    """Windows of equal width, none wider than `length`."""
    return int(-(-size // -(-size // length)))
