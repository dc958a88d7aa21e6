"""MeTRNN's training as one would first write it: padded batches of notes in random order, a full
softmax, and dense AdamW. It trains the product's own weights, by the same loss and schedule."""

import numpy as np
import torch
from corpora import word_lists
from torch import Tensor, nn
from torch.nn import functional

from clintopics.models.metrnn.model import Network
from clintopics.models.metrnn.pointer import CONTEXT
from clintopics.models.notes import Notes


def train_plainly(network: Network, notes: Notes) -> None:
    hyper, end = network.train().hyper, notes.vocabulary_size
    lists = [torch.tensor([end, *words, end]) for words in word_lists(notes)]
    special = {"metadata_words": (4, 0.02), "topic_words": (1, 0), "bias": (1, 0)}
    groups = [
        {"params": [parameter], "factor": factor, "weight_decay": decay}
        for name, parameter in network.named_parameters()
        for factor, decay in [special.get(name, (1, hyper.weight_decay))]
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    read, total = 0, (len(notes.words) + len(notes)) * hyper.epochs
    for _ in range(hyper.epochs):
        for batch in np.array_split(
            torch.randperm(len(notes)).numpy(), len(notes) // hyper.batch_size
        ):
            tokens = nn.utils.rnn.pad_sequence([lists[n] for n in batch], True, -1)
            x = torch.from_numpy(notes.metadata[batch].toarray())
            state, states = None, torch.zeros(len(batch), 0, hyper.hidden)
            for start in range(0, tokens.shape[1] - 1, hyper.window):
                read += int((tokens[:, start + 1 : start + 1 + hyper.window] >= 0).sum())
                loss, state, states = window_loss(
                    network, tokens, x, start, (state, states), read / total
                )
                for group in optimizer.param_groups:
                    rate = hyper.learning_rate * min(read / total / 0.02, 1.02 - read / total, 1)
                    group["lr"] = rate * group["factor"]
                optimizer.zero_grad()
                (loss / (hyper.batch_size * hyper.window)).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()


def window_loss(
    network: Network, tokens: Tensor, x: Tensor, start: int, memory: tuple, done: float
) -> tuple:
    hyper, recognition, (state, earlier) = network.hyper, network.recognition, memory
    filled, words = tokens[:, 1:] >= 0, tokens[:, 1:].clamp_min(0)
    bags = torch.zeros(len(x), len(network.bias)).scatter_add(1, words, filled.float())
    here = slice(start, start + hyper.window)
    real, targets, inputs = filled[:, here], words[:, here], tokens[:, :-1][:, here].clamp_min(0)
    hidden, state = network.cell(
        functional.dropout(network.embedding[inputs], hyper.dropout), state
    )
    dropped = functional.dropout(hidden, hyper.dropout)

    rows = functional.embedding(targets, recognition.words)
    before = torch.zeros_like(bags).scatter_add(1, words[:, :start], filled[:, :start].float())
    places = torch.arange(start, start + targets.shape[1])
    posterior = recognition._posterior(
        (before @ recognition.words)[:, None] + rows.cumsum(1) - rows, places, x
    )
    theta, each_x = posterior.theta(sample=True), x[:, None].expand(-1, len(places), -1)
    blended = functional.dropout(torch.cat([theta, each_x], -1) @ network.blend, hyper.dropout)
    logits = functional.linear((dropped + blended)[real], network.embedding, network.bias)
    generated = -functional.cross_entropy(logits, targets[real], reduction="none")

    keys, first = torch.cat([earlier, hidden], 1), start - earlier.shape[1]
    history = functional.pad(words, (CONTEXT, 0), value=-1)[:, first : here.stop + CONTEXT]
    attention = network.pointer(dropped, keys, history)
    copied = (attention[..., :-1] * (words[:, None, first : here.stop] == targets[..., None])).sum(
        -1
    )
    likelihood = (attention[..., -1][real] * generated.exp() + copied[real] + 1e-30).log().sum()

    whole = recognition.whole(bags, recognition.words, x).theta(sample=False)[:, 0]
    background = network.log_frequencies()
    by_theta = (whole @ (network.topic_words.T + background).softmax(-1)).log()
    by_metadata = (x @ network.metadata_words.T + background).log_softmax(-1)
    bag = (by_theta + by_metadata).gather(1, targets)[real].sum()
    divergence = (posterior.divergence(network.prior(x)) / filled.sum(1, keepdim=True))[real].sum()
    loss = hyper.beta * min(1, done / 0.25) * divergence - likelihood - hyper.bag_weight * bag
    return loss, tuple(part.detach() for part in state), keys[:, -hyper.pointer :].detach()
