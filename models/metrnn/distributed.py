"""Lets several processes train one network, with torch.distributed.

Each process has a copy of the network and reads its own notes of every window. They sum their
gradients before each update, so the copies stay equal. In a group of one, nothing here does
anything.
"""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

import torch
from torch import Tensor, distributed
from torch.distributed.rendezvous import rendezvous

from clintopics.models.devices import choose_device
from clintopics.models.interface import Group

_PATIENCE = timedelta(minutes=30)  # for the others, of which the slowest may still be starting


class Place(NamedTuple):
    """Where a process of a group trains."""

    device: torch.device
    all_on_gpus: bool  # whether every process of the group has a GPU


@contextmanager
def join_group(group: Group, device_setting: str) -> Iterator[Place]:
    """Chooses this process's device, and connects it to its group until the block ends."""
    if group.size == 1:
        device = choose_device(device_setting)
        yield Place(device, all_on_gpus=device.type == "cuda")
        return

    meeting = rendezvous(group.meeting, group.rank, group.size, timeout=_PATIENCE)
    store, _, _ = next(meeting)
    store.set_timeout(_PATIENCE)

    def exchange(question: str, answer: str) -> list[str]:
        """Returns the answers of all processes, by rank."""
        store.set(f"{question} {group.rank}", answer)
        return [store.get(f"{question} {rank}").decode() for rank in range(group.size)]

    machines = exchange("machine", socket.gethostname())
    rank_on_machine = machines[: group.rank].count(machines[group.rank])
    device = choose_device(device_setting, rank_on_machine)
    name = "cpu"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        # Each of the workers that CUDA_VISIBLE_DEVICES pins to one GPU calls it cuda:0.
        name = str(torch.cuda.get_device_properties(device).uuid)
    devices = exchange("device", name)
    backend = choose_backend(machines, devices)
    distributed.init_process_group(
        backend, store=store, world_size=group.size, rank=group.rank, timeout=_PATIENCE
    )
    try:
        yield Place(device, all_on_gpus="cpu" not in devices)
    finally:
        distributed.destroy_process_group()


def choose_backend(machines: list[str], devices: list[str]) -> str:
    """Returns NCCL if each process has a GPU of its own, as NCCL demands, and else Gloo."""
    is_shared = len(set(zip(machines, devices, strict=True))) < len(devices)
    return "gloo" if is_shared or "cpu" in devices else "nccl"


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
