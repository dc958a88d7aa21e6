"""What every reader offers: a header, and the cells of chosen columns as Arrow batches of text."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.cells import as_strings
from clintopics.tasks.ingest.encodings import decoded_blocks
from clintopics.tasks.ingest.files import DAMAGE, InputFile
from clintopics.tasks.ingest.names import key_of
from clintopics.tasks.workspace.workspace import FRAME_FILE

Row = Sequence[Any]  # the reason to reject the record or None, and then the cells asked for
Selection = Mapping[str, str | None]  # the column that each name is to stand for, if any

ROWS_AT_A_TIME = 128  # few, since each may be huge
BATCH_BYTES = 16_000_000

_NO_LINE_ENDS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # although `splitlines` takes them for such


class Source(ABC):
    """A table, or a folder with a file for each note.

    Attributes:
        name: Its path or address.
        named: Whether the user named it, and it was not merely found among others.
        remarks: Warnings about it.
    """

    format: str
    tabular = True  # and not a file for each note
    points_may_group = False  # whether 1.234 may be over a thousand
    damage: tuple[type[Exception], ...] = ()  # what its library raises for a broken file
    file: InputFile | None = None
    root: Path | None = None  # below which the paths of files are ids

    def __init__(self, name: str, settings: InputSettings, *, named: bool) -> None:
        self.name = name
        self.settings = settings
        self.named = named
        self.remarks: list[str] = []

    @abstractmethod
    def _header(self) -> list[str]: ...

    @abstractmethod
    def _rows(self, columns: list[str]) -> Iterator[Row]: ...

    @cached_property
    def header(self) -> list[str]:
        """The names of its own columns. There are none if it is empty."""
        with self.explained():
            header = self._header()
        limits.check_columns(self.name, len(header))
        return header

    @property
    def columns(self) -> list[str]:
        """The header, and the columns that its folders stand for."""
        if not self.header:
            raise InputError(f"{self.name} is empty. Check the export that wrote it.")
        return [*self.header, *self._partitions]

    @property
    def has_names(self) -> bool:
        """Whether the header is surely no patient's record, so that a message may repeat it."""
        return True

    def look_further(self) -> bool:
        """Completes a header that came from the first records alone. Returns whether it grew."""
        return False

    def pieces(self) -> Iterable["Source"]:
        """Returns the parts that are read, and cached, one by one."""
        return [self]

    def fingerprint(self) -> str:
        """Returns a SHA-256 that changes with the content."""
        assert self.file
        with self.explained():
            return self.file.fingerprint()

    def rows(self, columns: list[str]) -> Iterator[Row]:
        """Yields the records one by one, with their cells as the format has typed them."""
        with self.explained():
            yield from self._rows(columns)

    def read(self, selection: Selection) -> Iterator[pa.Table]:
        """Yields the selected cells, with the `fault`, `source` and `record` number of each row."""
        partitions = self._partitions
        own = [
            name for name in dict.fromkeys(selection.values()) if name and name not in partitions
        ]
        first = 1
        for batch in combined(self._batches(own)):
            size = len(batch)
            cells = dict(zip(own, batch.columns[1:], strict=True))
            cells |= {name: _repeated(text, size) for name, text in partitions.items()}
            nothing = pa.nulls(size, pa.large_string())
            columns = {name: cells[of] if of else nothing for name, of in selection.items()}
            place = {"source": _repeated(self.name, size), "record": pa.arange(first, first + size)}
            yield pa.table({"fault": batch[0], **place, **columns})
            first += size

    def _batches(self, columns: list[str]) -> Iterator[pa.Table]:
        rows = self.rows(columns)
        names = [str(place) for place in range(1 + len(columns))]
        while some := list(islice(rows, ROWS_AT_A_TIME)):
            yield pa.table([as_strings(cells) for cells in zip(*some, strict=True)], names=names)

    @cached_property
    def _partitions(self) -> dict[str, str | None]:
        found = self.file.partitions if self.file and self.tabular else {}
        own = set(map(key_of, self.header)) if found else set()
        return {name: text for name, text in found.items() if key_of(name) not in own}

    def explained(self) -> AbstractContextManager[None]:
        return explained(self.name, self.format, self.damage)


class FileSource(Source):
    """A table in a file."""

    file: InputFile
    ends_in_line_end = True  # known once its lines have been read

    def __init__(self, file: InputFile, settings: InputSettings) -> None:
        name = "the data frame" if file.path.name == FRAME_FILE else str(file.path)
        super().__init__(name, settings, named=file.named)
        self.file = file

    def _blocks(self) -> Iterator[str]:
        with self.file.open() as stream:
            yield from decoded_blocks(stream, self.settings.encoding)

    def lines(self, blocks: Iterator[str] | None = None) -> Iterator[str]:
        """Returns the file's lines with their ends, which may be of any kind."""
        return chain.from_iterable(self._whole_lines(blocks or self._blocks()))

    def _whole_lines(self, blocks: Iterator[str]) -> Iterator[Iterable[str]]:
        rest = ""
        for block in blocks:
            text = rest + block
            end = max(text.rfind("\n"), text.rfind("\r")) + 1
            rest = text[end:]
            if len(rest) > limits.RECORD_CHARACTERS:
                raise limits.record_too_long(self.name)
            if any(sign in text for sign in _NO_LINE_ENDS):
                yield io.StringIO(text[:end], newline="")
            else:  # four times as fast
                yield text[:end].splitlines(keepends=True)
        self.ends_in_line_end = not rest.strip(" \t\x1a")
        yield io.StringIO(rest)


@contextmanager
def explained(name: str, kind: str, damage: tuple[type[Exception], ...]) -> Iterator[None]:
    """Turns the libraries' errors, which may quote a note, into messages with a remedy."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{name} mixes encodings, or is not in the one that it claims. Export it "
            "again as UTF-8, or set input.encoding (latin-1 accepts any bytes)."
        ) from None
    except DAMAGE + damage:
        raise InputError(
            f"{name} is cut short, damaged or not {kind}. Export or copy it again."
        ) from None
    except OSError as error:
        reason = error.strerror or "it is damaged"
        raise InputError(f"Cannot read {name}: {reason}. Check the file.") from None


def combined(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins small batches into larger ones, on which whole-column work pays."""
    waiting = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.get_total_buffer_size() + 100 * len(batch)  # a row has its costs too
        if size >= BATCH_BYTES:
            yield pa.concat_tables(waiting).combine_chunks()
            waiting = []
            size = 0
    if waiting:
        yield pa.concat_tables(waiting).combine_chunks()


def _repeated(text: str | None, times: int) -> pa.Array:
    return pa.repeat(as_strings([text])[0], times)
