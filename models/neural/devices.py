"""Which device the neural models run on."""

import torch


def choose_device(setting: str) -> torch.device:
    """`auto` is the first GPU if there is one. Raises LookupError for a GPU that is not there."""
    if setting == "auto":
        return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise LookupError(f"torch {torch.__version__} sees {torch.cuda.device_count()} GPU(s)")
    return device
