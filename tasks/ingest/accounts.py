"""Counts what became of the records, and says when too many were lost."""

from collections import Counter

from clintopics.schemas.errors import InputError
from clintopics.schemas.tables import HARMLESS_REJECTIONS
from clintopics.tasks.config.privacy import recordable_paths
from clintopics.tasks.ingest.joins import SideTable
from clintopics.tasks.ingest.layout import Layout
from clintopics.tasks.ingest.rows import Row

_DEFAULT_SHARE, _ALWAYS_TOLERATED = 0.2, 10


class Accounts:
    def __init__(self, layout: Layout, max_rejected: float | None) -> None:
        self._layout, self._max_rejected = layout, max_rejected
        self.clear()

    def clear(self) -> None:
        self.records = self.notes = 0
        self.rejections: Counter[str] = Counter()
        self.joined: Counter[SideTable] = Counter()  # notes for which each had a value
        self._remarks: Counter[str] = Counter()

    def add_note(self, row: Row) -> None:
        self.records += row.lines
        self.notes += 1
        for side in row.joined:
            self.joined[side] += 1

    def add_rejection(self, reason: str) -> None:
        self.records += 1
        self.rejections[reason] += 1

    def remark(self, what: str) -> None:
        """`what` follows the number of times that it was so."""
        self._remarks[what] += 1

    def check_anything_read(self) -> None:
        if self.notes:
            return
        files = ", ".join(table.source.name for table in self._layout.tables[:3])
        if not self.rejections:
            raise InputError(
                f"Found a header but no records in {files}. Check the export that wrote it."
            )
        column = self._layout.tables[0].roles["text"]
        raise InputError(
            f"Every record of {files} was rejected ({self._reasons()}). docs/input.md explains "
            f"each reason. If {column!r} is not the column of the notes, set input.text."
        )

    def excess(self) -> str | None:
        """Why a run must stop, if it must."""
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
        found = [f"{count:,} {what}" for what, count in self._remarks.items()]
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
