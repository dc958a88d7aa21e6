"""One epoch of MeTRNN's training: the loss of Eq. 11, and the optimiser."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from clintopics.models.neural.network import Candidates, Network
from clintopics.models.neural.windows import Window, bags, windows
from clintopics.models.notes import Notes

_LARGEST_GRADIENT = 1.0
_WARM_UP = 0.02  # of all training, for the learning rate
_ANNEALING = 0.25  # likewise, for the weight of the KL term
# AdamW's (factor on the rate, weight decay). A column of W_m is seen only with its own value.
_SPECIAL = {"metadata_words": (4, 0.02), "topic_words": (1, 0), "bias": (1, 0), "gains": (1, 0)}


class Trainer:
    def __init__(self, network: Network, notes: Notes, generator: np.random.Generator) -> None:
        self._network, self._notes, self._generator = network, notes, generator
        self._hyper = hyper = network.hyper
        self._device = network.bias.device
        self._optimizer = _optimizer(network)
        self._read = 0
        self.positions = len(notes.words) + len(notes)
        spread = (network.word_counts + 1.0) ** 0.75
        self._inclusion = (hyper.samples * spread / spread.sum()).clamp_max(1)

    def epoch(self, report: Callable[[float, str], None], remark: str) -> dict[str, float]:
        """Returns the mean losses; `report` gets the share of all epochs done."""
        network, hyper = self._network.train(), self._hyper
        order = self._generator.permutation(len(self._notes))
        totals, memory = torch.zeros(2, device=self._device), None
        for window in windows(
            self._notes, order, lanes=hyper.batch_size, length=hyper.window, device=self._device
        ):
            self._read += len(window.slots)
            done = self._read / (self.positions * hyper.epochs)
            whole = bags(self._notes, window.notes, self._device)
            reading = network(
                window,
                memory,
                whole_bag=None if hyper.prefix_training else whole,
                candidates=self._candidates(window) if hyper.samples else None,
            )
            memory = reading.memory
            surprise = -reading.log_probabilities.sum()
            # Each position bears its share, so that the KL term counts once a note.
            shares = (window.positions < window.sizes[:, None]) / window.sizes[:, None]
            divergence = (
                reading.posterior.divergence(network.prior(window.metadata)) * shares
            ).sum()
            loss = surprise + hyper.beta * min(1, done / _ANNEALING) * divergence
            if hyper.bag_weight:
                loss = loss + hyper.bag_weight * self._bag_loss(window, whole)
            self._step(loss / (hyper.batch_size * hyper.window), done)
            totals += torch.stack([surprise, divergence]).detach()
            report(done, remark)
        surprise, divergence = totals.tolist()
        return {"train_loss": surprise / self.positions, "kl_per_note": divergence / len(order)}

    def _candidates(self, window: Window) -> Candidates:
        """All targets, and each other word by its own chance. Dividing by that chance makes the
        softmax's denominator unbiased, which the pointer's mixture relies on."""
        targets = window.targets.flatten()[window.real]
        inclusion = self._inclusion.index_fill(0, targets, 1)
        chosen = torch.rand_like(inclusion) < inclusion
        words = chosen.nonzero()[:, 0]
        return Candidates(words, inclusion[words].log(), chosen.cumsum(0)[targets] - 1)

    def _bag_loss(self, window: Window, whole: Tensor) -> Tensor:
        """Asks θ alone, as a mixture of topics, and x alone to predict the window's words.

        Without it the cell and the pointer explain all that they can, θ collapses to its prior,
        and W_θ and W_m are left with scraps that mean nothing to a reader.
        """
        network = self._network
        targets, lanes = (
            window.targets.flatten()[window.real],
            window.real // window.targets.shape[1],
        )
        background = network.log_frequencies()
        topics = (network.topic_words.T + background).softmax(-1)  # [K, V]
        theta = network.recognition.whole(whole, window.metadata).theta(sample=False)[:, 0]
        by_theta = (theta @ topics).log()  # [B, V]
        by_metadata = (window.metadata @ network.metadata_words.T + background).log_softmax(-1)
        return (
            -(by_theta + by_metadata)
            .flatten()
            .index_select(0, lanes * len(background) + targets)
            .sum()
        )

    def _step(self, loss: Tensor, done: float) -> None:
        if self._hyper.optimizer == "adamw":
            for group in self._optimizer.param_groups:
                group["lr"] = group["highest"] * min(done / _WARM_UP, 1.02 - done, 1)
        self._optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), _LARGEST_GRADIENT)
        self._optimizer.step()


def _optimizer(network: Network) -> torch.optim.Optimizer:
    hyper = network.hyper
    parameters = {name: p for name, p in network.named_parameters() if p.numel()}
    if hyper.optimizer == "adagrad":
        return torch.optim.Adagrad(
            parameters.values(), hyper.learning_rate, weight_decay=hyper.weight_decay
        )
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in parameters.items():
        groups[_SPECIAL.get(name, (1, hyper.weight_decay))].append(parameter)
    return torch.optim.AdamW(
        [
            {"params": members, "highest": hyper.learning_rate * factor, "weight_decay": decay}
            for (factor, decay), members in groups.items()
        ],
        fused=True,
    )
