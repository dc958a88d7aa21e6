"""A file for each note. A file's name may identify a patient, so no message repeats it."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.encodings import decoded
from clintopics.tasks.ingest.files import DAMAGE, InputFile
from clintopics.tasks.ingest.sources.base import Record, Source
from clintopics.tasks.ingest.sources.xml_files import xml_notes

_BINARY = re.compile(r"[\x00-\x08\x0e-\x19]")
_DOCUMENTS = ("%PDF-", "{\\rtf", "PK\x03\x04")
_I2B2_2014 = re.compile(r"(\d+)-\d\d")  # patient and visit
_NUMBERED = re.compile(r"(?!(?:19|20)\d\d\b)\d{3}")
_SUFFIX = re.compile(r"(?i)(?:\.(?:txt|text|md|xml))?(?:\.gz)?$")


class _Files(Source):
    tabular = False

    def __init__(self, files: list[InputFile], settings: InputSettings) -> None:
        self._files = files
        self._root = Path(os.path.commonpath({file.root for file in files}))
        super().__init__(str(self._root), settings, named=False)

    def as_strays(self, reason: str) -> Source:
        return Strays(self._files, self.settings, reason)


class Strays(_Files):
    format = "other"

    def __init__(self, files: list[InputFile], settings: InputSettings, reason: str) -> None:
        super().__init__(files, settings)
        self._reason = reason

    def _columns(self) -> list[str]:
        return ["file"]

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        return (Record(1, {}, self._reason, str(file.path)) for file in self._files)


class TextFiles(_Files):
    """A note's id is its path below the folder, less `.txt`; its label is its subfolder."""

    format = "text"

    @cached_property
    def _folder_column(self) -> str | None:
        """A folder for each patient is no label, so that column gets a name that is not picked."""
        folders = {self._folder(file) for file in self._files} - {None}
        numbered = any(_NUMBERED.search(folder or "") for folder in folders)
        personal = numbered or len(folders) > max(20, len(self._files) / 10)
        if personal and self.settings.patient != "folder":
            self.remarks.append(
                f"The subfolders of {self.name} do not look like labels, so they are not used. "
                "Set input.patient=folder if they are patients, or input.metadata=folder."
            )
        return ("folder" if personal else "label") if folders else None

    def _folder(self, file: InputFile) -> str | None:
        parts = file.path.relative_to(self._root).parts
        return parts[0] if len(parts) > 1 else None

    def _columns(self) -> list[str]:
        folder = [self._folder_column, "folder"] if self._folder_column else []
        return list(dict.fromkeys(["note_id", "text", *folder]))

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        for number, file in enumerate(self._files, 1):
            cells: dict[str, Any] = dict.fromkeys(["label", "folder"], self._folder(file))
            cells["note_id"] = _SUFFIX.sub("", file.path.relative_to(self._root).as_posix(), 1)
            try:
                fault = self._read(file, f"File number {number:,} of {self.name}", cells)
            except (*DAMAGE, OSError):
                fault = "unreadable_file"
            yield Record(1, cells, fault, str(file.path))

    def _read(self, file: InputFile, place: str, cells: dict[str, Any]) -> str | None:
        """Fills in the cells, or returns the fault."""
        with file.open() as stream:
            content = stream.read(limits.RECORD_CHARACTERS + 1)
        try:
            text = decoded(content, self.settings.encoding)
        except UnicodeError:
            return "not_text"
        if len(_BINARY.findall(text[:4096])) > len(text[:4096]) / 50 or text.startswith(_DOCUMENTS):
            return "not_text"
        if len(content) > limits.RECORD_CHARACTERS:
            raise limits.record_too_long(place)
        cells["text"] = text
        return None


class XmlFiles(TextFiles):
    """As in i2b2's 2014 challenge."""

    format = "xml"

    def _columns(self) -> list[str]:
        patients = all(_I2B2_2014.fullmatch(_stem(file)) for file in self._files)
        return super()._columns() + (["patient_id"] if patients else [])

    def _read(self, file: InputFile, place: str, cells: dict[str, Any]) -> str | None:
        cells["patient_id"] = _stem(file).partition("-")[0]
        try:
            with file.open() as stream:
                found = list(xml_notes(stream, place))
        except ExpatError:
            return "invalid_xml"
        if len({note.holder for note in found} - {None}) > 1:
            return "several_notes_without_ids"
        cells["text"] = "\n".join(note.text for note in found)
        return None


def _stem(file: InputFile) -> str:
    return _SUFFIX.sub("", file.path.name, 1)
