"""Which device the neural models run on."""

import torch

from clintopics.models.notes import Reals


def choose_device(setting: str, rank: int = 0) -> torch.device:
    """`auto` is a GPU if there is one; a group's processes take turns at them.

    Raises LookupError for a GPU that is not there.
    """
    if setting in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", rank % torch.cuda.device_count())
    if setting == "auto":
        return torch.device("cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise LookupError(f"torch {torch.__version__} sees {torch.cuda.device_count()} GPU(s)")
    return device


def as_array(values: torch.Tensor) -> Reals:
    return values.detach().cpu().double().numpy()
