"""AdamW for a table with a row for each word, of which one step uses only a few rows.

Dense AdamW without momentum updates every row w, with its gradient g, at every step t:

    w ← w (1 - rate · decay)
    v ← β₂ v + (1 - β₂) g²
    w ← w - rate · g / (√(v / (1 - β₂ᵗ)) + ε)

A row that the step did not use has g = 0, so only w and v shrink. That can wait: each row remembers
when it was last used, and catches up on both when it is next used. There is no momentum, because it
would move unused rows. A row takes at once the step that momentum would have spread out.

With `adagrad` the rule is AdaGrad's, with the same weight decay: v ← v + g², and
w ← w - rate · g / (√v + ε).
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

_BETA_2 = 0.999
_EPSILON = 1e-8

# The columns of `SparseAdamW._last_used`.
_STEPS = 0
_DECAY = 1


class WarmStartRates(NamedTuple):
    """Adjusts each word's rate when training continues from rows that are already learnt."""

    # [V, 1]: each word's share of the corpus. A few steps say nothing about a rare word's usual
    # gradient, so Adam would push its row away at full speed whenever it is sampled as a wrong
    # answer. Its v is therefore at least this share of the squared gradients of all rows.
    frequencies: Tensor
    # [V, 1]: a factor on the rate, which is larger for a word that is mostly used in new notes.
    factors: Tensor


class SparseAdamW:
    """Trains one table. Each step calls `take`, computes the gradient, and calls `step`."""

    taken: Tensor  # the rows that `take` last returned

    def __init__(
        self, table: nn.Parameter, *, rate_factor: float, weight_decay: float, adagrad: bool
    ) -> None:
        self._row_shape = table.shape[1:]  # empty for a bias
        self._table = table.data.view(len(table), math.prod(self._row_shape))
        self._rate_factor = rate_factor
        self._weight_decay = weight_decay
        self._adagrad = adagrad
        self._squares = torch.zeros_like(self._table)  # v
        self._steps = 0  # t
        self._total_decay = 0.0  # the sum of rate · decay over all steps
        # [V, 2]: what those two were when each row was last used.
        self._last_used = self._table.new_zeros(len(table), 2, dtype=torch.float64)

    def take(self, rows: Tensor) -> Tensor:
        """Returns an up-to-date copy of these rows, whose gradient the next `step` applies."""
        self._rows = rows
        self._rows_last_used = self._last_used.index_select(0, rows)
        values = self._table.index_select(0, rows) * self._pending_decay(self._rows_last_used)
        self.taken = values.view(len(rows), *self._row_shape).requires_grad_()
        return self.taken

    @torch.no_grad()
    def step(self, rate: float, warm_start: WarmStartRates | None = None) -> None:
        """Updates the rows that were taken, by their gradient."""
        assert self.taken.grad is not None
        rate = rate * self._rate_factor
        self._steps += 1
        squares = self._squares.index_select(0, self._rows)
        gradient = self.taken.grad.view_as(squares)

        if self._adagrad:
            squares.addcmul_(gradient, gradient)
            denominator = squares.sqrt()
        else:
            elapsed = self._steps - self._rows_last_used[:, _STEPS, None]
            squares *= (elapsed * math.log(_BETA_2)).exp().float()  # β₂ to the power `elapsed`
            squares.addcmul_(gradient, gradient, value=1 - _BETA_2)
            denominator = squares.sqrt()
            denominator /= math.sqrt(1 - _BETA_2**self._steps)
        denominator += _EPSILON

        if warm_start is not None:
            frequencies = warm_start.frequencies.index_select(0, self._rows)
            factors = warm_start.factors.index_select(0, self._rows)
            least = (frequencies * gradient.square().sum(0)).sqrt()
            denominator = denominator.maximum(least) / factors

        values = self.taken.view_as(squares).addcdiv(gradient, denominator, value=-rate)
        self._table.index_copy_(0, self._rows, values)
        self._squares.index_copy_(0, self._rows, squares)
        self._last_used[:, _STEPS].index_fill_(0, self._rows, self._steps)
        self._last_used[:, _DECAY].index_fill_(0, self._rows, self._total_decay)
        self._total_decay += rate * self._weight_decay

    def catch_up(self) -> None:
        """Applies the pending weight decay to all rows. Call it before the whole table is read."""
        self._table *= self._pending_decay(self._last_used)
        self._last_used[:, _DECAY] = self._total_decay

    def state(self) -> dict[str, Tensor]:
        """Returns the optimiser's state, under the names that checkpoints use."""
        clock = torch.tensor([self._steps, self._total_decay], dtype=torch.float64)
        return {"squares": self._squares, "touched": self._last_used, "clock": clock}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Continues from what `state` returned."""
        self._squares.copy_(state["squares"])
        self._last_used.copy_(state["touched"])
        self._steps = int(state["clock"][_STEPS])
        self._total_decay = float(state["clock"][_DECAY])

    def _pending_decay(self, last_used: Tensor) -> Tensor:
        """Returns the factor [rows, 1] by which rows have shrunk since they were last used.

        The product of (1 - rate · decay) over the steps is very nearly exp(-Σ rate · decay).
        """
        return (last_used[:, _DECAY, None] - self._total_decay).exp().float()
