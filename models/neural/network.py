"""MeTRNN's networks: recognition (Eq. 9), prior (Eq. 8) and generation (Eq. 10).

B lanes, T positions, N of B * T real; V words with the end token, H units, K topics, M metadata.
"""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.neural.steps import Memory, Step, Tables

OUTPUT_TABLES = ("embedding", "hidden_words", "topic_words", "metadata_words", "bias")
RECOGNITION_TABLE = "recognition.words"

_CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}
_RECOGNITION_UNITS = 128
_LEAST_LIFT = 0.02
# By whether on a GPU, and whether in training. Scoring on a CPU keeps them in its cache.
_LOGITS_AT_ONCE = {
    (False, False): 2**20,
    (False, True): 2**22,
    (True, False): 2**27,
    (True, True): 2**27,
}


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


class Reading(NamedTuple):
    log_probabilities: Tensor  # [N]
    posterior: Gaussian  # [B, T or 1, K]
    memory: Memory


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

    def tables(self, taken: Mapping[str, Tensor] | None = None) -> Tables:
        """Whole, or made of the rows `taken` from each parameter."""
        rows: Mapping[str, Tensor] = taken or dict(self.named_parameters())
        embedding, topics, metadata = rows["embedding"], rows["topic_words"], rows["metadata_words"]
        output = torch.cat([rows.get("hidden_words", embedding), topics, metadata], 1)
        return Tables(embedding, topics, metadata, output, rows["bias"], rows[RECOGNITION_TABLE])

    def forward(
        self,
        step: Step,
        tables: Tables,
        memory: Memory | None,
        *,
        whole: bool = False,
        theta: Tensor | None = None,
    ) -> Reading:
        """Causal by default. Training may show the recognition network the `whole` note, and a
        fixed `theta` [K] shows what θ is worth."""
        memory = self._carried(memory, step)
        states, cell = self._states(step, tables, memory)  # [B, T, H]
        if whole:
            posterior = self.recognition.whole(step.bags, tables.recognition, step.metadata)
        else:
            posterior = self.recognition.prefixes(memory.bag, tables.recognition, step)
        theta = posterior.theta(sample=self.training) if theta is None else theta

        dropped = self._dropout(states)
        biases = self.gains[0] * theta, self.gains[1] * step.metadata[:, None]
        features = torch.cat(
            [dropped, *(bias.expand(*states.shape[:2], -1) for bias in biases)], -1
        )
        generated = self._generate(step.at_real(features), step.at_real(step.targets), tables)

        keys = torch.cat([memory.states, states], 1)  # [B, remembered + T, H]
        words = torch.cat([memory.words, step.own_targets], 1)
        scores = self._copy(generated, dropped, keys, words, step) if self.query else generated

        bag = memory.bag.scatter_add(1, step.own_targets, torch.ones_like(step.own_targets).float())
        recent = slice(max(0, keys.shape[1] - self.hyper.pointer), None)
        return Reading(
            scores, posterior, Memory(cell, bag, keys[:, recent].detach(), words[:, recent])
        )

    def _carried(self, memory: Memory | None, step: Step) -> Memory:
        lanes, units, zeros = len(step.bags), self.hyper.hidden, step.bags.new_zeros
        if memory and step.offset:
            return Memory(*(part[:lanes] for part in memory))
        no_words = step.targets[:, :0]
        return Memory(
            zeros(lanes, 2, units), zeros(step.bags.shape), zeros(lanes, 0, units), no_words
        )

    def _dropout(self, values: Tensor) -> Tensor:
        """On a CPU, torch's own spends several times as long drawing its mask."""
        if not self.training or not self.hyper.dropout:
            return values
        return values * torch.rand_like(values).ge_(self.hyper.dropout).div_(1 - self.hyper.dropout)

    def _states(self, step: Step, tables: Tables, memory: Memory) -> tuple[Tensor, Tensor]:
        embedded = self._dropout(functional.embedding(step.inputs, tables.embedding))
        hidden, cell = (part[None].contiguous() for part in memory.cell.unbind(1))
        if isinstance(self.cell, nn.LSTM):
            states, (hidden, cell) = self.cell(embedded, (hidden, cell))
        else:
            states, hidden = self.cell(embedded, hidden)
        return states, torch.stack([hidden[0], cell[0]], 1).detach()

    def _generate(self, features: Tensor, targets: Tensor, tables: Tables) -> Tensor:
        """Eq. 10 as one product, for as many words at a time as keep the logits small."""
        mixed = self.training and features.is_cuda
        mixed = mixed and torch.cuda.is_bf16_supported(including_emulation=False)

        def logits_of(output: Tensor, bias: Tensor) -> Tensor:
            with torch.autocast("cuda", torch.bfloat16) if mixed else nullcontext():
                return functional.linear(features, output, bias).float()  # [N, some of C]

        def log_sum(output: Tensor, bias: Tensor) -> Tensor:
            logits = logits_of(output, bias)
            return logits[:, 0] - logits.log_softmax(-1)[:, 0]  # quicker than logsumexp

        size = max(1, _LOGITS_AT_ONCE[features.is_cuda, self.training] // len(features))
        if size >= len(tables.bias):
            logits = logits_of(tables.output, tables.bias)
            return -functional.cross_entropy(logits, targets, reduction="none")
        # In training, the backward pass computes each chunk again.
        of_chunk = partial(checkpoint, log_sum, use_reentrant=False) if self.training else log_sum
        sums = torch.stack(list(map(of_chunk, tables.output.split(size), tables.bias.split(size))))
        output, bias = tables.output.index_select(0, targets), tables.bias.index_select(0, targets)
        return (features * output).sum(-1) + bias - sums.logsumexp(0)

    def _copy(
        self, generated: Tensor, states: Tensor, keys: Tensor, words: Tensor, step: Step
    ) -> Tensor:
        """A pointer sentinel mixture (Merity et al. 2017): attention over earlier states copies
        the words that followed them, and what the sentinel gets goes to Eq. 10."""
        assert self.query is not None
        query, sentinel = self.query(states).split([states.shape[-1], 1], -1)
        span, places = self.hyper.pointer, torch.arange(keys.shape[1], device=keys.device)
        back = places[-states.shape[1] :, None] - places  # [T, remembered + T]: how far before
        hidden = torch.where((back > 0) & (back <= span), 0.0, -math.inf)
        scores = torch.baddbmm(hidden, query, keys.mT, alpha=1 / math.sqrt(keys.shape[-1]))
        attention = torch.cat([scores, sentinel + math.log(span)], -1).softmax(-1)
        copied = (attention[..., :-1] * (words[:, None] == step.own_targets[..., None])).sum(-1)
        by_copying, gate = (
            step.at_real(p).clamp_min(1e-30).log() for p in (copied, attention[..., -1])
        )
        return torch.logaddexp(gate + generated, by_copying)
