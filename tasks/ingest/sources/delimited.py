"""CSV and TSV.

They are read by the csv module. Arrow's and Polars' readers are faster, but they let a stray quote
pass, and cannot hand over a ragged row in its place.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.sources.grids import (
    FIRST_ROWS,
    Cells,
    GridSource,
    find_header,
    is_filled,
)

SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # in a file of one column, commas are part of the notes
_SAMPLE = 1 << 15
_QUOTING: dict[str | None, dict[str, Any]] = {
    "backslash": {"escapechar": "\\"},
    "none": {"quoting": csv.QUOTE_NONE},
}
_QUOTING_REMEDY = (
    'Export it again; or, if it writes quotes as \\" or does not quote cells at all, set '
    "input.quoting to backslash or none."
)

csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_CHARACTERS))


class CsvSource(GridSource):
    format = "csv"

    @property
    def points_may_group(self) -> bool:  # type: ignore[override]
        return bool(self._dialect["delimiter"] == ";")

    @cached_property
    def _sample(self) -> str:
        sample = io.StringIO(newline="")
        for line in self.lines():
            sample.write(line)
            if sample.tell() > _SAMPLE:
                break
        return sample.getvalue()

    @cached_property
    def _dialect(self) -> dict[str, Any]:
        """The csv module's options. The separator is the one that gives the best header."""
        quoting = _QUOTING.get(self.settings.quoting, {})
        trials = []
        for separator in self.settings.separator or SEPARATORS:
            rows = self._sample_rows({"delimiter": separator} | quoting) or [[]]
            found = find_header(rows, self.settings)
            trials.append((found.merit, separator, rows[found.row]))
        _, separator, header = max(trials, key=lambda trial: trial[0])
        if len(header) < 2 and not self.settings.separator:
            return {"delimiter": _NO_SEPARATOR} | quoting
        unspaced = [place for place, cell in enumerate(header) if not cell.startswith(" ")]
        is_spaced = len(header) > 1 and unspaced == [0]  # as in "id, text"
        return {"delimiter": separator, "skipinitialspace": is_spaced} | quoting

    def _sample_rows(self, dialect: dict[str, Any]) -> list[Cells]:
        rows: list[Cells] = []
        reader = csv.reader(io.StringIO(self._sample, newline=""), **dialect)
        with suppress(csv.Error):  # reading the file itself will say what is wrong
            rows.extend(islice(filter(is_filled, reader), FIRST_ROWS))
        for row in rows[:1]:
            limits.check_columns(self.name, len(row))
        return rows

    def _first_rows(self) -> list[Cells]:
        return self._sample_rows(self._dialect)

    def _grid(self) -> Iterator[Cells]:
        reader = csv.reader(self.lines(), strict=True, **self._dialect)
        number = -len(self._top)  # of the record
        lines_before = 0
        row: list[str] = []
        try:
            for row in reader:
                if (row and row[0].strip()) or any(map(str.strip, row)):
                    number += 1
                    if reader.line_num > lines_before + 1 and not self.settings.quoting:
                        self._check_for_swallowed_rows(row, number)
                    yield row
                lines_before = reader.line_num
        except csv.Error as error:
            raise self._broken(number + 1, error) from None
        if len(row) < len(self.header) and not (self.pads_rows or self.ends_in_line_end):
            raise InputError(
                f"{self.name} is cut short: its last record lacks cells and a line end. "
                "Export or copy it again."
            )

    def _check_for_swallowed_rows(self, row: list[str], number: int) -> None:
        """Refuses a cell whose lines look like records, as a quote in an unquoted file makes it."""
        separator = self._dialect["delimiter"]
        for place, cell in enumerate(row):
            start, _, last_line = cell.rpartition("\n")
            if len(row) < 2 or not start or last_line.count(separator) != place:
                continue
            first_line, *whole_lines = start.split("\n")
            counts = [first_line.count(separator) + place]
            counts += [line.count(separator) for line in whole_lines]
            if set(counts) != {len(row) - 1}:
                continue
            # Prose has commas, so a cell with those needs more signs of being records.
            first_cells = [line.partition(separator)[0] for line in [*whole_lines, last_line]]
            has_like_ids = place > 0 and {_shape(row[0])} == set(map(_shape, first_cells))
            is_ample = bool(whole_lines) or len(row) > 2
            if sum([separator in "\t|", has_like_ids, is_ample]) > 1:
                raise InputError(
                    f"In {self.name}, a quoted cell of record {number:,} seems to hold other "
                    "records. If the file does not quote its cells, set input.quoting=none; if "
                    "that cell is right, set input.quoting=doubled."
                )

    def _broken(self, record: int, error: csv.Error) -> InputError:
        if "field limit" in str(error):
            return limits.record_too_long(self.name)
        place = f"record {record:,}" if record > 0 else "the header"
        if "end of data" in str(error):
            fault = f"ends inside a quoted cell of {place}: it was cut short, or a quote is open"
        else:
            fault = f"has a quote that is not doubled inside a quoted cell of {place}"
        return InputError(f"{self.name} {fault}. {_QUOTING_REMEDY}")


def _shape(cell: str) -> str:
    """Returns the same for ids such as N-9 and N-10."""
    return re.sub(r"\w+", lambda word: "9" if re.search(r"\d", word[0]) else word[0], cell)
