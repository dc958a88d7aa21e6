"""One epoch of MeTRNN's training: the loss of Eq. 11, and the optimiser.

Everything whose size depends on the data is worked out on the host, so no step waits for a GPU.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clintopics.models.interface import Group
from clintopics.models.metrnn.distributed import add_up
from clintopics.models.metrnn.model import OUTPUT_TABLES, RECOGNITION_TABLE, Network
from clintopics.models.metrnn.recognition import Gaussian
from clintopics.models.metrnn.sparse_adamw import RowOptimizer, Warmth
from clintopics.models.metrnn.steps import Memory, Step, Tables, step_of
from clintopics.models.metrnn.windows import Window, batches, on_device, windows
from clintopics.models.notes import Ints, Mask, Notes

_LARGEST_GRADIENT = 1.0
_WORDS_A_DECAY = 500_000  # with more, the weights would forget a word before it comes again
_LEAST_REPLAY = 200  # notes
_WARM_UP = 0.02  # of all training, for the learning rate
_ANNEALING = 0.25  # likewise, for the weight of the KL term
# AdamW's (factor on the rate, weight decay). A column of W_m is seen only with its own value.
_SPECIAL = {"metadata_words": (4, 0.02), "topic_words": (1, 0), "bias": (1, 0)}


class Trainer:
    def __init__(
        self,
        network: Network,
        notes: Notes,
        generator: np.random.Generator,
        group: Group,
        fresh: Mask | None = None,
    ) -> None:
        """All processes of a group need equal generators. After a warm start an epoch reads the
        `fresh` notes and a sample of the others, lest it forget them."""
        self._network, self._notes, self._generator, self._group = network, notes, generator, group
        self._hyper = hyper = network.hyper
        self._device = network.bias.device
        self.lanes = hyper.batch_size
        self._fresh = fresh
        self.epochs = hyper.epochs if fresh is None else hyper.warm_epochs
        self._warmth = None if fresh is None else self._warmth_of(fresh)
        spread = (np.append(notes.word_counts(), len(notes)) + 1.0) ** 0.75
        self._inclusion = (hyper.samples * spread / spread.sum()).clip(max=1)
        self._background = network.log_frequencies()

        parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        adagrad = hyper.optimizer == "adagrad"
        decay = hyper.weight_decay * min(1, _WORDS_A_DECAY / len(notes.words))
        special = dict.fromkeys(parameters, (1, decay)) | ({} if adagrad else _SPECIAL)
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

    def windows(self, order: Ints | None = None) -> Iterator[Window]:
        order = self._order() if order is None else order
        found = batches(self._notes, order, lanes=self.lanes, length=self._hyper.window)
        for number in self._generator.permutation(len(found)):
            yield from windows(self._notes, found[number], self._hyper.window)

    def epoch(
        self, number: int, report: Callable[[float, str], None], remark: str
    ) -> dict[str, float]:
        """Returns the mean losses; `report` gets the share of all epochs done."""
        totals, memory, read = torch.zeros(2, device=self._device), None, 0
        order = self._order()
        self.words = int(np.diff(self._notes.word_starts)[order].sum())
        for window in self.windows(order):
            read += int(window.real.sum())
            done = (number - 1 + read / (self.words + len(order))) / self.epochs
            sums, memory = self.step(window, memory, done)
            totals += sums
            report(done, remark)
        for rows in self._rows.values():
            rows.catch_up()
        add_up([totals], self._group)
        surprise, divergence = totals.tolist()
        losses = {"train_loss": surprise / read}
        return losses | ({"kl_per_note": divergence / len(order)} if self._network.prior else {})

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The optimisers' and the generators', between epochs."""
        parts = {name: rows.state() for name, rows in self._rows.items()}
        parts |= {str(n): state for n, state in self._optimizer.state_dict()["state"].items()}
        tensors = {f"{part}/{key}": t for part, state in parts.items() for key, t in state.items()}
        values = {"generator": self._generator.bit_generator.state, "lanes": self.lanes}
        return tensors | {"torch/random": torch.get_rng_state()}, values

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            part, key = name.split("/")
            parts[part][key] = tensor
        for name, rows in self._rows.items():
            rows.restore(parts[name])
        dense = {int(part): state for part, state in parts.items() if part.isdigit()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": dense})
        torch.set_rng_state(parts["torch"]["random"])
        self._generator.bit_generator.state, self.lanes = values["generator"], values["lanes"]

    def _warmth_of(self, fresh: Mask) -> Warmth:
        """A rate that is safe for what the network knows would never teach it a new word. So a
        word's own rows get as much more of the whole rate as its uses are fresh."""
        uses = self._notes.word_counts().clip(1)
        shares = np.append(self._notes.chosen(np.flatnonzero(fresh)).word_counts() / uses, 0)
        gains = 1 + shares / self._hyper.warm_rate
        frequencies = self._network.log_frequencies().exp()[:, None]
        return Warmth(frequencies, on_device(gains[:, None].astype(np.float32), self._device))

    def _order(self) -> Ints:
        order = self._generator.permutation(len(self._notes))
        if self._fresh is None:
            return order
        fresh, old = self._fresh[order], (~self._fresh[order]).cumsum()
        replayed = old <= max(self._hyper.replay * fresh.sum(), _LEAST_REPLAY)
        return np.asarray(order[fresh | replayed])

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
            whole = network.prior is not None and not hyper.prefix_training
            reading = network(step, tables, memory, whole=whole)
            memory, surprise = reading.memory, -network.log_likelihood(reading, step, tables)
            divergence = self._divergence(own, step, reading.posterior)
            annealed = min(1, done / _ANNEALING) if self._fresh is None else 1
            loss = surprise + hyper.beta * annealed * divergence
            if hyper.bag_weight:
                loss = loss + hyper.bag_weight * self._bag_loss(step, tables, background)
            (loss / (self.lanes * hyper.window)).backward()
            losses = torch.stack([surprise, divergence]).detach()
        self._update(done)
        return losses, memory

    def _divergence(self, window: Window, step: Step, posterior: Gaussian) -> Tensor:
        """Each position bears its share, so that the KL term counts once a note."""
        if self._network.prior is None:
            return torch.zeros((), device=self._device)
        shares = on_device((window.real / window.sizes[:, None]).astype(np.float32), self._device)
        return (posterior.divergence(self._network.prior(step.metadata)) * shares).sum()

    def _tables(self, window: Window) -> tuple[Ints | None, Tables, Tensor]:
        """The softmax's candidates, their weights, and their log-frequencies.

        All the window's words are candidates, and each other word by its own chance. Dividing by
        that chance makes the softmax's denominator unbiased, which the pointer's mixture relies on.
        """
        own = on_device(window.words, self._device)
        if not self._rows:
            return None, self._network.tables(own), self._background
        inclusion = self._inclusion.copy()
        inclusion[window.targets] = inclusion[window.inputs] = 1
        candidates = np.flatnonzero(self._generator.random(len(inclusion)) < inclusion)
        chosen = on_device(candidates, self._device)
        correction = on_device(np.log(inclusion[candidates], dtype=np.float32), self._device)
        taken = {
            name: rows.take(own if name == RECOGNITION_TABLE else chosen)
            for name, rows in self._rows.items()
        }
        tables = self._network.tables(own, taken)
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
        loss = torch.zeros((), device=self._device)
        if recognition := self._network.recognition:
            topics = (tables.topic_words.T + background).softmax(-1)  # [K, C]
            posterior = recognition.whole(step.bags, tables.recognition, step.metadata)
            theta = posterior.theta(sample=False)[:, 0].index_select(0, lanes)
            loss = loss - (theta * topics.T.index_select(0, targets)).sum(-1).log().sum()
        if step.metadata.shape[1]:
            logs = (step.metadata @ tables.metadata_words.T + background).log_softmax(-1)
            loss = loss - logs.flatten().index_select(0, lanes * len(background) + targets).sum()
        return loss

    def _update(self, done: float) -> None:
        leaves = [*self._dense.values(), *(rows.leaf for rows in self._rows.values())]
        for leaf in leaves:
            leaf.grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.contiguous()
        add_up([leaf.grad for leaf in leaves if leaf.grad is not None], self._group)
        nn.utils.clip_grad_norm_(leaves, _LARGEST_GRADIENT)
        rate = self._hyper.learning_rate * (1 if self._fresh is None else self._hyper.warm_rate)
        if self._hyper.optimizer == "adamw":
            rate *= min(done / _WARM_UP, 1.02 - done, 1)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["factor"]
            if self._hyper.optimizer == "adagrad" and group["decay"]:  # torch's adds it to the loss
                for parameter in group["params"]:
                    parameter.data *= 1 - group["lr"] * group["decay"]
        self._optimizer.step()
        for rows in self._rows.values():
            rows.step(rate, self._warmth)


def _optimizer(
    parameters: dict[str, nn.Parameter], special: dict[str, tuple[int, float]], *, adagrad: bool
) -> torch.optim.Optimizer:
    alike: dict[tuple[int, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in parameters.items():
        alike[special[name]].append(parameter)
    groups = [
        {"params": members, "factor": factor, "decay" if adagrad else "weight_decay": decay}
        for (factor, decay), members in alike.items()
    ]
    first = next(iter(parameters.values()))
    if adagrad:
        return torch.optim.Adagrad(groups, fused=first.is_cpu)
    return torch.optim.AdamW(groups, fused=not first.is_meta)
