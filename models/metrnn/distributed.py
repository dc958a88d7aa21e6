"""Lets several processes train one network, with torch.distributed.

Each process has a copy of the network and reads its own notes of every window. They sum their
gradients before each update, so the copies stay equal. In a group of one, nothing here does
anything.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, distributed

from clintopics.models.interface import Group


@contextmanager
def join_group(group: Group, device: torch.device, *, own_gpus: bool) -> Iterator[None]:
    """Connects this process to the others of its group, until the block ends.

    They talk through NCCL if each has a GPU of its own. Otherwise they use Gloo, because NCCL
    refuses two processes on one GPU.
    """
    if group.size == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if own_gpus else "gloo"
    distributed.init_process_group(backend, group.meeting, world_size=group.size, rank=group.rank)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def sum_over_group(tensors: Sequence[Tensor], group: Group) -> None:
    """Replaces each tensor by its sum over the processes. All travel in one message."""
    if group.size == 1:
        return
    message = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(message)
    sums = message.split([tensor.numel() for tensor in tensors])
    for tensor, summed in zip(tensors, sums, strict=True):
        tensor.copy_(summed.view_as(tensor))


def copy_from_first(tensors: Sequence[Tensor], group: Group) -> None:
    """Replaces each tensor by that of the group's first process."""
    if group.size == 1:
        return
    for tensor in tensors:
        distributed.broadcast(tensor, 0)
