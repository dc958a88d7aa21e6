"""Turns every record of the input into a note or a rejection."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import FieldKind, InputSettings
from clintopics.tasks.fingerprints import digest, text_digest
from clintopics.tasks.ingest.cells import as_list, as_text, as_value, is_missing
from clintopics.tasks.ingest.columns import Columns, choose_columns
from clintopics.tasks.ingest.dates import DateColumn
from clintopics.tasks.ingest.files import find_files
from clintopics.tasks.ingest.metadata import MetadataColumn, Value
from clintopics.tasks.ingest.sources import Record, Source, open_source

_SPLITS = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
}


@dataclass(frozen=True, slots=True)
class Note:
    source: str
    record: int
    note_id: str
    patient_id: str | None
    date: date | None
    text: str
    split: str | None
    metadata: dict[str, Value]


@dataclass(frozen=True, slots=True)
class Rejection:
    source: str
    record: int
    note_id: str | None
    reason: str


def open_input(settings: InputSettings) -> list[tuple[Source, Columns]]:
    """Finds the files and their columns, which is enough to catch most mistakes."""
    sources = [open_source(path, settings) for path in find_files(settings)]
    chosen = [(source, choose_columns(source, settings)) for source in sources]
    # Notes without their patient would cross the splits, and count as patients of their own.
    without = [source for source, columns in chosen if not columns.roles["patient"]]
    if 0 < len(without) < len(chosen):
        raise InputError(
            f"{without[0].path} has no patient column, and other input files have one. "
            'Add it, or use none with --set input.patient="".'
        )
    return chosen


class Reading:
    """Passes over the input more than once, so that it never holds more than one note's text."""

    def __init__(self, settings: InputSettings) -> None:
        self.sources = open_input(settings)
        self.record_count = 0
        self.note_count = 0
        self.rejections: Counter[str] = Counter()
        self._unread: Counter[str] = Counter()
        self._merged: dict[tuple[str, str], set[str]] = {}
        self._dates = DateColumn(settings.date_format)
        self._fields = {
            name: MetadataColumn(
                kind=settings.kinds.get(name), separators=settings.label_separators
            )
            for name in settings.metadata
        }
        self._survey()
        self.kinds: dict[str, FieldKind] = {name: f.kind for name, f in self._fields.items()}
        if settings.merge_labels:
            self._merge_labels()

    @property
    def roles(self) -> dict[str, str | None]:
        return self.sources[0][1].roles

    def __iter__(self) -> Iterator[Note | Rejection]:
        self.note_count = 0
        self.rejections.clear()
        self._unread.clear()
        seen: dict[str, str] = {}
        copies: Counter[str] = Counter()
        for source, columns in self.sources:
            for record in source.records(columns.used):
                outcome = self._read(str(source.path), columns, record, seen, copies)
                if isinstance(outcome, Note):
                    self.note_count += 1
                else:
                    self.rejections[outcome.reason] += 1
                yield outcome
        if not self.note_count:
            raise InputError(self._why_no_notes())

    def warnings(self) -> list[str]:
        """Known once the input has been read through."""
        return [f"{count:,} {fault}" for fault, count in self._unread.items()]

    def _survey(self) -> None:
        for source, columns in self.sources:
            date_column = columns.roles["date"]
            for record in source.records(columns.used):
                self.record_count += 1
                if date_column:
                    self._dates.observe(record.cells.get(date_column))
                for name, column in columns.metadata.items():
                    self._fields[name].observe(record.cells.get(column))
        self._dates.check(self.roles["date"] or "date")

    def _merge_labels(self) -> None:
        names = [n for n, kind in self.kinds.items() if kind in ("categorical", "multi-label")]
        merged: dict[tuple[str, str], set[str]] = defaultdict(set)
        for note in self:
            if isinstance(note, Note):
                text = text_digest(note.text)
                for name in names:
                    value: Any = note.metadata[name] or []
                    merged[text, name].update([value] if isinstance(value, str) else value)
        self._merged = merged
        self.kinds |= dict.fromkeys(names, "multi-label")

    def _read(
        self,
        source: str,
        columns: Columns,
        record: Record,
        seen: dict[str, str],
        copies: Counter[str],
    ) -> Note | Rejection:
        cells = {role: record.cells.get(name) for role, name in columns.roles.items() if name}
        note_id = as_value(cells.get("id"))
        text = as_text(cells.get("text"))
        split = _SPLITS.get(as_text(cells.get("split")).strip().lower())
        if reason := record.fault or _fault(cells, text, note_id, split):
            return Rejection(source, record.number, note_id, reason)

        patient_id = as_value(cells.get("patient"))
        content = text_digest(text)
        if note_id is None:
            note_id = digest(content, patient_id or "")
            copies[note_id] += 1
            note_id += f"-{copies[note_id]}" if copies[note_id] > 1 else ""
        if note_id in seen:
            reason = "repeated_note" if seen[note_id] == content else "id_has_another_text"
            return Rejection(source, record.number, note_id, reason)
        seen[note_id] = content

        metadata = {
            name: self._value(name, record.cells[column], content)
            for name, column in columns.metadata.items()
        }
        day = self._date(cells.get("date"))
        return Note(source, record.number, note_id, patient_id, day, text, split, metadata)

    def _date(self, cell: Any) -> date | None:
        if is_missing(cell):
            return None
        day = self._dates.parse(cell)
        if day is None:
            fault = "date(s) could not be read and count as missing. Set input.date_format."
            self._unread[fault] += 1
        return day

    def _value(self, name: str, cell: Any, content: str) -> Value:
        if (content, name) in self._merged:
            return sorted(self._merged[content, name]) or None
        field = self._fields[name]
        value = field.parse(cell)
        if value is None and not is_missing(cell) and as_list(cell) != []:
            self._unread[
                f"cell(s) of {name!r} are not {field.kind} and count as missing. "
                f"If the kind is wrong, set input.kinds.{name}."
            ] += 1
        return value

    def _why_no_notes(self) -> str:
        files = ", ".join(str(source.path) for source, _ in self.sources[:3])
        if not self.rejections:
            return f"Found a header but no records in {files}. Check the export that wrote it."
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.rejections.items())
        return (
            f"Every record of {files} was rejected ({reasons}). "
            f"Check that {self.roles['text']!r} is the column of the notes, or set input.text."
        )


def _fault(cells: dict[str, Any], text: str, note_id: str | None, split: str | None) -> str | None:
    if isinstance(cells["text"], list | dict):
        return "text_is_not_a_string"
    if not text.strip():
        return "empty_text"
    if "id" in cells and note_id is None:
        return "missing_id"
    if "split" in cells and split is None:
        return "unknown_split"
    return None
