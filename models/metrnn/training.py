"""Trains the network by gradient descent on the loss that `model.py` defines.

    train_epochs    runs epochs until validation stops improving, with a checkpoint after each
    Trainer         runs one epoch: it chooses the notes, and takes a step for each window
    Optimizers      updates the weights: per-word tables by `SparseAdamW`, and the rest by torch

Everything whose size depends on the data is worked out in NumPy, so no step waits for a GPU.
"""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from clintopics.models.checkpoints import Checkpoint
from clintopics.models.devices import on_device
from clintopics.models.interface import Group, History, Runtime
from clintopics.models.metrnn.batches import Window, make_batches, make_windows
from clintopics.models.metrnn.distributed import copy_from_first, sum_over_group
from clintopics.models.metrnn.model import (
    GENERATION_TABLES,
    RECOGNITION_TABLE,
    Network,
    State,
    WordTables,
)
from clintopics.models.metrnn.softmax import CandidateSampler
from clintopics.models.metrnn.sparse_adamw import SparseAdamW, WarmStartRates
from clintopics.models.notes import Ints, Mask, Notes

MAX_GRADIENT_NORM = 1.0
KL_ANNEALING = 0.25  # the share of training over which the KL term's weight rises from 0 to β

USUAL_BATCH_SIZE = 16

_LARGEST_GPU_BATCH_SIZE = 128
_FEWEST_GPU_STEPS = 5000  # in all epochs; a larger batch would leave too few to learn from
_RATE_POWER = 0.25
_WARM_UP = 0.02  # the share of training over which AdamW's learning rate rises from 0
_MIN_REPLAYED_NOTES = 200
# In a larger corpus the weight decay is scaled down, or a rare word's weights would decay to
# nothing before the word comes again.
_WORDS_FOR_FULL_DECAY = 500_000


class UpdateRule(NamedTuple):
    """How one parameter is updated."""

    rate_factor: float  # on the learning rate
    weight_decay: float


# The parameters that AdamW treats differently from the rest. A column of W_mw gets a gradient only
# from the notes that have its metadata value, so it needs a higher rate.
ADAMW_RULES = {
    "metadata_words": UpdateRule(rate_factor=4, weight_decay=0.02),
    "topic_words": UpdateRule(rate_factor=1, weight_decay=0),
    "bias": UpdateRule(rate_factor=1, weight_decay=0),
}


def adamw_schedule(done: float) -> float:
    """Returns the factor on AdamW's learning rate when this share of training is done.

    It rises to 1 during the warm-up, and then falls in a straight line to nearly 0.
    """
    return min(done / _WARM_UP, 1 + _WARM_UP - done, 1)


