"""CSV and TSV, by the csv module, which takes any line end and stray quotes, and notices a cut."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.sources.grids import (
    FIRST_ROWS,
    GridSource,
    Header,
    find_header,
    is_filled,
)

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # in a file of one column, commas are part of the notes
_SAMPLE = 1 << 16
_QUOTING: dict[str, dict[str, Any]] = {
    "doubled": {},
    "backslash": {"escapechar": "\\"},
    "none": {"quoting": csv.QUOTE_NONE},
}


class CsvSource(GridSource):
    format = "csv"

    @property
    def points_may_group(self) -> bool:  # type: ignore[override]
        return bool(self._dialect["delimiter"] == ";")

    @cached_property
    def _dialect(self) -> dict[str, Any]:
        with self._text() as text:
            sample = text.read(_SAMPLE)
        found = {s: self._try(sample, s) for s in self.settings.separator or _SEPARATORS}
        separator = max(found, key=lambda s: found[s][0].merit)
        header = found[separator][1]
        if len(header) < 2 and not self.settings.separator:
            separator = _NO_SEPARATOR
        spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
        spaced = spaced and not header[0].startswith(" ")
        return {"delimiter": separator, "skipinitialspace": spaced} | _QUOTING[
            self.settings.quoting
        ]

    def _try(self, sample: str, separator: str) -> tuple[Header, list[str]]:
        rows: list[list[str]] = []
        quoting = _QUOTING[self.settings.quoting]
        reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, **quoting)
        with suppress(csv.Error):
            rows.extend(islice(filter(is_filled, reader), FIRST_ROWS))
        header = find_header(rows, self.settings)
        return header, rows[header.row] if rows else []

    def _rows(self) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.RECORD_CHARACTERS))
        count = size = 0

        def lines() -> Iterator[str]:
            nonlocal size
            for line in self._lines():
                size += len(line)
                if size > limits.RECORD_CHARACTERS:
                    raise limits.record_too_long(self.name)
                yield line

        try:
            for row in csv.reader(lines(), strict=True, **self._dialect):
                size = 0
                if len(row) > limits.COLUMNS and not count:
                    limits.check_columns(self.name, len(row))
                if any(map(str.strip, row)):
                    count += 1
                    yield row
        except csv.Error as error:
            raise self._broken(count - vars(self).get("_header_row", 0), error) from None

    def _broken(self, record: int, error: csv.Error) -> InputError:
        place = f"record {record:,}" if record > 0 else "the header"
        fault = (
            f"ends inside a quoted cell of {place}: it was cut short, or a quote is open"
            if "end of data" in str(error)
            else f"has a quote that is not doubled inside a quoted cell of {place}"
        )
        return InputError(
            f'{self.name} {fault}. Export it again; or, if it writes quotes as \\" or does not '
            "quote cells at all, set input.quoting to backslash or none."
        )
