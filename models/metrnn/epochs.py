"""Trains epoch after epoch, with early stopping and a checkpoint after each."""

import copy
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from clintopics.models.checkpoints import Arrays
from clintopics.models.interface import History, Runtime
from clintopics.models.metrnn.distributed import follow_first
from clintopics.models.metrnn.model import Network
from clintopics.models.metrnn.training import Trainer


@dataclass
class _Progress:
    epoch: int = 0
    best_epoch: int = 0
    best: float = np.inf
    words: int = 0
    seconds: float = 0.0


def train_epochs(
    network: Network, trainer: Trainer, perplexity: Callable[[], float], runtime: Runtime
) -> History:
    """Leaves the network with the weights of its best epoch. A group's first process saves."""
    device, group, checkpoint = network.bias.device, runtime.group, runtime.checkpoint
    history, done, best_weights = History(device=str(device)), _Progress(), {}
    if saved := checkpoint.load():
        arrays, values = saved
        network.load_state_dict(_part(arrays, "now"))
        trainer.restore(_part(arrays, "trainer"), values["trainer"])
        history.restore(values["curves"])
        done, best_weights = _Progress(**values["done"]), _part(arrays, "best")
    follow_first([parameter.data for parameter in network.parameters()], group)

    while done.epoch < min(trainer.epochs, done.best_epoch + network.hyper.patience):
        done.epoch += 1
        if group.rank or device.type != "cpu":  # the checkpoint has no state of theirs
            torch.manual_seed((runtime.seed * group.size + group.rank) * 1000 + done.epoch)
        remark = f"epoch {done.epoch}" + (
            f", perplexity {done.best:.1f}" if done.best_epoch else ""
        )
        started = time.perf_counter()
        losses = _epoch_that_fits(trainer, done.epoch, runtime, remark)
        done.seconds += time.perf_counter() - started
        done.words += trainer.words
        agreed = torch.tensor(perplexity(), dtype=torch.float64, device=device)
        follow_first([agreed], group)  # so that all stop together
        history.add(done.epoch, valid_perplexity=float(agreed), **losses)
        if agreed < done.best:
            done.best, done.best_epoch = float(agreed), done.epoch
            best_weights = copy.deepcopy(network.state_dict())
        if checkpoint.folder and not group.rank:
            tensors, values = trainer.state()
            parts = {"now": network.state_dict(), "best": best_weights, "trainer": tensors}
            arrays = {f"{p}:{k}": t.cpu().numpy() for p in parts for k, t in parts[p].items()}
            checkpoint.save(arrays, trainer=values, curves=history.curves, done=asdict(done))
    history.words_per_second = done.words / done.seconds
    network.load_state_dict(best_weights)
    return history


def _part(arrays: Arrays, part: str) -> dict[str, Tensor]:
    names = (name for name in arrays if name.startswith(f"{part}:"))
    return {name.partition(":")[2]: torch.from_numpy(arrays[name]) for name in names}


def _epoch_that_fits(
    trainer: Trainer, epoch: int, runtime: Runtime, remark: str
) -> dict[str, float]:
    """Starts the epoch again with half the batch when the GPU's memory runs out."""
    while True:
        try:
            return trainer.epoch(epoch, runtime.report, remark)
        except torch.OutOfMemoryError:
            if trainer.lanes == 1 or runtime.group.size > 1:  # the others would wait for ever
                raise MemoryError from None
        trainer.lanes //= 2
        torch.cuda.empty_cache()
