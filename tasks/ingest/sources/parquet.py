"""Parquet files, and data frames in memory. A struct's fields become columns like `patient.id`."""

import io
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.cells import as_strings
from clintopics.tasks.ingest.sources.base import ROWS_AT_A_TIME, FileSource, Row, Source


class _ArrowSource(Source):
    format = "parquet"
    damage = (pa.ArrowException, OverflowError)

    @abstractmethod
    def _record_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]: ...

    def _rows(self, columns: list[str]) -> Iterator[Row]:
        for batch in self._record_batches(columns):
            table = self._flattened(pa.table(batch))
            cells = [table[name].to_pylist() for name in columns]
            yield from zip([None] * len(table), *cells, strict=True)

    def _batches(self, columns: list[str]) -> Iterator[pa.Table]:
        names = [str(place) for place in range(1 + len(columns))]
        with self.explained():
            for batch in filter(len, self._record_batches(columns)):
                table = self._flattened(pa.table(batch))
                faults = pa.nulls(len(table), pa.large_string())
                cells = [_as_strings(table[name].combine_chunks()) for name in columns]
                yield pa.table([faults, *cells], names=names)

    def _flattened(self, table: pa.Table) -> pa.Table:
        for _ in range(limits.NESTING):
            if not any(map(pa.types.is_struct, table.schema.types)):
                return table
            table = table.flatten()
        raise limits.too_deep(self.name)


class ParquetSource(_ArrowSource, FileSource):
    @contextmanager
    def _parquet(self) -> Iterator[pq.ParquetFile]:
        with self.file.open_seekable() as stream:
            size = stream.seek(0, io.SEEK_END)
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
            limits.check_expansion(self.name, packed=size, unpacked=unpacked)
            yield file

    def _header(self) -> list[str]:
        with self._parquet() as file:
            limits.check_columns(self.name, len(file.schema_arrow))
            return list(self._flattened(file.schema_arrow.empty_table()).column_names)

    def _record_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._parquet() as file:
            yield from file.iter_batches(ROWS_AT_A_TIME, columns=columns)


class FrameSource(_ArrowSource):
    """A data frame that is read where it lies, as if it were a Parquet file."""

    def __init__(self, frame: pa.Table, settings: InputSettings) -> None:
        super().__init__("the data frame", settings, named=True)
        self._table = self._flattened(frame)

    def _header(self) -> list[str]:
        return list(self._table.column_names)

    def _record_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        yield from self._table.select(columns).to_batches(ROWS_AT_A_TIME)


def _as_strings(column: pa.Array) -> pa.Array:
    """Does as `as_strings` does, but converts the usual types at once, or each value only once."""
    kind = column.type
    if pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string()):
        with suppress(pa.ArrowInvalid):  # it is not UTF-8, which `to_pylist` reports as such
            column.validate(full=True)
            return column.cast(pa.large_string())
    if kind in (pa.float64(), pa.date32()):
        encoded = column.dictionary_encode()
        return as_strings(encoded.dictionary.to_pylist()).take(encoded.indices)
    return as_strings(column.to_pylist())
