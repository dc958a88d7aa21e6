"""Turns every record of the input into a note, a line of one, or a rejection."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa

from clintopics.schemas.settings import FieldKind, InputSettings
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.accounts import Accounts
from clintopics.tasks.ingest.audit import FieldAudit
from clintopics.tasks.ingest.cells import as_key, as_list, as_text, as_value, is_error, is_missing
from clintopics.tasks.ingest.dates import DateColumn
from clintopics.tasks.ingest.layout import find_layout
from clintopics.tasks.ingest.lines import Assembler
from clintopics.tasks.ingest.metadata import MetadataColumn, Value
from clintopics.tasks.ingest.numbers import NumberColumn
from clintopics.tasks.ingest.rows import Row, read_rows
from clintopics.tasks.workspace.digests import digest, text_digest

_SPLITS = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
}
_EXCEL_CELL = 32_767
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")


@dataclass(frozen=True, slots=True)
class Note:
    source: str
    record: int
    lines: int
    note_id: str
    patient_id: str | None
    date: date | None
    text: str
    digest: str
    split: str | None
    metadata: dict[str, Value]


@dataclass(frozen=True, slots=True)
class Rejection:
    source: str
    record: int
    note_id: str | None
    reason: str


class Reading:
    """Passes over the input more than once, so that it need not hold the notes' text."""

    def __init__(
        self,
        settings: InputSettings,
        workspace: Path | None = None,
        *,
        batch: bool = False,
        frame: pa.Table | None = None,
    ) -> None:
        """A `batch` to score may be too small to tell how its dates are written, which then only
        order a patient's notes, or to have a note that is not rejected."""
        self._batch = batch
        self.layout = layout = find_layout(settings, workspace, frame)
        self.accounts = Accounts(layout, settings.max_rejected)
        self.expected_rows = 0
        exports = [table.export for table in layout.tables]
        self._dates = DateColumn(
            settings.date_format, month_first=all(export.month_first for export in exports)
        )
        european = any(table.source.points_may_group for table in layout.tables)
        self._fields = {
            name: MetadataColumn(
                name,
                kind=kind,
                separators=settings.label_separators,
                numbers=NumberColumn(settings.decimal, points_may_group=european),
            )
            for name, kind in layout.fields.items()
        }
        self._assembler = None
        if any(table.roles["line"] or table.roles["version"] for table in layout.tables):
            self._assembler = Assembler(read_rows(layout), settings.line_joiner)
        merge = settings.merge_labels
        self._merge = any(export.merge_labels for export in exports) if merge is None else merge
        self._cells_of_text: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._survey()
        self.kinds: dict[str, FieldKind] = {
            name: "multi-label" if self._merge and field.kind == "categorical" else field.kind
            for name, field in self._fields.items()
        }
        self._audits: list[FieldAudit] = []

    @property
    def roles(self) -> dict[str, str | None]:
        return self.layout.tables[0].roles

    def __iter__(self) -> Iterator[Note | Rejection]:
        self.accounts.clear()
        self._audits = [FieldAudit(name, kind) for name, kind in self.kinds.items()]
        seen: dict[str, str] = {}
        copies: Counter[str] = Counter()
        texts: set[str] = set()
        for row in self._rows():
            outcome = self._read(row, seen, copies)
            if isinstance(outcome, Rejection):
                self.accounts.add_rejection(outcome.reason)
            else:
                self.accounts.add_note(row)
                if self._audits and outcome.digest not in texts:
                    texts.add(outcome.digest)
                    for audit, value in zip(self._audits, outcome.metadata.values(), strict=True):
                        audit.observe(value, outcome.text, outcome.patient_id or outcome.digest)
            yield outcome
        if not (self._batch and self.accounts.records):
            self.accounts.check_anything_read()

    def warnings(self) -> list[str]:
        """Known once the input has been read through."""
        of_cells = [w for field in self._fields.values() for w in field.warnings()]
        of_values = [w for audit in self._audits for w in audit.warnings()]
        return self.accounts.warnings() + of_cells + of_values

    def _rows(self) -> Iterator[Row]:
        rows = read_rows(self.layout)
        return self._assembler.whole(rows) if self._assembler else rows

    def _survey(self) -> None:
        for row in self._rows():
            self.expected_rows += 1
            if row.fault not in (None, "repeated_note"):
                continue
            text = as_text(row.roles["text"])
            if len(text) > limits.NOTE_CHARACTERS:
                raise limits.LimitError(
                    f"The input's note number {self.expected_rows:,} has {len(text):,} characters, "
                    f"and the limit is {limits.NOTE_CHARACTERS:,}. Cut it into several notes."
                )
            self._dates.observe(row.roles.get("date"))
            for name, cell in row.fields.items():
                self._fields[name].observe(cell)
            if self._merge:
                self._cells_of_text[text_digest(text)].append(row.fields)
        if not self._batch:
            self._dates.check(self.roles["date"] or "date")
        for field in self._fields.values():
            field.check()

    def _read(self, row: Row, seen: dict[str, str], copies: Counter[str]) -> Note | Rejection:
        cells = row.roles
        note_id = as_value(cells.get("id"))
        text = as_text(cells.get("text"))
        split = _SPLITS.get(as_text(cells.get("split")).strip().lower())
        if reason := row.fault or _fault(cells, text, note_id, split):
            return Rejection(row.source, row.record, note_id, reason)

        patient_id = as_key(cells.get("patient"))
        content = text_digest(text)
        if note_id is None:
            note_id = digest(content, patient_id or "")
            copies[note_id] += 1
            note_id += f"-{copies[note_id]}" if copies[note_id] > 1 else ""
        if note_id in seen:
            reason = "repeated_note" if seen[note_id] == content else "id_has_another_text"
            return Rejection(row.source, row.record, note_id, reason)
        seen[note_id] = content

        self._remark_on_damage(cells, text, note_id, patient_id)
        metadata = {name: self._value(name, row.fields.get(name), content) for name in self._fields}
        day = self._date(cells.get("date"))
        place = row.source, row.record, row.lines
        return Note(*place, note_id, patient_id, day, text, content, split, metadata)

    def _remark_on_damage(
        self, cells: dict[str, Any], text: str, note_id: str, patient_id: str | None
    ) -> None:
        if len(text) == _EXCEL_CELL:
            self.accounts.remark(
                f"note(s) have exactly {_EXCEL_CELL:,} characters, where Excel cuts a cell off. "
                "Export them without Excel."
            )
        if _ROUNDED.fullmatch(note_id) or _ROUNDED.fullmatch(patient_id or ""):
            self.accounts.remark(
                "note(s) have an id or patient that Excel rounded to a form like 1.2E+11, so "
                "different ones look the same. Export them without Excel."
            )
        if patient_id is None and "patient" in cells:
            self.accounts.remark(
                "note(s) have no patient, so each counts as a patient of its own in the splits "
                "and for corpus.min_patients. Fill in the patient column if you can."
            )

    def _date(self, cell: Any) -> date | None:
        if is_missing(cell):
            return None
        day = self._dates.parse(cell)
        if day is None:
            self.accounts.remark(
                "date(s) could not be read and count as missing. Set input.date_format."
            )
        return day

    def _value(self, name: str, cell: Any, content: str) -> Value:
        field = self._fields[name]
        if self._merge and self.kinds[name] == "multi-label":
            return field.labels([cells.get(name) for cells in self._cells_of_text[content]]) or None
        value = field.parse(cell)
        if value is None and not is_missing(cell) and as_list(cell) != []:
            self.accounts.remark(
                f"cell(s) of {name!r} are not {field.kind} and count as missing. "
                f"If the kind is wrong, set input.kinds.{name}."
            )
        return value


def _fault(cells: dict[str, Any], text: str, note_id: str | None, split: str | None) -> str | None:
    if isinstance(cells["text"], list | dict):
        return "text_is_not_a_string"
    if not text.strip() or text in ("NULL", "\\N", "NA", "NaN", "nan"):
        return "empty_text"
    if is_error(text):
        return "spreadsheet_error"
    if "id" in cells and note_id is None:
        return "missing_id"
    if "split" in cells and split is None:
        return "unknown_split"
    return None
