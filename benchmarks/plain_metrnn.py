"""Trains the default MeTRNN as one would first write it, for metrnn_speed.py to compare with.

It has padded batches of notes in random order, a full softmax, and dense AdamW. The network, the
loss and the schedules are the product's own. Shapes are as in models/metrnn/model.py.
"""

from typing import NamedTuple

import numpy as np
import torch
from corpora import word_lists
from torch import Tensor, nn
from torch.nn import functional

from clintopics.models.metrnn.model import Network
from clintopics.models.metrnn.pointer import RecentWords
from clintopics.models.metrnn.training import (
    ADAMW_RULES,
    KL_ANNEALING,
    MAX_GRADIENT_NORM,
    USUAL_BATCH_SIZE,
    UpdateRule,
    adamw_schedule,
)
from clintopics.models.notes import Notes

PADDING = -1


class PlainState(NamedTuple):
    """What one window of a batch leaves for the next."""

    lstm: tuple[Tensor, Tensor] | None
    recent: RecentWords


def train_plainly(network: Network, notes: Notes) -> None:
    """Trains the network in place, for as many epochs as its hyperparameters say."""
    network.train()
    hyper = network.hyper
    groups = []
    for name, parameter in network.named_parameters():
        rule = ADAMW_RULES.get(name, UpdateRule(1, hyper.weight_decay))
        groups.append(
            {"params": [parameter], "factor": rule.rate_factor, "weight_decay": rule.weight_decay}
        )
    optimizer = torch.optim.AdamW(groups, fused=True)

    end = notes.vocabulary_size
    sequences = [torch.tensor([end, *words, end]) for words in word_lists(notes)]
    positions = (len(notes.words) + len(notes)) * hyper.epochs
    positions_read = 0
    for _ in range(hyper.epochs):
        shuffled = torch.randperm(len(notes)).numpy()
        for batch in np.array_split(shuffled, len(notes) // USUAL_BATCH_SIZE):
            tokens = nn.utils.rnn.pad_sequence(
                [sequences[note] for note in batch], batch_first=True, padding_value=PADDING
            )
            metadata = torch.from_numpy(notes.metadata[batch].toarray())
            state = PlainState(None, RecentWords.none(len(batch), hyper.hidden, tokens.device))
            for start in range(0, tokens.shape[1] - 1, hyper.window):
                targets = tokens[:, start + 1 : start + 1 + hyper.window]
                positions_read += int((targets != PADDING).sum())
                done = positions_read / positions
                loss, state = window_loss(network, tokens, metadata, start, state, done)

                for group in optimizer.param_groups:
                    group["lr"] = hyper.learning_rate * adamw_schedule(done) * group["factor"]
                optimizer.zero_grad()
                (loss / (USUAL_BATCH_SIZE * hyper.window)).backward()
                nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
                optimizer.step()


def window_loss(
    network: Network, tokens: Tensor, metadata: Tensor, start: int, state: PlainState, done: float
) -> tuple[Tensor, PlainState]:
    """Returns the loss of the window that begins at `start`, and the state for the next one."""
    hyper = network.hyper
    recognition = network.recognition
    all_inputs = tokens[:, :-1].clamp_min(0)
    all_targets = tokens[:, 1:].clamp_min(0)
    all_masks = tokens[:, 1:] != PADDING
    window = slice(start, start + hyper.window)
    targets = all_targets[:, window]  # [B, T]
    mask = all_masks[:, window]

    def bags_up_to(end: int | None) -> Tensor:
        empty = torch.zeros(len(tokens), len(network.bias))  # [B, V]
        return empty.scatter_add(1, all_targets[:, :end], all_masks[:, :end].float())

    # The hidden states.
    embedded = functional.dropout(network.embedding[all_inputs[:, window]], hyper.dropout)
    hidden, (last_hidden, last_cell) = network.cell(embedded, state.lstm)
    dropped = functional.dropout(hidden, hyper.dropout)

    # θ of the words before each position.
    rows = functional.embedding(targets, recognition.words)  # [B, T, R]
    sums = (bags_up_to(start) @ recognition.words)[:, None] + rows.cumsum(1) - rows
    posterior = recognition(sums, torch.arange(start, start + targets.shape[1]), metadata)
    theta = posterior.sample_theta()

    # The softmax over all words, mixed with the pointer.
    context = torch.cat([theta, metadata[:, None].expand(*targets.shape, -1)], -1)
    features = dropped + functional.dropout(context @ network.blend, hyper.dropout)
    logits = functional.linear(features[mask], network.embedding, network.bias)  # [N, V]
    generated = -functional.cross_entropy(logits, targets[mask], reduction="none")
    recent = state.recent.extended(hidden, targets)
    attention = network.pointer(dropped, recent)
    copied = (attention.on_words * (attention.words[:, None] == targets[..., None])).sum(-1)
    probabilities = attention.on_softmax[mask] * generated.exp() + copied[mask]
    log_likelihood = (probabilities + 1e-30).log().sum()

    # The bag-of-words loss.
    of_whole_notes = recognition.of_whole_notes(bags_up_to(None), recognition.words, metadata)
    background = network.log_frequencies()
    topics = (network.topic_words.T + background).softmax(-1)
    by_theta = (of_whole_notes.central_theta()[:, 0] @ topics).log()  # [B, V]
    by_metadata = (metadata @ network.metadata_words.T + background).log_softmax(-1)
    bag_loss = -(by_theta + by_metadata).gather(1, targets)[mask].sum()

    lengths = all_masks.sum(1, keepdim=True)
    kl_divergence = (posterior.kl_divergence(network.prior(metadata)) / lengths)[mask].sum()
    beta = hyper.beta * min(1, done / KL_ANNEALING)
    loss = beta * kl_divergence - log_likelihood + hyper.bag_weight * bag_loss
    return loss, PlainState((last_hidden.detach(), last_cell.detach()), recent.last(hyper.pointer))
