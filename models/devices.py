"""Chooses the device that torch runs on, and moves arrays to it and back."""

import logging
import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from clintopics.models.notes import Reals


def choose_device(setting: str, rank: int = 0) -> torch.device:
    """Returns the device that a setting names: auto, cpu, cuda or cuda:N.

    `auto` is a GPU if there is one that works, and the CPU otherwise. Under `auto` and `cuda`, the
    processes of a machine are dealt out over its GPUs by their `rank` among themselves. Raises
    LookupError if the setting asks for a GPU that is not there, or does not work.
    """
    if setting == "auto":
        try:
            return choose_device("cuda", rank)
        except LookupError as error:
            if torch.cuda.device_count():
                _warn_once(f"Warning: the CPU is used, as {error}.")
            return torch.device("cpu")

    device = torch.device(setting)
    if device.type == "cuda":
        gpus = torch.cuda.device_count()
        if (device.index or 0) >= gpus:
            raise LookupError(f"torch {torch.__version__} sees {gpus} GPU(s)")
        device = torch.device("cuda", rank % gpus) if device.index is None else device
        _prove(device)
    return device


def _prove(device: torch.device) -> None:
    """Runs a small operation, since torch also lists a GPU whose card or driver is too old."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the error says the same
            ones = torch.ones(2, 2, device=device)
            (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:  # the latter from a build without CUDA
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise LookupError(f"torch {torch.__version__} cannot use {device}: {reason}") from None


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("clintopics").warning(message)


def on_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Returns an array as a tensor on the device, without waiting for a GPU to receive it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        tensor = tensor.pin_memory()  # only a copy from pinned memory runs in the background
    return tensor.to(device, non_blocking=True)


def as_array(values: torch.Tensor) -> Reals:
    """Returns a tensor from any device as a NumPy array of float64."""
    return values.detach().cpu().double().numpy()
