"""Where training keeps its progress, so that it can resume after a kill."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save

Arrays = dict[str, NDArray[Any]]

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """Its folder must belong to one corpus, settings and seed. Without one it keeps nothing."""

    folder: Path | None = None

    def within(self, name: str) -> "Checkpoint":
        return Checkpoint(self.folder and self.folder / name)

    def save(self, arrays: Arrays, **values: Any) -> None:
        if self.folder is None:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        text = json.dumps({"format_version": _FORMAT_VERSION, **values})
        unfinished = self.folder / f".{secrets.token_hex(8)}.unfinished"
        try:
            contiguous = {name: np.require(array, None, "C") for name, array in arrays.items()}
            unfinished.write_bytes(save(contiguous, {"values": text}))
            unfinished.replace(self.folder / "state.safetensors")
        finally:
            unfinished.unlink(missing_ok=True)

    def load(self) -> tuple[Arrays, dict[str, Any]] | None:
        """One of another format is not worth an error: training starts again."""
        if self.folder is None or not (self.folder / "state.safetensors").exists():
            return None
        with safe_open(self.folder / "state.safetensors", "np") as file:
            values = json.loads(file.metadata()["values"])
            if values.pop("format_version") != _FORMAT_VERSION:
                return None
            return {name: file.get_tensor(name).copy() for name in list(file.keys())}, values
