"""Rows of cells under a header, as in CSV files and sheets. A title may stand above the header."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.cells import as_text
from clintopics.tasks.ingest.names import header_weights, key_of
from clintopics.tasks.ingest.sources.base import FileSource, Record

FIRST_ROWS = 30
_LONGEST_NAME = 200


class Header(NamedTuple):
    known: int  # the weight of the names that are known
    filled: int
    row: int

    @property
    def merit(self) -> tuple[int, ...]:
        return self.known, self.filled > 1, -self.row, self.filled


def find_header(rows: Sequence[Sequence[Any]], settings: InputSettings) -> Header:
    """The row with the most known names, if those above it are narrower, as titles are."""
    weights = header_weights(settings)
    best, widest = Header(0, 0, 0), 0
    for number, row in enumerate(rows):
        cells = [text for cell in row if (text := as_text(cell).strip())]
        keys = {key_of(cell) for cell in cells if len(cell) <= _LONGEST_NAME}
        known = [weights[key] for key in keys if key in weights]
        found = Header(sum(known), len(cells), number)
        if number == 0 or (found.merit > best.merit and (len(cells) > widest or len(known) > 1)):
            best = found
        widest = max(widest, len(cells))
    return best


def is_filled(row: Sequence[Any]) -> bool:
    return any(as_text(cell).strip() for cell in row)


class GridSource(FileSource):
    pads_rows = False  # whether a short row is one with empty cells, and not a broken one

    @abstractmethod
    def _rows(self) -> Iterator[Sequence[Any]]:
        """Those that are not blank."""

    @cached_property
    def _header_row(self) -> int:
        return find_header(list(islice(self._rows(), FIRST_ROWS)), self.settings).row

    def _columns(self) -> list[str]:
        cells = [
            as_text(cell).strip() for cell in next(islice(self._rows(), self._header_row, None), [])
        ]
        while cells and not cells[-1]:
            cells.pop()
        if self._header_row:
            self.remarks.append(
                f"{self._header_row} row(s) above the header of {self.name} were taken for a title."
            )
        return [cell or f"column_{number}" for number, cell in enumerate(cells, 1)]

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        width = len(self.columns)
        places = {name: self.columns.index(name) for name in columns}
        rows = islice(self._rows(), self._header_row, None)
        header = next(rows, None)
        for number, row in enumerate(rows, 1):
            if self.pads_rows:
                row = [*row, *[None] * (width - len(row))]
            elif len(row) < width or is_filled(row[width:]):
                yield Record(number, {}, "wrong_cell_count")
                continue
            if width > 1 and header and _repeats(row, header, width):
                yield Record(number, {}, "repeated_header")
            else:
                yield Record(number, {name: row[place] for name, place in places.items()})


def _repeats(row: Sequence[Any], header: Sequence[Any], width: int) -> bool:
    """As when files were joined with cat; the first cell may then hold a byte-order mark."""
    return (
        row[1] == header[1]
        and list(row[2:width]) == list(header[2:width])
        and (as_text(row[0]).strip('\ufeff"') == as_text(header[0]))
    )
