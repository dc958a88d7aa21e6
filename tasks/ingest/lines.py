"""Puts together the notes that an export cut into rows, each in its latest version."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from clintopics.tasks.ingest.cells import as_text, as_value, is_missing
from clintopics.tasks.ingest.numbers import as_number
from clintopics.tasks.ingest.rows import Row

Version = tuple[float, str]


@dataclass(slots=True)
class _Latest:
    version: Version
    rows: int


class Assembler:
    """Counts each note's rows first, so it holds only the notes that are not yet complete."""

    def __init__(self, rows: Iterable[Row], joiner: str) -> None:
        self._joiner = joiner
        self._latest: dict[str, _Latest] = {}
        for row in rows:
            if place := _place(row):
                note_id, version = place
                latest = self._latest.get(note_id)
                if latest is None or version > latest.version:
                    latest = self._latest[note_id] = _Latest(version, 0)
                latest.rows += version == latest.version

    def whole(self, rows: Iterable[Row]) -> Iterator[Row]:
        waiting: dict[str, list[Row]] = {}
        for row in rows:
            place = _place(row)
            latest = self._latest.get(place[0]) if place else None
            if place is None or latest is None:
                yield _unplaced(row)
            elif place[1] < latest.version:
                yield replace(row, fault="older_version")
            else:
                waiting.setdefault(place[0], []).append(row)
                if len(waiting[place[0]]) == latest.rows:
                    yield from self._joined(waiting.pop(place[0]))
        for left in waiting.values():  # the input changed between the passes
            yield from (replace(row, fault="note_lacks_a_line") for row in left)

    def _joined(self, rows: list[Row]) -> Iterator[Row]:
        numbered: dict[float | None, Row] = {}
        for row in rows:
            numbered.setdefault(_line(row), row)
        numbers = sorted(number for number in numbered if number is not None)
        start = 0 if numbers[:1] == [0] else 1
        fault = None
        if None in numbered or numbers != list(range(start, start + len(numbers))):
            fault = "note_lacks_a_line"
        elif any(row.roles["text"] != numbered[_line(row)].roles["text"] for row in rows):
            fault = "id_has_another_text"
        if fault:
            yield from (replace(row, fault=fault) for row in rows)
            return
        first = numbered[start]
        text = self._joiner.join(as_text(numbered[number].roles["text"]) for number in numbers)
        if not text.strip():
            yield from (replace(row, fault="empty_text") for row in rows)
            return
        whole = replace(first, roles=first.roles | {"text": text}, lines=len(numbers))
        yield whole
        # A join made before the export repeats every line, with other metadata.
        for row in rows:
            if row is not numbered[_line(row)]:
                yield replace(row, roles=whole.roles, fault="repeated_note")


def is_part(row: Row) -> bool:
    return "line" in row.roles or "version" in row.roles


def _place(row: Row) -> tuple[str, Version] | None:
    if row.fault or not is_part(row):
        return None
    note_id, version = as_value(row.roles["id"]), _version(row.roles.get("version"))
    return (note_id, version) if note_id and version else None


def _unplaced(row: Row) -> Row:
    if row.fault or not is_part(row):
        return row
    return replace(row, fault="unknown_version" if as_value(row.roles["id"]) else "missing_id")


def _line(row: Row) -> float | None:
    return as_number(row.roles.get("line", 1))


def _version(cell: Any) -> Version | None:
    """A number, or a time that sorts as text."""
    if is_missing(cell):
        return float("-inf"), ""
    if (number := as_number(cell)) is not None:
        return number, ""
    text = as_text(cell).strip()
    return (0, text) if re.match(r"\d{4}-\d\d-\d\d", text) else None