class Optimizers:
    """Updates all of a network's weights, by AdamW or by AdaGrad.

    With a sampled softmax, each per-word table has a `SparseAdamW`, which touches only the sampled
    rows. One of torch's optimisers has all other parameters.
    """

    def __init__(self, network: Network, training_words: int) -> None:
        hyper = network.hyper
        self._adagrad = hyper.optimizer == "adagrad"
        decay = hyper.weight_decay * min(1, _WORDS_FOR_FULL_DECAY / training_words)
        self._usual_rule = UpdateRule(rate_factor=1, weight_decay=decay)

        trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self._sparse: dict[str, SparseAdamW] = {}
        for name in (*GENERATION_TABLES, RECOGNITION_TABLE):
            if hyper.samples and name in trained:
                rule = self._rule(name)
                self._sparse[name] = SparseAdamW(
                    trained.pop(name),
                    rate_factor=rule.rate_factor,
                    weight_decay=rule.weight_decay,
                    adagrad=self._adagrad,
                )
        self._dense_parameters = {name: p for name, p in trained.items() if p.numel()}
        self._dense = self._make_dense_optimizer()

    def take_rows(self, candidates: Tensor, batch_words: Tensor) -> dict[str, Tensor]:
        """Returns the rows of each per-word table that the next step will train, by name."""
        rows = {}
        for name, optimizer in self._sparse.items():
            rows[name] = optimizer.take(batch_words if name == RECOGNITION_TABLE else candidates)
        return rows

    def zero_grad(self) -> None:
        """Forgets the last step's gradients."""
        self._dense.zero_grad()

    def step(self, rate: float, warm_start: WarmStartRates | None, group: Group) -> None:
        """Sums the gradients over the group, clips their norm, and updates the weights."""
        weights: list[Tensor] = list(self._dense_parameters.values())
        weights += [optimizer.taken for optimizer in self._sparse.values()]
        gradients = []
        for weight in weights:
            # Every process must send a gradient for every weight, even if it had no notes.
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad.contiguous()
            weight.grad = gradient
            gradients.append(gradient)
        sum_over_group(gradients, group)
        nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)

        for options in self._dense.param_groups:
            options["lr"] = rate * options["rate_factor"]
            if options.get("decoupled_decay"):
                for parameter in options["params"]:
                    parameter.data *= 1 - options["lr"] * options["decoupled_decay"]
        self._dense.step()
        for optimizer in self._sparse.values():
            optimizer.step(rate, warm_start)

    def catch_up(self) -> None:
        """Brings all rows of the per-word tables up to date, so that the network can be used."""
        for optimizer in self._sparse.values():
            optimizer.catch_up()

    def state(self) -> dict[str, Tensor]:
        """Returns the state as tensors named TABLE/KEY, or NUMBER/KEY for a dense parameter."""
        states = {name: optimizer.state() for name, optimizer in self._sparse.items()}
        states |= self._dense.state_dict()["state"]
        tensors = {}
        for owner, state in states.items():
            for key, tensor in state.items():
                tensors[f"{owner}/{key}"] = tensor
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Continues from what `state` returned."""
        states: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            owner, key = name.split("/")
            states[owner][key] = tensor
        for name, optimizer in self._sparse.items():
            optimizer.restore(states[name])
        dense = {int(owner): state for owner, state in states.items() if owner.isdigit()}
        self._dense.load_state_dict(self._dense.state_dict() | {"state": dense})

    def _rule(self, name: str) -> UpdateRule:
        if self._adagrad:
            return self._usual_rule
        return ADAMW_RULES.get(name, self._usual_rule)

    def _make_dense_optimizer(self) -> torch.optim.Optimizer:
        by_rule: dict[UpdateRule, list[nn.Parameter]] = defaultdict(list)
        for name, parameter in self._dense_parameters.items():
            by_rule[self._rule(name)].append(parameter)
        # torch's AdaGrad would add its `weight_decay` to the gradient. `step` shrinks the weights
        # instead, as AdamW does.
        decay_key = "decoupled_decay" if self._adagrad else "weight_decay"
        groups = [
            {"params": parameters, "rate_factor": rule.rate_factor, decay_key: rule.weight_decay}
            for rule, parameters in by_rule.items()
        ]
        example = next(iter(self._dense_parameters.values()))
        if self._adagrad:
            return torch.optim.Adagrad(groups, fused=example.is_cpu)
        return torch.optim.AdamW(groups, fused=not example.is_meta)


class Trainer:
    """Trains a network on a set of notes, an epoch or a step at a time."""

    def __init__(
        self,
        network: Network,
        notes: Notes,
        generator: np.random.Generator,
        group: Group,
        to_learn: Mask | None = None,
        *,
        on_gpus: bool = False,
    ) -> None:
        """Prepares training. All processes of a group must pass generators in the same state.

        After a warm start, `to_learn` marks the notes that the network has not learnt yet. An epoch
        then reads those, and a sample of the others so that the network does not forget them.
        """
        self._network = network
        self._notes = notes
        self._generator = generator
        self._group = group
        self._to_learn = to_learn
        self._hyper = network.hyper
        self._device = network.bias.device
        self._log_frequencies = network.log_frequencies()
        self._optimizers = Optimizers(network, len(notes.words))
        counts = np.append(notes.word_counts(), len(notes))  # each note has one end token
        self._sampler = CandidateSampler(counts, self._hyper.samples, generator)
        self._warm_start = None if to_learn is None else self._warm_start_rates(to_learn)

        self.epochs = self._hyper.epochs if to_learn is None else self._hyper.warm_epochs
        self.words_in_epoch = 0  # of the latest one
        # It is halved when a GPU runs out of memory.
        self.batch_size = self._hyper.batch_size or self._suited_batch_size(on_gpus=on_gpus)

    def epoch(self, number: int, progress: Callable[[float], None]) -> dict[str, float]:
        """Trains for the epoch with this number, counted from 1, and returns its mean losses.

        After each step, `progress` is given the share of all epochs that is done.
        """
        indices = self._choose_notes()
        self.words_in_epoch = int(np.diff(self._notes.word_starts)[indices].sum())
        positions = self.words_in_epoch + len(indices)

        totals = torch.zeros(2, device=self._device)
        positions_read = 0
        state = None
        for window in self.windows(indices):
            positions_read += int(window.mask.sum())
            done = (number - 1 + positions_read / positions) / self.epochs
            losses, state = self.step(window, state, done)
            totals += losses
            progress(done)
        self._optimizers.catch_up()

        sum_over_group([totals], self._group)
        negative_log_likelihood, kl_divergence = totals.tolist()
        means = {"train_loss": negative_log_likelihood / positions}
        if self._network.prior is not None:
            means["kl_per_note"] = kl_divergence / len(indices)
        return means

    def windows(self, indices: Ints | None = None) -> Iterator[Window]:
        """Yields the windows of these notes, or of a new epoch's, with the batches shuffled."""
        if indices is None:
            indices = self._choose_notes()
        window = self._hyper.window
        batches = make_batches(self._notes, indices, batch_size=self.batch_size, window=window)
        for number in self._generator.permutation(len(batches)):
            yield from make_windows(self._notes, batches[number], window)

    def step(self, window: Window, state: State | None, done: float) -> tuple[Tensor, State | None]:
        """Updates the weights on one window, when the share `done` of training is done.

        Returns this process's negative log-likelihood and KL term as a tensor [2], and the state
        for the next window.
        """
        network = self._network.train()
        self._optimizers.zero_grad()
        candidates, tables, background = self._sample_tables(window)

        losses = torch.zeros(2, device=self._device)
        shard = window.shard(self._group.rank, self._group.size)
        if len(shard.lengths):  # a window may have fewer notes than the group has processes
            step = shard.to_step(self._device, candidates)
            loss, state = network.loss(step, tables, state, self._beta(done), background)
            # The divisor is constant, so a word weighs the same whatever its window's size.
            (loss.total / (self.batch_size * self._hyper.window)).backward()
            losses = torch.stack([loss.negative_log_likelihood, loss.kl_divergence]).detach()

        self._optimizers.step(self._learning_rate(done), self._warm_start, self._group)
        return losses, state

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Returns the state of the optimisers and the random generators, between two epochs."""
        tensors = self._optimizers.state() | {"torch/random": torch.get_rng_state()}
        # "lanes" is the batch size's name in checkpoints.
        values = {"generator": self._generator.bit_generator.state, "lanes": self.batch_size}
        return tensors, values

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        """Continues from what `state` returned."""
        self._optimizers.restore(tensors)
        torch.set_rng_state(tensors["torch/random"])
        self._generator.bit_generator.state = values["generator"]
        self.batch_size = values["lanes"]

    def _choose_notes(self) -> Ints:
        """Returns the indices of one epoch's notes, in random order.

        If they have more words than `max_words` allows an epoch, it gets a sample of them.
        """
        chosen = self._generator.permutation(len(self._notes))
        if self._to_learn is not None:
            is_new = self._to_learn[chosen]
            old_notes_so_far = (~is_new).cumsum()
            replayed = max(self._hyper.replay * is_new.sum(), _MIN_REPLAYED_NOTES)
            chosen = chosen[is_new | (old_notes_so_far <= replayed)]
        if not self._hyper.max_words:
            return chosen
        words_so_far = np.diff(self._notes.word_starts)[chosen].cumsum()
        count = np.searchsorted(words_so_far, self._hyper.max_words / self.epochs, side="right")
        return chosen[: max(1, count)]

    def _suited_batch_size(self, *, on_gpus: bool) -> int:
        """Returns the default batch size. A GPU takes about as long for a large one as for 16."""
        if not on_gpus:
            return USUAL_BATCH_SIZE
        new_share = None if self._to_learn is None else float(self._to_learn.mean())
        words = self._hyper.words_to_read(len(self._notes.words), new_share)
        suited = words // (_FEWEST_GPU_STEPS * self._hyper.window)
        return int(np.clip(suited, USUAL_BATCH_SIZE, _LARGEST_GPU_BATCH_SIZE))

    def _sample_tables(self, window: Window) -> tuple[Ints | None, WordTables, Tensor]:
        """Returns the words of this step's softmax, their tables, and their log-frequencies.

        Without a sampled softmax the words are all of the vocabulary, which is returned as None.
        """
        batch_words = on_device(window.words, self._device)
        if not self._hyper.samples:
            return None, self._network.word_tables(batch_words), self._log_frequencies

        candidates, log_q = self._sampler.draw(np.append(window.inputs, window.targets))
        rows = on_device(candidates, self._device)
        correction = on_device(log_q, self._device)
        sampled = self._optimizers.take_rows(rows, batch_words)
        tables = self._network.word_tables(batch_words, sampled)
        tables = tables._replace(bias=tables.bias - correction)
        return candidates, tables, self._log_frequencies[rows] - correction

    def _beta(self, done: float) -> float:
        """Returns the weight of the KL term, which rises from 0 after a cold start (Sec. III-D)."""
        if self._to_learn is not None:
            return self._hyper.beta
        return self._hyper.beta * min(1, done / KL_ANNEALING)

    def _learning_rate(self, done: float) -> float:
        rate = self._hyper.learning_rate
        if self._hyper.batch_size is None:  # a larger batch has less noise, and so bears more
            rate *= (self.batch_size / USUAL_BATCH_SIZE) ** _RATE_POWER
        if self._to_learn is not None:
            rate *= self._hyper.warm_rate
        if self._hyper.optimizer == "adamw":
            rate *= adamw_schedule(done)
        return rate

    def _warm_start_rates(self, to_learn: Mask) -> WarmStartRates:
        """Gives a word back as much of the full learning rate as its uses are in new notes.

        The low rate of a warm start is safe for what the network knows, but would never teach it a
        new word.
        """
        all_uses = self._notes.word_counts().clip(1)
        new_uses = self._notes.chosen(np.flatnonzero(to_learn)).word_counts()
        new_shares = np.append(new_uses / all_uses, 0)  # the end token is not new
        factors = 1 + new_shares / self._hyper.warm_rate
        return WarmStartRates(
            frequencies=self._log_frequencies.exp()[:, None],
            factors=on_device(factors[:, None].astype(np.float32), self._device),
        )


@dataclass
class _Status:
    """How far training has come. Checkpoints hold the names of these fields."""

    epoch: int = 0
    best_epoch: int = 0
    best: float = np.inf  # the validation perplexity after that epoch
    words: int = 0  # read in all epochs
    seconds: float = 0.0


def train_epochs(
    network: Network, trainer: Trainer, valid_perplexity: Callable[[], float], runtime: Runtime
) -> History:
    """Trains until the epochs or the patience run out, and keeps the weights of the best epoch.

    If the runtime's checkpoint holds an unfinished training, that is resumed.
    """
    device = network.bias.device
    group = runtime.group
    history = History(device=str(device))
    status, best_weights = _resume(runtime.checkpoint, network, trainer, history)
    copy_from_first([parameter.data for parameter in network.parameters()], group)

    while status.epoch < min(trainer.epochs, status.best_epoch + network.hyper.patience):
        status.epoch += 1
        if group.rank > 0 or device.type != "cpu":
            # A checkpoint holds only the CPU generator of the first process. The others are seeded
            # anew in each epoch, so that they too draw the same after resuming.
            torch.manual_seed((runtime.seed * group.size + group.rank) * 1000 + status.epoch)

        started = time.perf_counter()
        losses = _run_epoch(trainer, status, runtime)
        status.seconds += time.perf_counter() - started
        status.words += trainer.words_in_epoch

        # All processes go by the first one's perplexity, so that they stop together.
        shared = torch.tensor(valid_perplexity(), dtype=torch.float64, device=device)
        copy_from_first([shared], group)
        perplexity = float(shared)
        history.add(status.epoch, valid_perplexity=perplexity, **losses)
        runtime.show_curves(history.curves)
        if perplexity < status.best:
            status.best = perplexity
            status.best_epoch = status.epoch
            best_weights = copy.deepcopy(network.state_dict())

        if runtime.checkpoint.folder and group.rank == 0:
            _save(runtime.checkpoint, network, trainer, history, status, best_weights)

    history.words_per_second = status.words / status.seconds
    network.load_state_dict(best_weights)
    return history


def _run_epoch(trainer: Trainer, status: _Status, runtime: Runtime) -> dict[str, float]:
    """Runs one epoch, and starts it again with half the batch size if a GPU runs out of memory."""
    remark = f"epoch {status.epoch}"
    if status.best_epoch:
        remark += f", perplexity {status.best:.1f}"
    while True:
        try:
            return trainer.epoch(status.epoch, lambda done: runtime.progress(done, remark))
        except torch.OutOfMemoryError:
            # One process of a group cannot start again, because the others would wait for ever.
            if trainer.batch_size == 1 or runtime.group.size > 1:
                raise MemoryError from None
        trainer.batch_size //= 2
        torch.cuda.empty_cache()


def _save(
    checkpoint: Checkpoint,
    network: Network,
    trainer: Trainer,
    history: History,
    status: _Status,
    best_weights: dict[str, Tensor],
) -> None:
    """Saves all that `_resume` needs. The arrays are named PART:NAME."""
    trainer_tensors, trainer_values = trainer.state()
    parts = {"now": network.state_dict(), "best": best_weights, "trainer": trainer_tensors}
    arrays = {}
    for part, tensors in parts.items():
        for name, tensor in tensors.items():
            arrays[f"{part}:{name}"] = tensor.cpu().numpy()
    checkpoint.save(arrays, trainer=trainer_values, curves=history.curves, done=asdict(status))


def _resume(
    checkpoint: Checkpoint, network: Network, trainer: Trainer, history: History
) -> tuple[_Status, dict[str, Tensor]]:
    """Restores the network, trainer and history, and returns the status and the best weights."""
    saved = checkpoint.load()
    if saved is None:
        return _Status(), {}
    arrays, values = saved
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for full_name, array in arrays.items():
        part, _, name = full_name.partition(":")
        parts[part][name] = torch.from_numpy(array)
    network.load_state_dict(parts["now"])
    trainer.restore(parts["trainer"], values["trainer"])
    history.restore(values["curves"])
    return _Status(**values["done"]), parts["best"]
