"""Keeps what was read of each input file, so that an unchanged file is not parsed again.

An entry is an Arrow file with the columns in use, and a JSON file that says what it was read from.
One that is missing or damaged is simply made again.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import polars as pl
import pyarrow as pa
from pydantic import BaseModel

from clintopics.tasks import versions
from clintopics.tasks.execution.background import one_behind
from clintopics.tasks.ingest.files import DAMAGE, InputFile
from clintopics.tasks.ingest.sources.base import Source
from clintopics.tasks.workspace.digests import digest, file_digest

_SMALLEST = 20_000  # bytes; a smaller file is parsed sooner than it is looked up
_PLAIN_TEXT = ("", ".txt", ".text", ".md")


class _Entry(BaseModel):
    size: int
    sha256: str
    header: list[str]
    remarks: list[str]
    recipe: str
    checksum: str


class InputCache:
    """The cache in a folder. Without a folder, it keeps nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._used: set[str] = set()

    def takes(self, source: Source) -> bool:
        """Returns whether the source is worth caching."""
        file = source.file
        if not (self._folder and file) or (not source.tabular and file.suffix in _PLAIN_TEXT):
            return False
        with suppress(OSError):  # its reader will say what is wrong
            return file.size >= _SMALLEST
        return False

    def recall_header(self, source: Source) -> None:
        """Gives an unchanged source the header that it had, so that it need not be opened."""
        entry = self._entry(source)
        if entry:
            source.header = entry.header
            source.remarks = entry.remarks

    def read(
        self, source: Source, recipe: object, parse: Callable[[], Iterator[pl.DataFrame]]
    ) -> Iterator[pl.DataFrame]:
        """Yields what `parse` yields, or once yielded for the same file, settings and `recipe`."""
        if not self.takes(source):
            yield from parse()
            return
        file = self._file(source, ".arrow")
        self._used.add(file.stem)
        entry = self._entry(source)
        is_whole = entry and file.exists() and entry.checksum == file_digest(file)
        if entry and is_whole and entry.recipe == ascii(recipe):
            with pa.OSFile(str(file)) as stream:
                yield from map(pl.DataFrame, pa.ipc.open_stream(stream))
        else:
            yield from self._written(source, recipe, parse())

    def remove_unused(self) -> None:
        """Removes the entries that have not been read or written, as their files are gone."""
        for file in self._folder.glob("*") if self._folder else []:
            if file.stem not in self._used:
                file.unlink()

    def _written(
        self, source: Source, recipe: object, batches: Iterator[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        assert source.file
        file = self._file(source, ".arrow")
        file.unlink(missing_ok=True)
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        writer = None
        with ExitStack() as on_exit, one_behind() as start:
            for batch in batches:
                if writer is None:
                    schema = batch.head(0).to_arrow().schema
                    writer = on_exit.enter_context(pa.ipc.new_stream(file, schema, options=options))
                start(_write, writer, batch)
                yield batch
        if writer and _is_readable(source.file):
            entry = _Entry(
                size=source.file.size,
                sha256=source.file.fingerprint(),
                header=source.header,
                remarks=source.remarks,
                recipe=ascii(recipe),
                checksum=file_digest(file),
            )
            self._file(source, ".json").write_text(entry.model_dump_json(), encoding="utf-8")

    def _entry(self, source: Source) -> _Entry | None:
        """Returns the source's entry, if its file has not changed since."""
        if source.file and self.takes(source):
            with suppress(OSError, ValueError, *DAMAGE):
                entry = _Entry.model_validate_json(self._file(source, ".json").read_bytes())
                if entry.size == source.file.size and entry.sha256 == source.file.fingerprint():
                    return entry
        return None

    def _file(self, source: Source, suffix: str) -> Path:
        assert self._folder and source.file
        settings = source.settings.model_dump_json(exclude={"paths"})
        place = ascii((source.name, source.root))
        return self._folder / (digest(versions.READING, place, settings) + suffix)


def _is_readable(file: InputFile) -> bool:
    with suppress(OSError, *DAMAGE):
        return bool(file.fingerprint())
    return False


def _write(writer: pa.RecordBatchStreamWriter, batch: pl.DataFrame) -> None:
    writer.write(batch.to_arrow())
