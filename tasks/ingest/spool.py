"""Holds the notes' texts and fields while the rest of the input is still being read."""

import io
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import polars as pl

_MOST_IN_MEMORY = 100_000_000  # bytes


class Spool:
    """A list of frames. Beyond a size, they go to a file in `folder` that never has a name."""

    def __init__(self, folder: Path | None) -> None:
        place = str(folder) if folder else None
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, dir=place)  # noqa: SIM115
        self._spans: list[tuple[int, int]] = []
        weakref.finalize(self, self._file.close)

    def append(self, frame: pl.DataFrame) -> None:
        start = self._file.seek(0, io.SEEK_END)
        self._spans.append((start, self._file.write(frame.write_ipc(None).getbuffer())))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for start, size in self._spans:
            self._file.seek(start)
            yield pl.read_ipc(self._file.read(size))
