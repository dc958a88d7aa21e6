"""One reader a format. Each streams its records, and its errors never quote a cell."""

import csv
import gzip
import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import InputFormat, InputSettings
from clintopics.tasks.ingest.files import detect_encoding, file_format, open_text

_SEPARATORS = ",\t;|"
_LARGEST_CELL = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Record:
    number: int  # from 1, counting neither the header nor blank rows
    cells: dict[str, Any]
    fault: str | None = None


class Source(ABC):
    format: InputFormat

    def __init__(self, path: Path, settings: InputSettings) -> None:
        self.path = path
        self.settings = settings

    @cached_property
    def columns(self) -> list[str]:
        with self._explained():
            columns = self._columns()
        if not columns:
            raise InputError(f"{self.path} is empty. Check the export that wrote it.")
        return columns

    def records(self, columns: Sequence[str]) -> Iterator[Record]:
        with self._explained():
            yield from self._records(columns)

    @abstractmethod
    def _columns(self) -> list[str]: ...

    @abstractmethod
    def _records(self, columns: Sequence[str]) -> Iterator[Record]: ...

    @cached_property
    def _encoding(self) -> str:
        return self.settings.encoding or detect_encoding(self.path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, gzip.BadGzipFile, zlib.error, pa.ArrowException):
            raise InputError(
                f"{self.path} is cut short, damaged or not {self.format}. Export or copy it again."
            ) from None
        except UnicodeError:
            raise InputError(
                f"{self.path} is not valid {self._encoding.removesuffix('-sig')} throughout. "
                "Export it again as UTF-8, or set input.encoding (latin-1 accepts any bytes)."
            ) from None
        except OSError as error:
            reason = error.strerror or "it is damaged"
            raise InputError(f"Cannot read {self.path}: {reason}. Check the file.") from None


class CsvSource(Source):
    """Uses the csv module, which takes any line end and stray quotes, and notices a cut file."""

    format = "csv"

    @cached_property
    def _separator(self) -> str:
        if self.settings.separator:
            return self.settings.separator
        with open_text(self.path, self._encoding) as file:
            header = next((line for line in file if line.strip()), "")
        unquoted = "".join(header.split('"')[::2])
        candidates = "\t" + _SEPARATORS if ".tsv" in self.path.name.lower() else _SEPARATORS
        return max(candidates, key=unquoted.count)

    def _rows(self) -> Iterator[list[str]]:
        csv.field_size_limit(_LARGEST_CELL)
        count = 0
        with open_text(self.path, self._encoding) as file:
            try:
                for row in csv.reader(file, delimiter=self._separator, strict=True):
                    if any(cell.strip() for cell in row):
                        count += 1
                        yield row
            except csv.Error as error:
                place = f"record {count}" if count else "the header"
                fault = (
                    f"ends inside a quoted cell of {place}: it was cut short, or a quote is open"
                    if "end of data" in str(error)
                    else f"has a quote that is not doubled inside a quoted cell of {place}"
                )
                raise InputError(f"{self.path} {fault}. Export it again.") from None

    def _columns(self) -> list[str]:
        return next(self._rows(), [])

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        width = len(self.columns)
        places = {name: self.columns.index(name) for name in columns}
        rows = self._rows()
        next(rows)
        for number, row in enumerate(rows, 1):
            if len(row) < width or any(cell.strip() for cell in row[width:]):
                yield Record(number, {}, "wrong_cell_count")
            else:
                yield Record(number, {name: row[place] for name, place in places.items()})


class JsonLinesSource(Source):
    format = "jsonl"

    def _objects(self) -> Iterator[dict[str, Any] | None]:
        with open_text(self.path, self._encoding) as file:
            for line in file:
                if line.strip():
                    try:
                        value = json.loads(line, strict=False)
                    except (ValueError, RecursionError):
                        value = None
                    yield value if isinstance(value, dict) else None

    def _columns(self) -> list[str]:
        """The keys of all lines, since writers leave out those whose value is null."""
        keys: dict[str, Any] = {}
        lines = 0
        for found in self._objects():
            keys |= found or {}
            lines += 1
        if lines and not keys:
            raise InputError(f"No line of {self.path} is a JSON object. Write one note a line.")
        return list(keys)

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        for number, found in enumerate(self._objects(), 1):
            if found is None:
                yield Record(number, {}, "invalid_json")
            else:
                yield Record(number, {name: found.get(name) for name in columns})


class ParquetSource(Source):
    format = "parquet"

    def _columns(self) -> list[str]:
        return list(pq.read_schema(self.path).names)

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        with pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(batch_size=256, columns=list(columns))
            rows = (row for batch in batches for row in batch.to_pylist())
            yield from (Record(number, row) for number, row in enumerate(rows, 1))


_SOURCES: dict[InputFormat, type[Source]] = {
    "csv": CsvSource,
    "jsonl": JsonLinesSource,
    "parquet": ParquetSource,
}


def open_source(path: Path, settings: InputSettings) -> Source:
    return _SOURCES[file_format(path, settings)](path, settings)
