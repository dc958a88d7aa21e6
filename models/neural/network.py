"""MeTRNN's networks: recognition (Eq. 9), prior (Eq. 8) and generation (Eq. 10).

B lanes, T positions, N of B * T real; V words with the end token, H units, K topics, M metadata.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.neural.windows import Window

_CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}
_RECOGNITION_UNITS = 128
_LEAST_LIFT = 0.02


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


class Memory(NamedTuple):
    """What the lanes remember of their notes between windows. A new note's is all zeros."""

    cell: Tensor  # [B, 2, H]: the hidden state, and an LSTM's cell
    bag: Tensor  # [B, V]: counts of the earlier words
    states: Tensor  # [B, pointer, H]: the last hidden states
    words: Tensor  # [B, pointer]: the word that followed each


class Reading(NamedTuple):
    log_probabilities: Tensor  # [N]
    posterior: Gaussian  # [B, T or 1, K]
    memory: Memory


class Candidates(NamedTuple):
    """The part of the vocabulary over which a sampled softmax runs."""

    words: Tensor  # [C]
    log_inclusion: Tensor  # [C]: the log-probability that each was among them
    targets: Tensor  # [N]: into words


class Recognition(nn.Module):
    """q(θ | bag of words, x): two hidden layers, of which the first is linear in the bag."""

    def __init__(self, words: int, metadata: int, topics: int) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.randn(words, _RECOGNITION_UNITS))
        self.metadata = nn.Parameter(torch.randn(metadata, _RECOGNITION_UNITS) * 0.02)
        self.layers = nn.Sequential(
            nn.Linear(_RECOGNITION_UNITS, _RECOGNITION_UNITS),
            nn.GELU(),
            nn.Linear(_RECOGNITION_UNITS, 2 * topics),
        )
        self.bias = nn.Parameter(torch.zeros(_RECOGNITION_UNITS))

    def whole(self, bag: Tensor, metadata: Tensor) -> Gaussian:
        sums = (bag @ self.words)[:, None]  # [B, 1, R]
        return self._posterior(sums, bag.sum(-1, keepdim=True), metadata)

    def prefixes(self, bag: Tensor, window: Window) -> Gaussian:
        """For each position, from `bag` and the window's earlier targets."""
        added = functional.embedding(window.targets[:, :-1], self.words)
        sums = torch.cat([(bag @ self.words)[:, None], added], 1).cumsum(1)  # [B, T, R]
        return self._posterior(sums, window.positions, window.metadata)

    def _posterior(self, sums: Tensor, lengths: Tensor, metadata: Tensor) -> Gaussian:
        first = sums / lengths.clamp_min(1)[..., None] + (metadata @ self.metadata)[:, None]
        mean, log_deviation = self.layers(functional.gelu(first + self.bias)).chunk(2, -1)
        return Gaussian(mean, (log_deviation - 1).clamp(-8, 4))


class Prior(nn.Module):
    """p(θ | x): the Laplace approximation of Dirichlet(α), shifted by a network of x."""

    def __init__(self, metadata: int, topics: int, alpha: float) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.randn(metadata, _RECOGNITION_UNITS) * 0.5)
        self.shift = nn.Parameter(torch.zeros(_RECOGNITION_UNITS, topics))
        # Eq. 8 for a symmetric α, whose mean is zero. One topic would have no variance at all.
        self.log_deviation = math.log(max(1 - 1 / topics, 0.5) / alpha) / 2

    def forward(self, metadata: Tensor) -> Gaussian:
        mean = (torch.tanh(metadata @ self.hidden) @ self.shift)[:, None]  # [B, 1, K]
        return Gaussian(mean, torch.full_like(mean, self.log_deviation))


