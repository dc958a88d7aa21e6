"""What every reader offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.encodings import detect_encoding, open_text
from clintopics.tasks.ingest.files import DAMAGE, InputFile
from clintopics.tasks.workspace.workspace import FRAME_FILE


@dataclass(frozen=True, slots=True)
class Record:
    number: int  # from 1, counting neither the header nor blank rows
    cells: dict[str, Any]
    fault: str | None = None
    file: str | None = None  # where each record is a file; its name may be a note's id


class Source(ABC):
    format: str
    tabular = True  # and not a file for each note
    points_may_group = False  # 1.234 may be over a thousand
    damage: tuple[type[Exception], ...] = ()  # what its library raises for a broken file

    def __init__(self, name: str, settings: InputSettings, *, named: bool) -> None:
        self.name, self.settings, self.named = name, settings, named
        self.remarks: list[str] = []

    @property
    def empty(self) -> bool:
        return not self._header

    @property
    def columns(self) -> list[str]:
        if self.empty:
            raise InputError(f"{self.name} is empty. Check the export that wrote it.")
        return self._header

    def records(self, columns: Sequence[str]) -> Iterator[Record]:
        with self.explained():
            yield from self._records(columns)

    def fingerprint(self) -> str:
        """A SHA-256 that changes with the content."""
        content = hashlib.sha256()
        for record in self.records(list(dict.fromkeys(self.columns))):
            content.update(repr((record.cells, record.fault)).encode(errors="replace"))
        return content.hexdigest()

    @contextmanager
    def explained(self) -> Iterator[None]:
        damage: tuple[type[Exception], ...] = (*DAMAGE, *self.damage)
        try:
            yield
        except UnicodeError:
            raise InputError(
                f"{self.name} mixes encodings, or is not in the one that it claims. Export it "
                "again as UTF-8, or set input.encoding (latin-1 accepts any bytes)."
            ) from None
        except damage:
            raise InputError(
                f"{self.name} is cut short, damaged or not {self.format}. Export or copy it again."
            ) from None
        except OSError as error:
            reason = error.strerror or "it is damaged"
            raise InputError(f"Cannot read {self.name}: {reason}. Check the file.") from None

    @cached_property
    def _header(self) -> list[str]:
        with self.explained():
            columns = self._columns()
        limits.check_columns(self.name, len(columns))
        return columns

    @abstractmethod
    def _columns(self) -> list[str]: ...

    @abstractmethod
    def _records(self, columns: Sequence[str]) -> Iterator[Record]: ...


class FileSource(Source):
    def __init__(self, file: InputFile, settings: InputSettings) -> None:
        name = "the data frame" if file.path.name == FRAME_FILE else str(file.path)
        super().__init__(name, settings, named=file.named)
        self.file = file

    def fingerprint(self) -> str:
        with self.explained(), self.file.open() as stream:
            content = hashlib.sha256()
            while block := stream.read(1 << 20):
                content.update(block)
            return content.hexdigest()

    @cached_property
    def _encoding(self) -> str:
        return self.settings.encoding or detect_encoding(self.file)

    @contextmanager
    def _text(self) -> Iterator[IO[str]]:
        with open_text(self.file, self._encoding) as text:
            yield text

    def _lines(self) -> Iterator[str]:
        with self._text() as text:
            while line := text.readline(limits.RECORD_CHARACTERS + 1):
                if len(line) > limits.RECORD_CHARACTERS:
                    raise limits.record_too_long(self.name)
                yield line
