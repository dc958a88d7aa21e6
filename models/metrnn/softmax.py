"""The output's softmax over C words, a few at a time, so that the logits are never held whole."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

# By whether on a GPU, and whether in training. Scoring on a CPU keeps them in its cache.
_LOGITS_AT_ONCE = {
    (False, False): 2**20,
    (False, True): 2**22,
    (True, False): 2**27,
    (True, True): 2**27,
}


def log_probabilities(
    features: Tensor, output: Tensor, bias: Tensor, targets: Tensor, *, training: bool
) -> Tensor:
    """[N], from features [N, F], weights [C, F] and a bias [C]."""
    mixed = training and features.is_cuda
    mixed = mixed and torch.cuda.is_bf16_supported(including_emulation=False)

    def logits_of(output: Tensor, bias: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16) if mixed else nullcontext():
            return functional.linear(features, output, bias).float()  # [N, some of C]

    def log_sum(output: Tensor, bias: Tensor) -> Tensor:
        if not training and features.is_cpu:  # quickest, unless a logit overflows
            sums = logits_of(output, bias).exp_().sum(-1).log_()
            if sums.isfinite().all():
                return sums
        logits = logits_of(output, bias)
        return logits[:, 0] - logits.log_softmax(-1)[:, 0]  # quicker than logsumexp

    size = max(1, _LOGITS_AT_ONCE[features.is_cuda, training] // len(features))
    if size >= len(bias):
        return -functional.cross_entropy(logits_of(output, bias), targets, reduction="none")
    # In training, the backward pass computes each chunk again.
    of_chunk = partial(checkpoint, log_sum, use_reentrant=False) if training else log_sum
    sums = torch.stack(list(map(of_chunk, output.split(size), bias.split(size))))
    own = (features * output.index_select(0, targets)).sum(-1) + bias.index_select(0, targets)
    return own - sums.logsumexp(0)


class SummedLogProbability(torch.autograd.Function):
    """Where only the sum is wanted, each chunk's gradient is known while its logits are at hand.

    What is constant along a lane comes in as that lane's bias, and so costs one row, not T.
    """

    @staticmethod
    def forward(
        context: Any, features: Tensor, output: Tensor, bias: Tensor, targets: Tensor, real: Tensor
    ) -> Tensor:
        """Features [B, T, F], weights [C, F], bias [B, C]; `real` [B, T] is 0 on padding."""
        (_, length, width), words = features.shape, len(output)
        size = max(1, _LOGITS_AT_ONCE[False, True] // 2 // (length * words))
        room, total = features.new_empty(size * length, words), features.new_zeros(())
        context.slopes = by_features, by_output, by_bias = (
            features.new_empty(features.shape),
            output.new_zeros(output.shape),
            torch.empty_like(bias),
        )
        for first in range(0, len(features), size):
            lanes = slice(first, first + size)
            rows, wanted = features[lanes].reshape(-1, width), targets[lanes].reshape(-1, 1)
            weights = real[lanes].reshape(-1, 1)
            errors = torch.mm(rows, output.T, out=room[: len(rows)])
            by_lane = errors.view(-1, length, words).add_(bias[lanes, None])
            chances = torch.softmax(errors, -1, out=errors).gather(1, wanted)
            total += (chances.clamp_min(1e-37).log() * weights).sum()
            errors.scatter_(1, wanted, chances - 1)
            by_features[lanes] = (errors @ output * weights).view(-1, length, width)
            by_output.addmm_(errors.T, rows * weights)
            by_bias[lanes] = (real[lanes, None] @ by_lane)[:, 0]
        return total

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(-upstream * slope for slope in context.slopes), None, None
