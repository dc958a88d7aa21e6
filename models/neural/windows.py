"""Cuts notes into windows for truncated backpropagation, several notes side by side."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clintopics.models.notes import Ints, Notes


@dataclass(frozen=True)
class Window:
    """B lanes, each T positions of one note. A note's last position predicts the end token."""

    inputs: Tensor  # [B, T]: the word before each target; the end token opens a note
    targets: Tensor  # [B, T]
    real: Tensor  # [N]: the positions of the flattened [B * T] that are not padding
    positions: Tensor  # [B, T]: how many of the note's words come before
    sizes: Tensor  # [B]: the notes' positions in all
    metadata: Tensor  # [B, M]
    lanes: Tensor  # [B]: which lane of the window before each one continues or takes over
    notes: Ints  # [B]
    slots: Ints  # [N]: where the real positions lie when all notes' are laid end to end


def windows(
    notes: Notes, order: Ints, *, lanes: int, length: int, device: torch.device
) -> Iterator[Window]:
    """A lane takes the next note in `order` when its own has ended, and closes if none is left."""
    end = notes.vocabulary_size
    sizes = np.diff(notes.word_starts) + 1
    starts = notes.word_starts[:-1] + np.arange(len(notes))
    # With an end token after every note, the one before a note also opens it.
    tokens = np.insert(notes.words, notes.word_starts[1:], end)

    def on_device(array: Ints) -> Tensor:
        return torch.from_numpy(array).long().to(device)

    current, taken = order[:lanes].copy(), min(lanes, len(order))
    offsets, kept = np.zeros(len(current), np.int64), np.arange(len(current))
    while len(current):
        positions = offsets[:, None] + np.arange(min(length, (sizes[current] - offsets).max()))
        real = positions < sizes[current, None]
        slots = starts[current, None] + np.minimum(positions, sizes[current, None] - 1)
        yield Window(
            inputs=on_device(tokens[slots - 1]),
            targets=on_device(tokens[slots]),
            real=on_device(np.flatnonzero(real)),
            positions=on_device(positions),
            sizes=on_device(sizes[current]),
            metadata=torch.from_numpy(notes.metadata[current].toarray()).to(device),
            lanes=on_device(kept),
            notes=current.copy(),
            slots=slots[real],
        )
        offsets += length
        ended = np.flatnonzero(offsets >= sizes[current])
        following = order[taken : taken + len(ended)]
        current[ended[: len(following)]], offsets[ended] = following, 0
        taken += len(following)
        kept = np.delete(np.arange(len(current)), ended[len(following) :])
        current, offsets = current[kept], offsets[kept]


def bags(notes: Notes, which: Ints, device: torch.device) -> Tensor:
    """[len(which), V + 1]: those notes' word counts."""
    counts = np.zeros((len(which), notes.vocabulary_size + 1), np.float32)
    starts = notes.phrase_starts[notes.note_starts[which]]
    ends = notes.phrase_starts[notes.note_starts[which + 1]]
    for row, start, end in zip(counts, starts, ends, strict=True):
        row[:] = np.bincount(notes.words[start:end], minlength=len(row))
    return torch.from_numpy(counts).to(device)
