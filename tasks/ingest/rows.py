"""The input's records with their cells by role and by field, whichever table they came from."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from clintopics.tasks.ingest.cells import as_text
from clintopics.tasks.ingest.joins import SideTable, key_from
from clintopics.tasks.ingest.layout import Layout, NoteTable
from clintopics.tasks.ingest.names import key_of
from clintopics.tasks.ingest.numbers import as_number


@dataclass(slots=True)
class Row:
    source: str
    record: int
    roles: dict[str, Any] = field(default_factory=dict)  # only those that its table has
    fields: dict[str, Any] = field(default_factory=dict)
    fault: str | None = None
    joined: list[SideTable] = field(default_factory=list)  # those that had something for it
    lines: int = 1


def read_rows(layout: Layout) -> Iterator[Row]:
    for table in layout.tables:
        yield from _table_rows(table)
    for source in layout.strays:
        for record in source.records([]):
            yield Row(record.file or source.name, record.number, fault=record.fault)


def _table_rows(table: NoteTable) -> Iterator[Row]:
    roles = {role: column for role, column in table.roles.items() if column}
    withdrawals, name = table.withdrawals, table.source.name
    zeros = {key_of(column): day for column, day in table.export.day_zero.items()}
    day_zero = zeros.get(key_of(roles.get("date", "")))
    for record in table.source.records(table.used):
        cells = record.cells
        row = Row(record.file or name, record.number, fault=record.fault)
        row.roles = {role: cells.get(column) for role, column in roles.items()}
        row.fields = {field: cells.get(column) for field, column in table.fields.items()}
        for column, values, reason in withdrawals:
            if as_text(cells.get(column)).strip().lower() in values:
                row.fault = reason
        if day_zero:
            row.roles["date"] = _counted_day(row.roles["date"], day_zero)
        for side, columns in table.keys.items():
            if found := side.cells(key_from(cells.get(column) for column in columns)):
                row.fields |= found
                row.joined.append(side)
        yield row


def _counted_day(cell: Any, zero: date) -> Any:
    if (days := as_number(cell)) is not None:
        with suppress(OverflowError):
            return zero + timedelta(int(days))
    return cell
