"""Chooses the device that torch runs on, and moves arrays to it and back."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from clintopics.models.notes import Reals


def choose_device(setting: str, rank: int = 0) -> torch.device:
    """Returns the device that a setting names: auto, cpu, cuda or cuda:N.

    `auto` is a GPU if there is one, and the CPU otherwise. Under `auto` and `cuda`, the processes
    of a group are dealt out over the GPUs by their `rank`. Raises LookupError if the setting asks
    for a GPU that is not there.
    """
    if setting in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", rank % torch.cuda.device_count())
    if setting == "auto":
        return torch.device("cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise LookupError(f"torch {torch.__version__} sees {torch.cuda.device_count()} GPU(s)")
    return device


def on_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Returns an array as a tensor on the device, without waiting for a GPU to receive it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        tensor = tensor.pin_memory()  # only a copy from pinned memory runs in the background
    return tensor.to(device, non_blocking=True)


def as_array(values: torch.Tensor) -> Reals:
    """Returns a tensor from any device as a NumPy array of float64."""
    return values.detach().cpu().double().numpy()
