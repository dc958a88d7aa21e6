"""Rows of cells under a header, as in CSV files and sheets. A title may stand above the header."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.cells import as_text, as_value
from clintopics.tasks.ingest.names import are_names, header_weights, key_of
from clintopics.tasks.ingest.sources.base import FileSource, Row

Cells = Sequence[Any]

FIRST_ROWS = 30  # among which the header must be
_LONGEST_NAME = 200


class Header(NamedTuple):
    """A row that may be the header."""

    known: int  # the weight of the names that are known
    filled: int
    row: int

    @property
    def merit(self) -> tuple[int, ...]:
        return self.known, self.filled > 1, -self.row, self.filled


def find_header(rows: Sequence[Cells], settings: InputSettings) -> Header:
    """Returns the row with the most known names, if those above it are narrower, as titles are."""
    weights = header_weights(settings)
    best = Header(0, 0, 0)
    widest = 0
    for number, row in enumerate(rows):
        cells = list(filter(None, map(_trimmed, row)))
        keys = {key_of(cell) for cell in cells if len(cell) <= _LONGEST_NAME}
        known = [weights[key] for key in keys if key in weights]
        found = Header(sum(known), len(cells), number)
        if number == 0 or (found.merit > best.merit and (len(cells) > widest or len(known) > 1)):
            best = found
        widest = max(widest, len(cells))
    return best


def is_filled(row: Cells) -> bool:
    return any(map(_trimmed, row))


class GridSource(FileSource):
    pads_rows = False  # whether a short row is one with empty cells, and not a broken one

    @abstractmethod
    def _grid(self) -> Iterator[Cells]:
        """Yields the rows that are not blank."""

    def _first_rows(self) -> list[Cells]:
        return list(islice(self._grid(), FIRST_ROWS))

    @cached_property
    def _top(self) -> list[Cells]:
        """The rows of the title, if there is one, and then the header."""
        rows = self._first_rows()
        return rows[: find_header(rows, self.settings).row + 1]

    def _header(self) -> list[str]:
        *title, header = self._top or [[]]
        if title:
            self.remarks.append(
                f"{len(title)} row(s) above the header of {self.name} were taken for a title."
            )
        names = list(map(_trimmed, header))
        while names and not names[-1]:
            names.pop()
        return [name or f"column_{number}" for number, name in enumerate(names, 1)]

    @property
    def has_names(self) -> bool:
        body = self._first_rows()[len(self._top) :]
        columns = list(zip(self._top[-1], *body, strict=False)) if body else []
        over_numbers = [
            name for name, *cells in columns if all(_trimmed(cell).isdigit() for cell in cells)
        ]
        stand_over_numbers = len(over_numbers) > 1 and any(map(as_value, over_numbers))
        return are_names(self.header, stand_over_numbers=stand_over_numbers)

    def _rows(self, columns: list[str]) -> Iterator[Row]:
        header = self.header
        width = len(header)
        places = [header.index(name) for name in columns]
        no_cells = [None] * len(columns)
        second_name = self._top[-1][1] if width > 1 else None
        for row in islice(self._grid(), len(self._top), None):
            if self.pads_rows:
                row = [*row, *[None] * (width - len(row))]
            elif len(row) != width and (len(row) < width or is_filled(row[width:])):
                yield "wrong_cell_count", *no_cells
                continue
            if width > 1 and row[1] == second_name and self._is_header(row):
                yield "repeated_header", *no_cells
            else:
                yield None, *map(row.__getitem__, places)

    def _is_header(self, row: Cells) -> bool:
        """Returns true where files were joined. The first cell may hold a byte-order mark."""
        names = [_trimmed(cell).strip('\ufeff"') for cell in row[: len(self.header)]]
        return names == list(map(_trimmed, self._top[-1][: len(self.header)]))


def _trimmed(cell: Any) -> str:
    return (as_text(cell) or "").strip()
