"""Parquet. The fields of a struct become columns such as `patient.id`."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.sources.base import FileSource, Record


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
            return list(self._flattened(file.schema_arrow.empty_table()).column_names)

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        number = 0
        with self._parquet() as file:
            for batch in file.iter_batches(batch_size=64, columns=list(columns)):
                for row in self._flattened(pa.table(batch)).select(columns).to_pylist():
                    number += 1
                    yield Record(number, row)

    def _flattened(self, table: pa.Table) -> pa.Table:
        for _ in range(limits.NESTING):
            if not any(map(pa.types.is_struct, table.schema.types)):
                return table
            table = table.flatten()
        raise limits.too_deep(self.name)
