"""What the network reads in one step, on its device.

The softmax runs over C words: all V, or a step's candidates. U are the words of the batch's notes.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clintopics.models.metrnn.windows import Window, on_device
from clintopics.models.notes import Ints


class Step(NamedTuple):
    inputs: Tensor  # [B, T], into C
    targets: Tensor  # [B, T], into C
    own_targets: Tensor  # [B, T], into U
    real: Tensor  # [N]: the positions of the flattened [B * T] that are not padding
    metadata: Tensor  # [B, M]
    bags: Tensor  # [B, U]
    offset: int

    def at_real(self, values: Tensor) -> Tensor:
        flat = values.flatten(0, 1)
        return flat if len(flat) == len(self.real) else flat.index_select(0, self.real)


class Tables(NamedTuple):
    """The weights that have a row for each word."""

    embedding: Tensor  # [C, H]
    topic_words: Tensor  # [C, K]: W_θ
    metadata_words: Tensor  # [C, M]: W_m
    output: Tensor  # [C, H + K + M]: W_h beside those two, unless θ and x are blended into h
    bias: Tensor  # [C]
    recognition: Tensor  # [U, R]


class Memory(NamedTuple):
    """What the lanes remember of their notes between windows."""

    cell: Tensor  # [B, 2, H]: the hidden state, and an LSTM's cell
    bag: Tensor  # [B, U]: counts of the earlier words
    states: Tensor  # [B, at most pointer, H]: the last hidden states
    words: Tensor  # the word that followed each, after those before the first; into U


def step_of(window: Window, candidates: Ints | None, device: torch.device) -> Step:
    words = [window.inputs, window.targets]
    if candidates is not None:
        words = [np.searchsorted(candidates, ids) for ids in words]
    own = np.searchsorted(window.words, window.targets)
    inputs, targets, own_targets = on_device(np.stack([*words, own]), device)
    real, metadata, bags = (
        on_device(array, device)
        for array in (np.flatnonzero(window.real), window.metadata, window.bags)
    )
    return Step(inputs, targets, own_targets, real, metadata, bags, window.offset)
