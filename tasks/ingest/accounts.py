"""Counts what became of the records, and says when too many were lost."""

from collections import Counter

import polars as pl

from clintopics.schemas.errors import InputError
from clintopics.schemas.tables import HARMLESS_REJECTIONS
from clintopics.tasks.config.privacy import recordable_paths
from clintopics.tasks.ingest.layout import Layout
from clintopics.tasks.ingest.lines import FURTHER_LINE

_DEFAULT_SHARE = 0.2
_ALWAYS_TOLERATED = 10
_EXCEL_CELL = 32_767
_ROUNDED = r"^\d(?:[.,]\d+)?E\+\d\d$"

# What may be amiss with a note, as it follows their number in a warning.
_REMARKS = {
    "note(s) have no patient, so each counts as a patient of its own in the splits and for "
    "corpus.min_patients. Fill in the patient column if you can.": pl.col("lacks_patient"),
    f"note(s) have exactly {_EXCEL_CELL:,} characters, where Excel cuts a cell off. Export them "
    "without Excel.": pl.col("length") == _EXCEL_CELL,
    "note(s) have an id or patient that Excel rounded to a form like 1.2E+11, so different ones "
    "look the same. Export them without Excel.": pl.any_horizontal(
        pl.col("id", "patient").str.contains(_ROUNDED)
    ),
    "date(s) could not be read and count as missing. Set input.date_format.": pl.col(
        "has_bad_date"
    ),
    "note(s) are preliminary, and are read like the others. Export only final ones if you do not "
    "want them.": pl.col("draft").is_not_null(),
}


class Accounts:
    """What became of the records.

    Attributes:
        records: Their number.
        notes: The number of notes, each of which is one record or more.
        rejected: The rejected records: `row`, and the columns of the table `rejected`.
        rejections: Their number by reason.
        joined: For each side table, the number of notes for which it had a value.
    """

    def __init__(self, layout: Layout, records: pl.DataFrame, max_rejected: float | None) -> None:
        self._layout = layout
        self._max_rejected = max_rejected
        self.rejected = _rejected(records, layout)
        self.rejections = Counter(self.rejected["reason"].to_list())
        self.records = len(records) + len(layout.strays)
        self.notes = records["fault"].null_count()

        has_patients = bool(layout.tables[0].roles["patient"])
        notes = records.lazy().filter(pl.col("fault").is_null())
        notes = notes.with_columns(lacks_patient=pl.col("patient").is_null() & has_patients)
        sums = [condition.sum().alias(what) for what, condition in _REMARKS.items()]
        counts = notes.select(*sums, pl.col("^joined .*$").sum()).collect().row(0, named=True)
        self._remarks = [f"{counts[what]:,} {what}" for what in _REMARKS if counts[what]]
        self.joined = {side: counts[f"joined {n}"] for n, side in enumerate(layout.sides)}

    def check_anything_read(self) -> None:
        """Raises InputError if there is no note."""
        if self.notes:
            return
        files = ", ".join(table.source.name for table in self._layout.tables[:3])
        first = self._layout.tables[0]
        message = f"Every record of {files} was rejected ({self._reasons()})."
        message += " docs/input.md explains each reason."
        if not first.export.name:
            message += f" If {first.texts[0]!r} is not the column of the notes, set input.text."
        raise InputError(" ".join([message, *self._hint_at_superseded()]))

    def excess(self) -> str | None:
        """Returns why a run must stop, if too many records are unusable."""
        harmless = sum(self.rejections[reason] for reason in HARMLESS_REJECTIONS)
        lost = self.rejections.total() - harmless
        current = self.records - self.rejections.total() + lost
        limit = _DEFAULT_SHARE if self._max_rejected is None else self._max_rejected
        if lost <= limit * current or (self._max_rejected is None and lost <= _ALWAYS_TOLERATED):
            return None
        return (
            f"{lost:,} of {current:,} records ({lost / current:.1%}) are unusable, and the limit "
            f"is {100 * limit:g}%. Rejected: {self._reasons()}. `clintopics preview` shows where; "
            "mend the export, or raise input.max_rejected."
        )

    def warnings(self) -> list[str]:
        layout = self._layout
        found = self._hint_at_superseded() + self._remarks
        found += [remark for table in layout.tables for remark in table.source.remarks]
        if self.rejections["repeated_note"] > self.notes / 10:
            found.append(
                "Many records repeat a note. If each brings another label, such as a diagnosis, "
                "set input.merge_labels=true to keep them all."
            )
        for side in layout.sides:
            if not self.joined[side]:
                found.append(
                    f"No note's {', '.join(side.on)} has a value in {side.name}. Keys compare as "
                    "text, so 007 is not 7: check that both tables write them alike."
                )
            if side.malformed:
                found.append(f"{side.malformed:,} malformed row(s) of {side.name} were not joined.")
        if layout.unread and not any(table.export.joins for table in layout.tables):
            read = [table.source.name for table in layout.tables]
            unread = list(dict.fromkeys(recordable_paths(read + layout.unread)[len(read) :]))
            found.append(
                f"Not read, for want of a text column: {len(layout.unread):,} table(s), "
                f"{', '.join(unread[:3])}{' and more' if unread[3:] else ''}. "
                "input.joins can add a table's columns to the notes."
            )
        return found

    def _reasons(self) -> str:
        return ", ".join(f"{count:,} {reason}" for reason, count in self.rejections.most_common())

    def _hint_at_superseded(self) -> list[str]:
        superseded = self.rejections["superseded"]
        if superseded < max(2, self.notes / 2):
            return []
        return [
            f"{superseded:,} record(s) are superseded, and only {self.notes:,} are notes. Some "
            "exports, such as Synthea's, mark all but a patient's last note so. To keep them, set "
            "input.keep_superseded=true."
        ]


def _rejected(records: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    rejected = records.filter(pl.col("fault") != FURTHER_LINE).select(
        "row", pl.col("source").cast(pl.String), "record", note_id="id", reason="fault"
    )
    strays = [(len(records), path, 1, None, reason) for path, reason in layout.strays]
    return pl.concat([rejected, pl.DataFrame(strays, rejected.schema, orient="row")])
