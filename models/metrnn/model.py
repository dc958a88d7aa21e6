"""The network of every recurrent model: MeTRNN's generation (Eq. 10), with switches.

B lanes, T positions, N of B * T real; V words with the end token, H units, K topics, M metadata.
A model without topics or metadata has K or M of 0.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.metrnn import softmax
from clintopics.models.metrnn.pointer import CONTEXT, Pointer
from clintopics.models.metrnn.recognition import UNITS, Gaussian, Prior, Recognition
from clintopics.models.metrnn.steps import Memory, Step, Tables

OUTPUT_TABLES = ("embedding", "hidden_words", "topic_words", "metadata_words", "bias")
RECOGNITION_TABLE = "recognition.words"

_CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}
_LEAST_LIFT = 0.02


class Reading(NamedTuple):
    features: Tensor  # [B, T, H + K + M], or blended into [B, T, H]
    posterior: Gaussian  # [B, T or 1, K]
    attention: Tensor | None  # [B, T, S + 1]: the pointer's, on `copied` and the softmax
    copied: Tensor  # [B, S], into U
    memory: Memory


class Network(nn.Module):
    word_counts: Tensor  # [V], in training
    prevalence: Tensor  # [K]: the training notes' mean θ

    def __init__(
        self, words: int, metadata: int, topics: int, hyper: MetrnnHyperparameters
    ) -> None:
        super().__init__()
        self.hyper, self.wiring, units = hyper, hyper.wiring(), hyper.hidden
        learned, context = (
            self.wiring.theta == "learned",
            self.wiring.into_cell * (topics + metadata),
        )
        self.embedding = nn.Parameter(torch.empty(words, units).uniform_(-0.1, 0.1))
        self.cell = _CELLS[hyper.cell](units + context, units, batch_first=True)
        self.hidden_words = None if hyper.tied else nn.Parameter(self.embedding.data.flip(0))  # W_h
        self.topic_words = nn.Parameter(torch.randn(words, topics) * 0.1)  # W_θ
        self.metadata_words = nn.Parameter(torch.zeros(words, metadata))  # W_m
        self.bias = nn.Parameter(torch.zeros(words))
        # The bag-of-words losses let W_θ and W_m learn rare words by heart. They are then only
        # shown, and Eq. 10 takes W_h times these in their place.
        blended = hyper.bag_weight and topics + metadata
        self.blend = nn.Parameter(torch.zeros(topics + metadata, units)) if blended else None
        self.recognition = Recognition(words, metadata * learned, topics) if topics else None
        if self.recognition:
            self.recognition.requires_grad_(learned)
        self.prior = Prior(metadata, topics, hyper.alpha) if learned else None
        self.pointer = Pointer(units, hyper.pointer, echo=hyper.echo) if hyper.pointer else None
        self.register_buffer("word_counts", torch.zeros(words, dtype=torch.int64))
        self.register_buffer("prevalence", torch.full((topics,), 1 / max(topics, 1)))

    def log_frequencies(self) -> Tensor:
        return ((self.word_counts + 1) / (self.word_counts + 1).sum()).log()

    @torch.no_grad()
    def start_from(self, word_topics: Tensor) -> None:
        """Takes topics from counts [V, K], and has the recognition network see words by topic."""
        assert self.recognition
        for topic, counts in enumerate(word_topics.T):
            self.set_topic(topic, counts)
        shares = word_topics / word_topics.sum(1, keepdim=True).clamp_min(1)
        self.recognition.words.copy_(shares @ torch.randn(shares.shape[1], UNITS) * 3)

    @torch.no_grad()
    def set_topic(self, topic: int, counts: Tensor) -> None:
        lifts = counts / counts.sum().clamp_min(1e-12) / self.log_frequencies().exp()
        self.topic_words[:, topic] = (lifts + _LEAST_LIFT).log()

    def tables(self, own: Tensor, taken: Mapping[str, Tensor] | None = None) -> Tables:
        """Whole, or made of the rows `taken` from each parameter. `own` are the batch's words."""
        rows: Mapping[str, Tensor] = taken or dict(self.named_parameters())
        embedding, topics, metadata = rows["embedding"], rows["topic_words"], rows["metadata_words"]
        output = rows.get("hidden_words", embedding)
        output = torch.cat([output, topics, metadata], 1) if self.blend is None else output
        seen = (taken or {}).get(RECOGNITION_TABLE)
        seen = self.recognition_rows(own) if seen is None else seen
        return Tables(embedding, topics, metadata, output, rows["bias"], seen)

    def recognition_rows(self, own: Tensor) -> Tensor:
        return (self.recognition.words if self.recognition else self.topic_words).index_select(
            0, own
        )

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
        if not self.recognition:
            posterior = Gaussian(*step.bags.new_zeros(2, len(step.bags), 1, 0))
        elif whole:
            posterior = self.recognition.whole(step.bags, tables.recognition, step.metadata)
        else:
            posterior = self.recognition.prefixes(memory.bag, tables.recognition, step)
        if theta is None:
            theta = posterior.theta(sample=self.training and self.prior is not None)
        context = [part.expand(*step.inputs.shape, -1) for part in (theta, step.metadata[:, None])]

        states, cell = self._states(step, tables, memory, context)  # [B, T, H]
        dropped = self._dropout(states)
        if self.blend is None:
            features = torch.cat([dropped, *context], -1)
        else:
            features = dropped + self._dropout(torch.cat(context, -1) @ self.blend)

        keys = torch.cat([memory.states, states], 1)  # [B, S, H]
        words = torch.cat([memory.words, step.own_targets], 1)
        attention = self.pointer(dropped, keys, words) if self.pointer else None
        bag = memory.bag.scatter_add(1, step.own_targets, torch.ones_like(step.own_targets).float())
        recent = slice(max(0, keys.shape[1] - self.hyper.pointer), None)
        memory = Memory(cell, bag, keys[:, recent].detach(), words[:, recent])
        return Reading(features, posterior, attention, words[:, CONTEXT:], memory)

    def log_probabilities(self, reading: Reading, step: Step, tables: Tables) -> Tensor:
        """[N]"""
        features, targets = step.at_real(reading.features), step.at_real(step.targets)
        generated = softmax.log_probabilities(
            features, tables.output, tables.bias, targets, training=self.training
        )
        if reading.attention is None:
            return generated
        right = reading.copied[:, None] == step.own_targets[..., None]
        shares = (reading.attention[..., :-1] * right).sum(-1), reading.attention[..., -1]
        by_copying, gate = (step.at_real(share).clamp_min(1e-30).log() for share in shares)
        return torch.logaddexp(gate + generated, by_copying)

    def log_likelihood(self, reading: Reading, step: Step, tables: Tables) -> Tensor:
        """The sum of those, which a CPU can have sooner under a full softmax alone."""
        features = reading.features
        if self.pointer or self.hyper.samples or self.hyper.bag_weight or not features.is_cpu:
            return self.log_probabilities(reading, step, tables).sum()
        varying = self.hyper.hidden + len(self.prevalence) * (reading.posterior.mean.shape[1] > 1)
        output, constant = tables.output.tensor_split([varying], 1)
        bias = functional.linear(features[:, 0, varying:], constant, tables.bias)
        real = torch.zeros(step.targets.numel()).index_fill(0, step.real, 1).view_as(step.targets)
        total: Tensor = softmax.SummedLogProbability.apply(  # type: ignore[no-untyped-call]
            features[..., :varying], output.contiguous(), bias, step.targets, real
        )
        return total

    def _carried(self, memory: Memory | None, step: Step) -> Memory:
        lanes, units, zeros = len(step.bags), self.hyper.hidden, step.bags.new_zeros
        if memory and step.offset:
            return Memory(*(part[:lanes] for part in memory))
        no_words = step.targets.new_full((lanes, CONTEXT), -1)
        return Memory(
            zeros(lanes, 2, units), zeros(step.bags.shape), zeros(lanes, 0, units), no_words
        )

    def _dropout(self, values: Tensor) -> Tensor:
        """On a CPU, torch's own spends several times as long drawing its mask."""
        if not self.training or not self.hyper.dropout:
            return values
        return values * torch.rand_like(values).ge_(self.hyper.dropout).div_(1 - self.hyper.dropout)

    def _states(
        self, step: Step, tables: Tables, memory: Memory, context: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        embedded = self._dropout(functional.embedding(step.inputs, tables.embedding))
        if self.wiring.into_cell:  # Eq. 2
            embedded = torch.cat([embedded, *context], -1)
        hidden, cell = (part[None].contiguous() for part in memory.cell.unbind(1))
        if isinstance(self.cell, nn.LSTM):
            states, (hidden, cell) = self.cell(embedded, (hidden, cell))
        else:
            states, hidden = self.cell(embedded, hidden)
        return states, torch.stack([hidden[0], cell[0]], 1).detach()
