"""Parquet files, and data frames in memory. A struct's fields become columns like `patient.id`."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.sources.base import FileSource, Record, Source


class ParquetSource(FileSource):
    format = "parquet"
    damage = (pa.ArrowException, OverflowError)

    @contextmanager
    def _parquet(self) -> Iterator[pq.ParquetFile]:
        with self.file.open_seekable() as stream:
            size = stream.seek(0, io.SEEK_END)
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
            limits.check_expansion(self.name, packed=size, unpacked=unpacked)
            yield file

    def _columns(self) -> list[str]:
        with self._parquet() as file:
            limits.check_columns(self.name, len(file.schema_arrow))
            return list(_flattened(file.schema_arrow.empty_table(), self.name).column_names)

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        number = 0
        with self._parquet() as file:
            for batch in file.iter_batches(batch_size=64, columns=list(columns)):
                for row in _flattened(pa.table(batch), self.name).select(columns).to_pylist():
                    number += 1
                    yield Record(number, row)


class FrameSource(Source):
    """A data frame that is read where it lies, as if it were a Parquet file."""

    format = "parquet"
    damage = ParquetSource.damage

    def __init__(self, frame: pa.Table, settings: InputSettings) -> None:
        super().__init__("the data frame", settings, named=True)
        self._table = _flattened(frame, self.name)

    def _columns(self) -> list[str]:
        return list(self._table.column_names)

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        batches = self._table.select(columns).to_batches(max_chunksize=64)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Record(number, row)


def _flattened(table: pa.Table, name: str) -> pa.Table:
    for _ in range(limits.NESTING):
        if not any(map(pa.types.is_struct, table.schema.types)):
            return table
        table = table.flatten()
    raise limits.too_deep(name)
