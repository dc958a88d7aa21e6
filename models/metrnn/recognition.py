"""The distributions of θ: recognition (Eq. 9) and prior (Eq. 8). B lanes, T positions, K topics."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from clintopics.models.metrnn.steps import Step

UNITS = 128


class Gaussian(NamedTuple):
    """Over the logits of θ."""

    mean: Tensor  # [..., K]
    log_deviation: Tensor

    def divergence(self, other: "Gaussian") -> Tensor:
        spread = self.log_deviation - other.log_deviation
        shift = (self.mean - other.mean) / other.log_deviation.exp()
        return (((2 * spread).exp() + shift**2 - 1) / 2 - spread).sum(-1)

    def theta(self, *, sample: bool) -> Tensor:
        noise = torch.randn_like(self.mean) * self.log_deviation.exp() if sample else 0
        return (self.mean + noise).softmax(-1)


class Recognition(nn.Module):
    """q(θ | bag of words, x): two hidden layers, of which the first is linear in the bag."""

    def __init__(self, words: int, metadata: int, topics: int) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.randn(words, UNITS))
        self.metadata = nn.Parameter(torch.randn(metadata, UNITS) * 0.02)
        self.layers = nn.Sequential(
            nn.Linear(UNITS, UNITS),
            nn.GELU(),
            nn.Linear(UNITS, 2 * topics),
        )
        self.bias = nn.Parameter(torch.zeros(UNITS))

    def whole(self, bags: Tensor, rows: Tensor, metadata: Tensor) -> Gaussian:
        """`rows` are those of `words` that the columns of `bags` stand for."""
        return self._posterior((bags @ rows)[:, None], bags.sum(-1, keepdim=True), metadata)

    def prefixes(self, bags: Tensor, rows: Tensor, step: Step) -> Gaussian:
        """For each position, from `bags` and the step's earlier targets."""
        added = functional.embedding(step.own_targets[:, :-1], rows)
        before = bags @ rows if step.offset else rows.new_zeros(len(bags), rows.shape[1])
        sums = torch.cat([before[:, None], added], 1).cumsum(1)  # [B, T, R]
        lengths = torch.arange(step.offset, step.offset + sums.shape[1], device=sums.device)
        return self._posterior(sums, lengths, step.metadata)

    def _posterior(self, sums: Tensor, lengths: Tensor, metadata: Tensor) -> Gaussian:
        metadata = metadata[:, : len(self.metadata)]  # ProdLDA's takes none
        first = sums / lengths.clamp_min(1)[..., None] + (metadata @ self.metadata)[:, None]
        mean, log_deviation = self.layers(functional.gelu(first + self.bias)).chunk(2, -1)
        return Gaussian(mean, (log_deviation - 1).clamp(-8, 4))


class Prior(nn.Module):
    """p(θ | x): the Laplace approximation of Dirichlet(α), shifted by a network of x."""

    def __init__(self, metadata: int, topics: int, alpha: float) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.randn(metadata, UNITS) * 0.5)
        self.shift = nn.Parameter(torch.zeros(UNITS, topics))
        # Eq. 8 for a symmetric α, whose mean is zero. One topic would have no variance at all.
        self.log_deviation = math.log(max(1 - 1 / topics, 0.5) / alpha) / 2

    def forward(self, metadata: Tensor) -> Gaussian:
        mean = (torch.tanh(metadata @ self.hidden) @ self.shift)[:, None]  # [B, 1, K]
        return Gaussian(mean, torch.full_like(mean, self.log_deviation))
