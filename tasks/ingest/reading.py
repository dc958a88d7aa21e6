"""Reads the input, once, and turns every record into a note, a line of one, or a rejection.

What is small, such as ids, dates and digests, stays in memory, in one frame with a row for each
record. Texts and fields wait in a spool until all is known that the whole input decides.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl
import pyarrow as pa

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import FieldKind, InputSettings
from clintopics.schemas.tables import METADATA_PREFIX, METADATA_TYPES
from clintopics.tasks.execution.background import one_behind
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.accounts import Accounts
from clintopics.tasks.ingest.audit import FieldAudit
from clintopics.tasks.ingest.cache import InputCache
from clintopics.tasks.ingest.dates import read_dates
from clintopics.tasks.ingest.identities import reject_replaced, settle
from clintopics.tasks.ingest.layout import find_layout, open_notes
from clintopics.tasks.ingest.lines import join_lines, place_lines
from clintopics.tasks.ingest.metadata import MetadataColumn, Value
from clintopics.tasks.ingest.numbers import NumberColumn
from clintopics.tasks.ingest.records import read_records
from clintopics.tasks.ingest.sources.base import BATCH_BYTES
from clintopics.tasks.ingest.spool import Spool
from clintopics.tasks.ingest.texts import measured, plain_texts

_FIELDS = f"^{METADATA_PREFIX}(?s:.*)$"
_RARE_ROLES = ("split", "line", "version", "document", "replaces", "draft")
_IS_NOTE = pl.col("fault").is_null()


@dataclass(frozen=True, slots=True)
class Note:
    metadata: dict[str, Value]
    source: str
    record: int
    lines: int
    note_id: str
    patient_id: str | None
    date: date | None
    text: str


class Reading:
    """The input as it was read.

    Attributes:
        layout: Its tables, and what their columns were taken for.
        kinds: The kind of each metadata field.
        accounts: What became of the records.
    """

    def __init__(
        self,
        settings: InputSettings,
        workspace: Path | None = None,
        *,
        batch: bool = False,
        frame: pa.Table | None = None,
        cache: InputCache | None = None,
        scratch: Path | None = None,
    ) -> None:
        """Reads the input.

        Args:
            settings: Where the notes are, and how to read them.
            workspace: A folder that is no input, even if it lies in one.
            batch: Whether these are notes to score. They may be too few to tell how their dates
                are written, which only order a patient's notes, and all may be rejected.
            frame: The notes, in place of `settings.paths`.
            cache: What earlier runs have read.
            scratch: Where the spool may lie. By default it is the system's temporary folder.
        """
        self._settings = settings
        self._scratch = scratch
        cache = cache or InputCache()
        inputs = open_notes(settings, workspace, frame, cache)
        self.layout = find_layout(inputs, settings)
        records = self._read(cache)
        fuller = find_layout(inputs, settings) if self.layout.may_grow else self.layout
        if fuller.selections != self.layout.selections:  # a JSON key that comes late
            self.layout = fuller
            records = self._read(cache)

        if not settings.keep_superseded:
            records = reject_replaced(records)
        if records["is_part"].any():
            records = place_lines(records)
        if self.layout.has_cut_notes:
            records = self._join_lines(records)
        records = records.drop("line", "version", "document", "replaces", "is_part")
        _check_lengths(records)
        self._fields = self._survey_fields(records)
        self.kinds: dict[str, FieldKind] = {name: f.kind for name, f in self._fields.items()}
        self._audits = [FieldAudit(name, kind) for name, kind in self.kinds.items()]
        self._records = settle(self._with_dates(records, lenient=batch))
        self.accounts = Accounts(self.layout, self._records, settings.max_rejected)
        if not (batch and self.accounts.records):
            self.accounts.check_anything_read()

    @property
    def roles(self) -> dict[str, str | None]:
        """The column of each role in the first table."""
        return self.layout.tables[0].roles

    def batches(self) -> Iterator[pl.DataFrame]:
        """Yields the notes in order, with the columns of `notes` and those of the note index.

        Call it once, since it also counts the cells that cannot be read.
        """
        is_new_text = pl.when(_IS_NOTE).then("digest").is_first_distinct()
        records = self._records.with_columns(is_new_text=is_new_text)
        for spooled in self._spool:
            notes = spooled.hstack(records[spooled["row"]].drop("row")).filter(_IS_NOTE)
            notes = notes.rename({"id": "note_id", "patient": "patient_id"})
            for audit, (name, field) in zip(self._audits, self._fields.items(), strict=True):
                column = METADATA_PREFIX + name
                values = field.parse(notes[column], notes["digest"])
                array = pa.array(values, METADATA_TYPES[field.kind])
                notes = notes.with_columns(pl.Series(column, array))
                audit.observe(notes, column)
            if len(notes):
                yield notes

    def notes(self) -> Iterator[Note]:
        """Yields the notes one by one."""
        for batch in self.batches():
            yield from notes_of(batch)

    def outcomes(self) -> pl.DataFrame:
        """Returns `note_id` and the reason `rejected` of each note and rejection, in order."""
        notes = self._records.filter(_IS_NOTE).select("row", note_id="id")
        rejected = self.accounts.rejected.select("row", "note_id", rejected="reason")
        return (
            pl.concat([notes, rejected], how="diagonal")
            .sort("row", maintain_order=True)
            .drop("row")
        )

    def warnings(self, *, for_training: bool = True) -> list[str]:
        """Returns the warnings. Those of fields are complete once all batches have been taken.

        With `for_training`, they also name the fields that a model should not learn from.
        """
        of_cells = [warning for field in self._fields.values() for warning in field.warnings()]
        of_values = [warning for audit in self._audits for warning in audit.warnings()]
        return self.accounts.warnings() + of_cells + (of_values if for_training else [])

    def _read(self, cache: InputCache) -> pl.DataFrame:
        """Fills the spool, and returns the rest of the records."""
        self._spool = Spool(self._scratch)
        sides = [side.read(cache) for side in self.layout.sides]
        # A column of nulls takes memory too, so those of roles that no table has are added last.
        unused = [role for role in _RARE_ROLES if not any(s[role] for s in self.layout.selections)]
        blanks = {role: pl.lit("1" if role == "line" else None, pl.String) for role in unused}
        kept: list[pl.DataFrame] = []
        count = 0
        with one_behind() as start:
            for batch in _combined(read_records(self.layout, self._settings, cache)):
                batch = _joined(batch, sides).with_row_index("row", count)
                start(self._spool.append, batch.select("row", "text", _FIELDS))
                rest = batch.drop("text", _FIELDS, *unused)
                kept.append((_copied(rest) if kept else rest).cast({"source": pl.Categorical}))
                count += len(batch)
        if not kept:
            files = ", ".join(table.source.name for table in self.layout.tables[:3])
            raise InputError(
                f"Found a header but no records in {files}. Check the export that wrote it."
            )
        return pl.concat(kept).with_columns(whole="row", lines=pl.lit(1, pl.Int32), **blanks)

    def _join_lines(self, records: pl.DataFrame) -> pl.DataFrame:
        """Replaces the spool's lines by whole notes, and returns the records with their digests."""
        lines = self._spool
        self._spool = Spool(self._scratch)
        measures = []
        for batch in join_lines(lines, records, self._settings.line_joiner):
            texts = measured(plain_texts(batch["text"]))
            self._spool.append(batch.with_columns(texts["text"]))
            measures.append(texts.drop("text").with_columns(batch["row"]))
        records = records.update(pl.concat(measures), on="row", include_nulls=True)
        return records.with_columns(pl.col("digest").gather("whole"))

    def _survey_fields(self, records: pl.DataFrame) -> dict[str, MetadataColumn]:
        """Shows each field its cells, from which it tells its kind."""
        settings = self._settings
        tables = self.layout.tables
        points_may_group = any(table.source.points_may_group for table in tables)
        merges = settings.merge_labels
        if merges is None:
            merges = any(table.export.merge_labels for table in tables)
        fields = {
            name: MetadataColumn(
                name,
                kind=kind,
                separators=settings.label_separators,
                numbers=NumberColumn(settings.decimal, points_may_group=points_may_group),
                merges=merges,
                oldest_age=tables[0].export.oldest_age,
            )
            for name, kind in self.layout.fields.items()
        }
        counts = _IS_NOTE | (pl.col("fault") == "repeated_note")
        for spooled in self._spool.without_texts() if fields else []:
            rows = spooled.hstack(records.select("fault", "digest")[spooled["row"]]).filter(counts)
            for name, field in fields.items():
                field.observe(rows[METADATA_PREFIX + name], rows["digest"])
        for field in fields.values():
            field.check()
        return fields

    def _with_dates(self, records: pl.DataFrame, *, lenient: bool) -> pl.DataFrame:
        column = self.roles["date"] or "date"
        cells = records.select(pl.when(_IS_NOTE).then("date").alias(column)).to_series()
        month_first = all(table.export.month_first for table in self.layout.tables)
        dates = read_dates(
            cells, self._settings.date_format, month_first=month_first, lenient=lenient
        )
        return records.with_columns(date=dates, has_bad_date=cells.is_not_null() & dates.is_null())


