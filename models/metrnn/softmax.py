"""Three fast ways to compute the softmax over the vocabulary, which is most of the model's work.

Written plainly, the log-probabilities of N target words are

    logits = features @ weights.T + bias            # [N, C]
    logits.log_softmax(-1)[range(N), targets]       # [N]

    log_probabilities          gives the same, without ever holding all the logits
    summed_log_probabilities   gives their sum, and computes its gradient in the same pass
    CandidateSampler           draws a sample of the words, over which training takes the softmax

F is the number of features. The other letters in shapes are explained in `model.py`.
"""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from clintopics.models.notes import Ints

# How many logits are held at once. When scoring on a CPU, they are few enough to stay in its cache.
_CHUNK_SCORING_ON_CPU = 2**19
_CHUNK_TRAINING_ON_CPU = 2**22
_CHUNK_ON_GPU = 2**27


def log_probabilities(
    features: Tensor, weights: Tensor, bias: Tensor, targets: Tensor, *, training: bool
) -> Tensor:
    """Returns the log-probability of each target [N], taking the words a chunk at a time.

    The shapes are `features` [N, F], `weights` [C, F], `bias` [C] and `targets` [N].
    """
    if features.is_cuda:
        logits_per_chunk = _CHUNK_ON_GPU
    else:
        logits_per_chunk = _CHUNK_TRAINING_ON_CPU if training else _CHUNK_SCORING_ON_CPU
    words_per_chunk = max(1, logits_per_chunk // len(features))
    if words_per_chunk >= len(bias):
        logits = _logits(features, weights, bias, training)
        return -functional.cross_entropy(logits, targets, reduction="none")

    log_sums = []
    for chunk in zip(weights.split(words_per_chunk), bias.split(words_per_chunk), strict=True):
        if training:
            # The backward pass computes the chunk's logits again, and so need not keep them.
            log_sum = checkpoint(_log_sum_exp, features, *chunk, training, use_reentrant=False)
        else:
            log_sum = _log_sum_exp(features, *chunk, training)
        log_sums.append(log_sum)
    log_denominators = torch.stack(log_sums).logsumexp(0)  # [N]
    target_products = (features * weights.index_select(0, targets)).sum(-1)  # [N]
    return target_products + bias.index_select(0, targets) - log_denominators


def _logits(features: Tensor, weights: Tensor, bias: Tensor, training: bool) -> Tensor:
    """Returns the logits [N, C]. Training on a GPU multiplies in bfloat16, if the GPU has it."""
    in_bfloat16 = (
        training and features.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    )
    with torch.autocast("cuda", torch.bfloat16) if in_bfloat16 else nullcontext():
        return functional.linear(features, weights, bias).float()


def _log_sum_exp(features: Tensor, weights: Tensor, bias: Tensor, training: bool) -> Tensor:
    """Returns log Σ exp(logits) over the given words: [N]."""
    if not training and features.is_cpu:
        # Working in place is the quickest way, and is right unless an exponential is out of range.
        log_sums = _logits(features, weights, bias, training).exp_().sum(-1).log_()
        if log_sums.isfinite().all():
            return log_sums
    # Any logit minus its log-softmax is the log of the sum. That is quicker than logsumexp.
    logits = _logits(features, weights, bias, training)
    return logits[:, 0] - logits.log_softmax(-1)[:, 0]


def summed_log_probabilities(
    features: Tensor, weights: Tensor, bias: Tensor, targets: Tensor, mask: Tensor, *, varying: int
) -> Tensor:
    """Returns the sum of the targets' log-probabilities, for training on a CPU.

    The shapes are `features` [B, T, F], `weights` [C, F], `bias` [C], and `targets` and `mask`
    [B, T]. Only the first `varying` features may change within a note. The others are multiplied
    by their weights once for each note, and not T times.
    """
    varying_weights, constant_weights = weights.tensor_split([varying], 1)
    note_bias = functional.linear(features[:, 0, varying:], constant_weights, bias)  # [B, C]
    total: Tensor = _SummedLogProbabilities.apply(  # type: ignore[no-untyped-call]
        features[..., :varying], varying_weights.contiguous(), note_bias, targets, mask
    )
    return total


class _SummedLogProbabilities(torch.autograd.Function):
    """Computes the sum and its gradient together, a few notes at a time.

    The gradient of the negative sum by the logits is softmax(logits) - one_hot(targets), here
    called the errors. It is known as soon as the logits are, so they are computed only once, and
    are then overwritten by the next notes'.
    """

    @staticmethod
    def forward(
        context: Any, features: Tensor, weights: Tensor, bias: Tensor, targets: Tensor, mask: Tensor
    ) -> Tensor:
        """Returns the sum, and keeps the gradients. Here `bias` is [B, C]."""
        notes, width, feature_count = features.shape
        words = len(weights)
        notes_per_chunk = max(1, _CHUNK_TRAINING_ON_CPU // 2 // (width * words))
        buffer = features.new_empty(notes_per_chunk * width, words)

        total = features.new_zeros(())
        features_gradient = features.new_empty(features.shape)
        weights_gradient = weights.new_zeros(weights.shape)
        bias_gradient = torch.empty_like(bias)
        for first in range(0, notes, notes_per_chunk):
            chunk = slice(first, first + notes_per_chunk)  # b notes, with n = b * T positions
            chunk_features = features[chunk].reshape(-1, feature_count)  # [n, F]
            chunk_targets = targets[chunk].reshape(-1, 1)  # [n, 1]
            chunk_mask = mask[chunk].reshape(-1, 1)  # [n, 1]

            # The logits, the probabilities and the errors take turns in the same buffer.
            logits = torch.mm(chunk_features, weights.T, out=buffer[: len(chunk_features)])
            logits.view(-1, width, words).add_(bias[chunk, None])
            probabilities = torch.softmax(logits, -1, out=logits)  # [n, C]
            of_targets = probabilities.gather(1, chunk_targets)  # [n, 1]
            total += (of_targets.clamp_min(1e-37).log() * chunk_mask).sum()

            errors = probabilities.scatter_(1, chunk_targets, of_targets - 1)  # [n, C]
            features_gradient[chunk] = (errors @ weights * chunk_mask).view(
                -1, width, feature_count
            )
            weights_gradient.addmm_(errors.T, chunk_features * chunk_mask)
            bias_gradient[chunk] = (mask[chunk, None] @ errors.view(-1, width, words))[:, 0]

        context.gradients = (features_gradient, weights_gradient, bias_gradient)
        return total

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Returns the kept gradients, which are of the negative sum, with their sign turned."""
        gradients = [-upstream * gradient for gradient in context.gradients]
        return (*gradients, None, None)  # the targets and the mask have none


class CandidateSampler:
    """Draws the words over which one step of training takes its softmax (the sampled softmax).

    The words that the step reads or predicts are always candidates. Any other word is one with a
    probability of its own, which grows with its count to the power 0.75. The caller subtracts the
    log of that probability from the word's logit (the log-Q correction). The sum of exp(logit) over
    the candidates is then an unbiased estimate of the sum over all words, which the pointer's
    mixture relies on.
    """

    def __init__(self, word_counts: Ints, samples: int, generator: np.random.Generator) -> None:
        weights = (word_counts + 1.0) ** 0.75
        self._probabilities = (samples * weights / weights.sum()).clip(max=1)
        self._generator = generator

    def draw(self, required: Ints) -> tuple[Ints, NDArray[np.float32]]:
        """Returns sorted candidates [C] that include `required`, and their corrections [C]."""
        probabilities = self._probabilities.copy()
        probabilities[required] = 1
        is_drawn = self._generator.random(len(probabilities)) < probabilities
        candidates = np.flatnonzero(is_drawn)
        return candidates, np.log(probabilities[candidates], dtype=np.float32)
