"""Holds the notes' texts and fields while the rest of the input is still being read."""

import io
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa

_MOST_IN_MEMORY = 50_000_000  # bytes

_Span = tuple[int, int]  # the start and size of a frame in the file


class Spool:
    """A list of frames with a `text`. Beyond a size, they go to a nameless file in `folder`."""

    def __init__(self, folder: Path | None) -> None:
        place = str(folder) if folder else None
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, dir=place)  # noqa: SIM115
        self._spans: list[tuple[_Span, _Span]] = []
        weakref.finalize(self, self._file.close)

    def append(self, frame: pl.DataFrame) -> None:
        self._spans.append((self._write(frame.drop("text")), self._write(frame.select("text"))))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (self._read(rest).hstack(self._read(texts)) for rest, texts in self._spans)

    def without_texts(self) -> Iterator[pl.DataFrame]:
        return (self._read(rest) for rest, _ in self._spans)

    def _write(self, frame: pl.DataFrame) -> _Span:
        start = self._file.seek(0, io.SEEK_END)
        table = frame.to_arrow(compat_level=pl.CompatLevel.newest())  # which copies nothing
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write(table)
        return start, self._file.tell() - start

    def _read(self, span: _Span) -> pl.DataFrame:
        start, size = span
        self._file.seek(start)
        return pl.DataFrame(pa.ipc.open_stream(self._file.read(size)).read_all())
