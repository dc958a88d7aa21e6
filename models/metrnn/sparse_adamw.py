"""Updates only the rows of the vocabulary that a step touched."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

_MEMORY = 0.999  # of the mean square, as Adam's second beta
_EPSILON = 1e-8


class Warmth(NamedTuple):
    """For training that goes on from learnt rows. Each is [rows, 1].

    A few steps tell nothing of a rare row's usual gradient, and Adam would push the row away at
    full speed whenever it is a sampled rival. So its mean square is at least its share of all.
    """

    shares: Tensor  # of the corpus's words
    gains: Tensor  # factors on the rate


class RowOptimizer:
    """Follows dense AdamW: a row catches up on its decays when it is next touched, and takes at
    once the step that momentum would have spread out. With `adagrad` it is AdaGrad."""

    def __init__(self, table: nn.Parameter, *, factor: float, decay: float, adagrad: bool) -> None:
        self._table = table.data.view(len(table), -1 if table.numel() else 0)
        self._shape = table.shape[1:]
        self._factor, self._decay, self._adagrad = factor, decay, adagrad
        self._squares = torch.zeros_like(self._table)
        self._steps, self._shrunk = 0, 0.0
        self._touched = self._table.new_zeros(len(table), 2, dtype=torch.float64)  # those two, then

    def take(self, rows: Tensor) -> Tensor:
        """A leaf, whose gradient `step` uses."""
        self._rows, self._then = rows, self._touched.index_select(0, rows)
        kept = (self._then[:, 1:] - self._shrunk).exp().float()
        self.leaf = (self._table.index_select(0, rows) * kept).view(len(rows), *self._shape)
        return self.leaf.requires_grad_()

    @torch.no_grad()
    def step(self, rate: float, warmth: Warmth | None = None) -> None:
        assert self.leaf.grad is not None
        rate, self._steps = rate * self._factor, self._steps + 1
        squares = self._squares.index_select(0, self._rows)
        gradient = self.leaf.grad.view_as(squares)
        if self._adagrad:
            spread = squares.addcmul_(gradient, gradient).sqrt()
        else:
            squares *= ((self._steps - self._then[:, :1]) * math.log(_MEMORY)).exp().float()
            spread = squares.addcmul_(gradient, gradient, value=1 - _MEMORY).sqrt()
            spread /= math.sqrt(1 - _MEMORY**self._steps)
        spread += _EPSILON
        if warmth:
            shares, gains = (part.index_select(0, self._rows) for part in warmth)
            spread = spread.maximum((shares * gradient.square().sum(0)).sqrt()) / gains
        values = self.leaf.view_as(squares).addcdiv(gradient, spread, value=-rate)
        self._table.index_copy_(0, self._rows, values)
        self._squares.index_copy_(0, self._rows, squares)
        for column, value in enumerate((self._steps, self._shrunk)):
            self._touched[:, column].index_fill_(0, self._rows, value)
        self._shrunk += rate * self._decay

    def state(self) -> dict[str, Tensor]:
        clock = torch.tensor([self._steps, self._shrunk], dtype=torch.float64)
        return {"squares": self._squares, "touched": self._touched, "clock": clock}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._squares.copy_(state["squares"])
        self._touched.copy_(state["touched"])
        self._steps, self._shrunk = int(state["clock"][0]), float(state["clock"][1])

    def catch_up(self) -> None:
        """Before the table is read whole."""
        self._table *= (self._touched[:, 1:] - self._shrunk).exp().float()
        self._touched[:, 1] = self._shrunk
