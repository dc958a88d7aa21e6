"""One epoch of MeTRNN's training: the loss of Eq. 11, and the optimiser.

Everything whose size depends on the data is worked out on the host, so no step waits for a GPU.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from clintopics.models.interface import Group
from clintopics.models.neural.group import add_up
from clintopics.models.neural.network import OUTPUT_TABLES, RECOGNITION_TABLE, Network
from clintopics.models.neural.rows import RowOptimizer
from clintopics.models.neural.steps import Memory, Step, Tables, step_of
from clintopics.models.neural.windows import Window, batches, on_device, windows
from clintopics.models.notes import Ints, Notes

_LARGEST_GRADIENT = 1.0
_WARM_UP = 0.02  # of all training, for the learning rate
_ANNEALING = 0.25  # likewise, for the weight of the KL term
# AdamW's (factor on the rate, weight decay). A column of W_m is seen only with its own value.
_SPECIAL = {"metadata_words": (4, 0.02), "topic_words": (1, 0), "bias": (1, 0), "gains": (1, 0)}


class Trainer:
    def __init__(
        self, network: Network, notes: Notes, generator: np.random.Generator, group: Group
    ) -> None:
        """All processes of a group need equal generators."""
        self._network, self._notes, self._generator, self._group = network, notes, generator, group
        self._hyper = hyper = network.hyper
        self._device = network.bias.device
        self.lanes = hyper.batch_size
        self.positions = len(notes.words) + len(notes)
        spread = (np.append(notes.word_counts(), len(notes)) + 1.0) ** 0.75
        self._inclusion = (hyper.samples * spread / spread.sum()).clip(max=1)
        self._background = network.log_frequencies()

        parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        adagrad = hyper.optimizer == "adagrad"
        special = dict.fromkeys(parameters, (1, hyper.weight_decay)) | ({} if adagrad else _SPECIAL)
        tables = [
            n for n in (*OUTPUT_TABLES, RECOGNITION_TABLE) if n in parameters and hyper.samples
        ]
        self._rows = {
            name: RowOptimizer(
                parameters.pop(name),
                factor=special[name][0],
                decay=special[name][1],
                adagrad=adagrad,
            )
            for name in tables
        }
        self._dense = {name: p for name, p in parameters.items() if p.numel()}
        self._optimizer = _optimizer(self._dense, special, adagrad=adagrad)

    def windows(self) -> Iterator[Window]:
        """Of one epoch."""
        order = self._generator.permutation(len(self._notes))
        found = batches(self._notes, order, lanes=self.lanes, length=self._hyper.window)
        for number in self._generator.permutation(len(found)):
            yield from windows(self._notes, found[number], self._hyper.window)

    def epoch(
        self, number: int, report: Callable[[float, str], None], remark: str
    ) -> dict[str, float]:
        """Returns the mean losses; `report` gets the share of all epochs done."""
        totals, memory, read = torch.zeros(2, device=self._device), None, 0
        for window in self.windows():
            read += int(window.real.sum())
            done = (number - 1 + read / self.positions) / self._hyper.epochs
            losses, memory = self.step(window, memory, done)
            totals += losses
            report(done, remark)
        for rows in self._rows.values():
            rows.catch_up()
        add_up([totals], self._group)
        surprise, divergence = totals.tolist()
        return {
            "train_loss": surprise / self.positions,
            "kl_per_note": divergence / len(self._notes),
        }

    def step(
        self, window: Window, memory: Memory | None, done: float
    ) -> tuple[Tensor, Memory | None]:
        """Returns the summed surprise and KL term, and the memory for the next window."""
        network, hyper = self._network.train(), self._hyper
        self._optimizer.zero_grad()
        candidates, tables, background = self._tables(window)
        own = window.share(slice(self._group.rank, None, self._group.size))
        losses = torch.zeros(2, device=self._device)
        if len(own.sizes):
            step = step_of(own, candidates, self._device)
            reading = network(step, tables, memory, whole=not hyper.prefix_training)
            memory, surprise = reading.memory, -reading.log_probabilities.sum()
            # Each position bears its share, so that the KL term counts once a note.
            shares = on_device((own.real / own.sizes[:, None]).astype(np.float32), self._device)
            divergence = (reading.posterior.divergence(network.prior(step.metadata)) * shares).sum()
            loss = surprise + hyper.beta * min(1, done / _ANNEALING) * divergence
            if hyper.bag_weight:
                loss = loss + hyper.bag_weight * self._bag_loss(step, tables, background)
            (loss / (self.lanes * hyper.window)).backward()
            losses = torch.stack([surprise, divergence]).detach()
        self._update(done)
        return losses, memory

    def _tables(self, window: Window) -> tuple[Ints | None, Tables, Tensor]:
        """The softmax's candidates, their weights, and their log-frequencies.

        All the window's words are candidates, and each other word by its own chance. Dividing by
        that chance makes the softmax's denominator unbiased, which the pointer's mixture relies on.
        """
        own = on_device(window.words, self._device)
        if not self._rows:
            return None, self._network.tables().narrowed(own), self._background
        inclusion = self._inclusion.copy()
        inclusion[window.targets] = inclusion[window.inputs] = 1
        candidates = np.flatnonzero(self._generator.random(len(inclusion)) < inclusion)
        chosen = on_device(candidates, self._device)
        correction = on_device(np.log(inclusion[candidates], dtype=np.float32), self._device)
        taken = {
            name: rows.take(own if name == RECOGNITION_TABLE else chosen)
            for name, rows in self._rows.items()
        }
        tables = self._network.tables(taken)
        return (
            candidates,
            tables._replace(bias=tables.bias - correction),
            self._background[chosen] - correction,
        )

    def _bag_loss(self, step: Step, tables: Tables, background: Tensor) -> Tensor:
        """Asks θ alone, as a mixture of topics, and x alone to predict the window's words.

        Without it the cell and the pointer explain all that they can, θ collapses to its prior,
        and W_θ and W_m are left with scraps that mean nothing to a reader.
        """
        lanes, targets = step.real // step.targets.shape[1], step.at_real(step.targets)
        topics = (tables.topic_words.T + background).softmax(-1)  # [K, C]
        posterior = self._network.recognition.whole(step.bags, tables.recognition, step.metadata)
        theta = posterior.theta(sample=False)[:, 0]
        by_theta = (theta.index_select(0, lanes) * topics.T.index_select(0, targets)).sum(-1).log()
        by_metadata = (step.metadata @ tables.metadata_words.T + background).log_softmax(-1)
        return -(
            by_theta + by_metadata.flatten().index_select(0, lanes * len(background) + targets)
        ).sum()

    def _update(self, done: float) -> None:
        leaves = [*self._dense.values(), *(rows.leaf for rows in self._rows.values())]
        for leaf in leaves:
            leaf.grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.contiguous()
        add_up([leaf.grad for leaf in leaves if leaf.grad is not None], self._group)
        nn.utils.clip_grad_norm_(leaves, _LARGEST_GRADIENT)
        rate = self._hyper.learning_rate
        if self._hyper.optimizer == "adamw":
            rate *= min(done / _WARM_UP, 1.02 - done, 1)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        self._optimizer.step()
        for rows in self._rows.values():
            rows.step(rate)


def _optimizer(
    parameters: dict[str, nn.Parameter], special: dict[str, tuple[int, float]], *, adagrad: bool
) -> torch.optim.Optimizer:
    alike: dict[tuple[int, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in parameters.items():
        alike[special[name]].append(parameter)
    groups = [
        {"params": members, "factor": factor, "weight_decay": decay}
        for (factor, decay), members in alike.items()
    ]
    real = not next(iter(parameters.values())).is_meta
    return torch.optim.Adagrad(groups) if adagrad else torch.optim.AdamW(groups, fused=real)
