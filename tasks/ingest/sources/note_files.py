"""A file for each note. A file's name may identify a patient, so no message repeats it."""

import hashlib
import os
import re
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.documents import cda
from clintopics.tasks.ingest.documents.markup import UnreadableError, is_binary
from clintopics.tasks.ingest.encodings import decoded
from clintopics.tasks.ingest.files import DAMAGE, InputFile
from clintopics.tasks.ingest.sources.base import Row, Source
from clintopics.tasks.ingest.sources.xml_files import parse_xml, text_of

_I2B2_2014 = re.compile(r"(\d+)-\d\d")  # patient and visit
_NUMBERED = re.compile(r"(?!(?:19|20)\d\d\b)\d{3}")
_SUFFIX = re.compile(r"(?i)(?:\.(?:txt|text|md|xml|rtf|x?html?))?(?:\.gz)?$")


class TextFiles(Source):
    """A note's id is its path below the folder, less `.txt`. Its label is its subfolder."""

    format = "text"
    tabular = False

    def __init__(self, files: list[InputFile], settings: InputSettings) -> None:
        self.files = files
        self.root: Path = Path(os.path.commonpath({file.root for file in files}))
        self._place = ""  # of a piece, for messages
        super().__init__(str(self.root), settings, named=False)

    def pieces(self) -> Iterator[Source]:
        for number, file in enumerate(self.files, 1):
            piece = copy(self)
            piece.file = file
            piece.name = str(file.path)
            piece.remarks = []
            piece._place = f"File number {number:,} of {self.name}"
            yield piece

    def fingerprint(self) -> str:
        hashes = [f"{self._id(file)} {file.sha256}" for file in self.files]
        return hashlib.sha256(ascii(hashes).encode()).hexdigest()

    def _header(self) -> list[str]:
        """Returns the columns. There is no `label` if the subfolders seem to be patients."""
        folders = {folder for file in self.files if (folder := self._folder(file))}
        is_personal = len(folders) > max(20, len(self.files) / 10)
        is_personal |= any(map(_NUMBERED.search, folders))
        if is_personal and self.settings.patient != "folder":
            self.remarks.append(
                f"The subfolders of {self.name} do not look like labels, so they are not used. "
                "Set input.patient=folder if they are patients, or input.metadata=folder."
            )
        of_folders = ["folder"] if is_personal else ["label", "folder"]
        return ["note_id", "text", *(of_folders if folders else [])]

    def _rows(self, columns: list[str]) -> Iterator[Row]:
        """Yields the one row of a piece."""
        assert self.file
        folder = self._folder(self.file)
        cells: dict[str, Any] = {"note_id": self._id(self.file), "label": folder, "folder": folder}
        fault = None
        try:
            cells |= self._read(self.file)
        except UnreadableError as error:
            fault = error.reason
        except ParseError:
            fault = "invalid_xml"
        except UnicodeError:
            fault = "not_text"
        except (*DAMAGE, OSError):
            fault = "unreadable_file"
        yield fault, *map(cells.get, columns)

    def _read(self, file: InputFile) -> dict[str, Any]:
        with file.open() as stream:
            content = stream.read(limits.RECORD_CHARACTERS + 1)
        text = decoded(content, self.settings.encoding)
        if is_binary(text):
            raise UnreadableError("not_text")
        if len(content) > limits.RECORD_CHARACTERS:
            raise limits.record_too_long(self._place)
        return {"text": text}

    def _id(self, file: InputFile) -> str:
        return _SUFFIX.sub("", file.path.relative_to(self.root).as_posix(), 1)

    def _folder(self, file: InputFile) -> str | None:
        parts = file.path.relative_to(self.root).parts
        return parts[0] if len(parts) > 1 else None


class XmlFiles(TextFiles):
    """As in i2b2's challenge of 2014, whose files are named for the patient and the visit."""

    format = "xml"

    def _header(self) -> list[str]:
        has_patients = all(_I2B2_2014.fullmatch(_stem(file)) for file in self.files)
        return super()._header() + (["patient_id"] if has_patients else [])

    def _read(self, file: InputFile) -> dict[str, Any]:
        with file.open() as stream:
            root = parse_xml(stream, self._place)
        if root.find("text/status") is not None:  # FHIR, which is read only as JSON
            raise UnreadableError("unknown_format")
        # Records lie as high as root/docs/doc. The sections of one document lie deeper.
        if len(root.findall("*[text]") + root.findall("*/*[text]")) > 1:
            raise UnreadableError("several_notes_without_ids")
        return {"text": text_of(root), "patient_id": _stem(file).partition("-")[0]}


class CdaFiles(TextFiles):
    """C-CDA and other CDA documents."""

    format = "cda"

    def _header(self) -> list[str]:
        return [*super()._header(), *cda.COLUMNS]

    def _read(self, file: InputFile) -> dict[str, Any]:
        with file.open() as stream:
            return cda.cells_of(parse_xml(stream, self._place))


def _stem(file: InputFile) -> str:
    return _SUFFIX.sub("", file.path.name, 1)