class Network(nn.Module):
    word_counts: Tensor  # [V], in training
    prevalence: Tensor  # [K]: the training notes' mean θ

    def __init__(
        self, words: int, metadata: int, topics: int, hyper: MetrnnHyperparameters
    ) -> None:
        super().__init__()
        self.hyper = hyper
        units = hyper.hidden
        self.embedding = nn.Parameter(torch.empty(words, units).uniform_(-0.1, 0.1))
        self.cell = _CELLS[hyper.cell](units, units, batch_first=True)
        self.hidden_words = None if hyper.tied else nn.Parameter(self.embedding.data.flip(0))  # W_h
        self.topic_words = nn.Parameter(torch.randn(words, topics) * 0.1)  # W_θ
        self.metadata_words = nn.Parameter(torch.zeros(words, metadata))  # W_m
        self.bias = nn.Parameter(torch.zeros(words))
        # The bag-of-words losses fix the scale of W_θ and W_m, so Eq. 10 learns how much to take.
        gain = 0.3 if hyper.bag_weight else 1.0
        self.gains = nn.Parameter(torch.full((2,), gain), requires_grad=bool(hyper.bag_weight))
        self.recognition = Recognition(words, metadata, topics)
        self.prior = Prior(metadata, topics, hyper.alpha)
        self.query = nn.Linear(units, units + 1) if hyper.pointer else None  # and the sentinel
        self.register_buffer("word_counts", torch.zeros(words, dtype=torch.int64))
        self.register_buffer("prevalence", torch.full((topics,), 1 / topics))

    def log_frequencies(self) -> Tensor:
        return ((self.word_counts + 1) / (self.word_counts + 1).sum()).log()

    @torch.no_grad()
    def start_from(self, word_topics: Tensor) -> None:
        """Takes topics from counts [V, K], and has the recognition network see words by topic."""
        frequencies = self.log_frequencies().exp()[:, None]
        topics = word_topics / word_topics.sum(0).clamp_min(1)
        self.topic_words.copy_((topics / frequencies + _LEAST_LIFT).log())
        shares = word_topics / word_topics.sum(1, keepdim=True).clamp_min(1)
        self.recognition.words.copy_(shares @ torch.randn(shares.shape[1], _RECOGNITION_UNITS) * 3)

    def forward(
        self,
        window: Window,
        memory: Memory | None,
        *,
        whole_bag: Tensor | None = None,
        theta: Tensor | None = None,
        candidates: Candidates | None = None,
    ) -> Reading:
        """Causal and exact by default. Training may show the recognition network the `whole_bag`
        and narrow the softmax to `candidates`; a fixed `theta` [K] shows what θ is worth."""
        memory = self._carried(memory, window)
        states, cell = self._states(window, memory)  # [B, T, H]
        if whole_bag is None:
            posterior = self.recognition.prefixes(memory.bag, window)
        else:
            posterior = self.recognition.whole(whole_bag, window.metadata)
        theta = posterior.theta(sample=self.training) if theta is None else theta

        shape = (*states.shape[:2], -1)
        dropped = functional.dropout(states, self.hyper.dropout, self.training)
        biases = self.gains[0] * theta, self.gains[1] * window.metadata[:, None]
        features = [dropped, *(bias.expand(shape) for bias in biases)]
        generated = self._generate(_real(torch.cat(features, -1), window), window, candidates)

        keys = torch.cat([memory.states, states], 1)  # [B, pointer + T, H]
        words = torch.cat([memory.words, window.targets], 1)
        scores = self._copy(generated, dropped, keys, words, window) if self.query else generated

        bag = memory.bag.scatter_add(1, window.targets, torch.ones_like(window.targets).float())
        recent = slice(window.targets.shape[1], None)
        return Reading(
            scores, posterior, Memory(cell, bag, keys[:, recent].detach(), words[:, recent])
        )

    def _carried(self, memory: Memory | None, window: Window) -> Memory:
        if memory is None:
            lanes, (words, units), span = (
                len(window.lanes),
                self.embedding.shape,
                self.hyper.pointer,
            )
            zeros = self.embedding.new_zeros
            return Memory(
                zeros(lanes, 2, units),
                zeros(lanes, words),
                zeros(lanes, span, units),
                window.targets.new_zeros(lanes, span),
            )
        goes_on = window.positions[:, 0] > 0
        return Memory(
            *(part[window.lanes] * goes_on.view(-1, *[1] * (part.dim() - 1)) for part in memory)
        )

    def _states(self, window: Window, memory: Memory) -> tuple[Tensor, Tensor]:
        embedded = functional.embedding(window.inputs, self.embedding)
        embedded = functional.dropout(embedded, self.hyper.dropout, self.training)
        hidden, cell = (part[None].contiguous() for part in memory.cell.unbind(1))
        if isinstance(self.cell, nn.LSTM):
            states, (hidden, cell) = self.cell(embedded, (hidden, cell))
        else:
            states, hidden = self.cell(embedded, hidden)
        return states, torch.stack([hidden[0], cell[0]], 1).detach()

    def _generate(self, features: Tensor, window: Window, candidates: Candidates | None) -> Tensor:
        """Eq. 10, as one product."""
        hidden_words = self.embedding if self.hidden_words is None else self.hidden_words
        weights: list[Tensor] = [hidden_words, self.topic_words, self.metadata_words]
        bias: Tensor = self.bias
        targets = _real(window.targets, window)
        if candidates:
            weights = [matrix.index_select(0, candidates.words) for matrix in weights]
            bias = bias.index_select(0, candidates.words) - candidates.log_inclusion
            targets = candidates.targets
        logits = functional.linear(features, torch.cat(weights, 1), bias)  # [N, V or C]
        return -functional.cross_entropy(logits, targets, reduction="none")

    def _copy(
        self, generated: Tensor, states: Tensor, keys: Tensor, words: Tensor, window: Window
    ) -> Tensor:
        """A pointer sentinel mixture (Merity et al. 2017): attention over earlier states copies
        the words that followed them, and what the sentinel gets goes to Eq. 10."""
        assert self.query is not None
        query, sentinel = self.query(states).split([states.shape[-1], 1], -1)
        span, steps = self.hyper.pointer, torch.arange(keys.shape[1], device=keys.device)
        back = steps[span:, None] - steps  # [T, pointer + T]: how far before the position
        visible = (back > 0) & (back <= window.positions.clamp_max(span)[..., None])
        scores = (query @ keys.mT / math.sqrt(keys.shape[-1])).masked_fill(~visible, -math.inf)
        attention = torch.cat([scores, sentinel + math.log(span)], -1).log_softmax(-1)
        copied = (attention[..., :-1].exp() * (words[:, None] == window.targets[..., None])).sum(-1)
        by_copying = _real(copied, window).clamp_min(1e-30).log()
        return torch.logaddexp(_real(attention[..., -1], window) + generated, by_copying)


def _real(values: Tensor, window: Window) -> Tensor:
    return values.flatten(0, 1).index_select(0, window.real)