def notes_of(batch: pl.DataFrame) -> Iterator[Note]:
    """Yields the notes of one of `Reading.batches`."""
    fixed = batch.select("source", "record", "lines", "note_id", "patient_id", "date", "text")
    for cells, metadata in zip(fixed.iter_rows(), metadata_of(batch), strict=True):
        yield Note(metadata, *cells)


def metadata_of(batch: pl.DataFrame) -> list[dict[str, Value]]:
    """Returns the values of each note's fields, by name."""
    fields = batch.select(_FIELDS).rename(lambda name: name.removeprefix(METADATA_PREFIX))
    return fields.to_arrow().to_pylist() if fields.width else [{}] * len(batch)


def _combined(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting = []
    size = 0.0
    for batch in batches:
        waiting.append(batch)
        size += batch.estimated_size()
        if size > BATCH_BYTES / 4:
            yield pl.concat(waiting, rechunk=True)
            waiting = []
            size = 0
    if waiting:
        yield pl.concat(waiting, rechunk=True)


def _copied(columns: pl.DataFrame) -> pl.DataFrame:
    """Returns a copy that shares no memory with its batch, which it would otherwise keep alive."""
    return pl.read_ipc(columns.write_ipc(None).getvalue())


def _joined(records: pl.DataFrame, sides: list[pl.DataFrame]) -> pl.DataFrame:
    """Adds the side tables' fields, and for each table whether it had the record's key."""
    for number, side in enumerate(sides):
        own = records.select(f"^key {number} .*$").columns
        side = side.with_columns(pl.lit(True).alias(f"joined {number}"))
        key = side.select("^key .*$").columns
        records = records.join(side, left_on=own, right_on=key, how="left", maintain_order="left")
    return records.drop("^key .*$")


def _check_lengths(records: pl.DataFrame) -> None:
    too_long = records.filter(_IS_NOTE, pl.col("length") > limits.NOTE_CHARACTERS)
    if len(too_long):
        row, length = too_long.select("row", "length").row(0)
        raise limits.LimitError(
            f"The input's note number {row + 1:,} has {length:,} characters, "
            f"and the limit is {limits.NOTE_CHARACTERS:,}. Cut it into several notes."
        )
