"""Several processes that train one network, each on its share of every window's lanes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, distributed

from clintopics.models.interface import Group


@contextmanager
def joined(group: Group, device: torch.device, *, own_gpus: bool) -> Iterator[None]:
    """NCCL refuses two processes on one GPU, so it needs `own_gpus`."""
    if group.size == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(
        "nccl" if own_gpus else "gloo", group.meeting, world_size=group.size, rank=group.rank
    )
    try:
        yield
    finally:
        distributed.destroy_process_group()


def add_up(tensors: Sequence[Tensor], group: Group) -> None:
    """Replaces each by its sum over the processes, in one message."""
    if group.size > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))


def follow_first(tensors: Sequence[Tensor], group: Group) -> None:
    for tensor in tensors if group.size > 1 else []:
        distributed.broadcast(tensor, 0)
