"""Saves the state of training now and then, so that it can resume after it was killed."""

import json
import secrets
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

Arrays = dict[str, NDArray[Any]]

_FORMAT_VERSION = 1
_FILE_NAME = "state.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """A folder that holds the latest state of one training.

    The caller must give each combination of corpus, settings and seed a folder of its own. A
    checkpoint without a folder saves nothing.
    """

    folder: Path | None = None

    def within(self, name: str) -> "Checkpoint":
        """Returns a checkpoint in a subfolder, for one part of training."""
        if self.folder is None:
            return self
        return Checkpoint(self.folder / name)

    def save(self, arrays: Arrays, **values: Any) -> None:
        """Replaces the saved state with these arrays and these values, which must suit JSON.

        The file is written under another name and then renamed, so a kill leaves the old state.
        """
        if self.folder is None:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        text = json.dumps({"format_version": _FORMAT_VERSION, **values})
        contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
        metadata = {"values": text, "checksum": _checksum(contiguous, text)}
        unfinished = self.folder / f".{secrets.token_hex(8)}.unfinished"
        try:
            unfinished.write_bytes(save(contiguous, metadata=metadata))
            unfinished.replace(self.folder / _FILE_NAME)
        finally:
            unfinished.unlink(missing_ok=True)

    def load(self) -> tuple[Arrays, dict[str, Any]] | None:
        """Returns the saved arrays and values, or None if there are none.

        A checkpoint that is damaged or of another format counts as none, so training starts again.
        """
        if self.folder is None or not (self.folder / _FILE_NAME).exists():
            return None
        try:
            with safe_open(self.folder / _FILE_NAME, "np") as file:
                metadata = file.metadata() or {}
                names = file.keys()
                arrays = {name: file.get_tensor(name).copy() for name in names}
        except SafetensorError:
            return None
        if metadata.get("checksum") != _checksum(arrays, metadata.get("values", "")):
            return None
        values = json.loads(metadata["values"])
        if values.pop("format_version") != _FORMAT_VERSION:
            return None
        return arrays, values


def _checksum(arrays: Arrays, text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(name.encode() + arrays[name].tobytes(), checksum)
    return str(checksum)
