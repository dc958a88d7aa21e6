"""Side tables, such as diagnoses. They are looked up by key, so no note is multiplied or lost."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from clintopics.tasks.ingest.cells import as_key, as_list, as_value, is_missing
from clintopics.tasks.ingest.columns import required_column
from clintopics.tasks.ingest.sources.base import Source

Key = tuple[str, ...]


@dataclass(eq=False)
class SideTable:
    sources: list[Source]
    on: list[str]  # the key's columns among the notes'
    key: list[str]  # and among its own
    fields: dict[str, list[str]]  # each one's columns
    malformed: int = field(default=0, init=False)

    @property
    def name(self) -> str:
        more = len(self.sources) - 1
        return self.sources[0].name + (f" and {more:,} more" if more else "")

    def check(self) -> None:
        for source in self.sources:
            self._columns(source)

    def cells(self, key: Key | None) -> dict[str, Any]:
        if key is None:
            return {}
        return {name: cells[key] for name, cells in self._cells.items() if key in cells}

    @cached_property
    def _cells(self) -> dict[str, dict[Key, Any]]:
        return {name: _gathered(values) for name, values in self._values().items()}

    def _values(self) -> dict[str, dict[Key, list[Any]]]:
        values: dict[str, dict[Key, list[Any]]] = {name: defaultdict(list) for name in self.fields}
        for source in self.sources:
            keys, fields = self._columns(source)
            used = dict.fromkeys(keys + [column for some in fields.values() for column in some])
            for record in source.records(list(used)):
                if record.fault:
                    self.malformed += 1
                elif key := key_from(record.cells[column] for column in keys):
                    for name, columns in fields.items():
                        parts = [record.cells[column] for column in columns]
                        if not any(map(is_missing, parts)):
                            values[name][key].append(_value(parts))
        return values

    def _columns(self, source: Source) -> tuple[list[str], dict[str, list[str]]]:
        def found(names: list[str]) -> list[str]:
            return [required_column(source, name, "input.joins") for name in names]

        return found(self.key), {name: found(columns) for name, columns in self.fields.items()}


def key_from(cells: Iterable[Any]) -> Key | None:
    parts = []
    for cell in cells:
        if (part := as_key(cell)) is None:
            return None
        parts.append(part)
    return tuple(parts)


def _value(parts: list[Any]) -> Any:
    if len(parts) == 1 and not isinstance(parts[0], str):
        return parts[0]
    return sys.intern(":".join(as_value(part) or "" for part in parts))


def _gathered(values: dict[Key, list[Any]]) -> dict[Key, Any]:
    """A field is a list of labels throughout if any key has several values."""
    several = any(cell != cells[0] for cells in values.values() for cell in cells)
    return {key: _labels(cells) if several else cells[0] for key, cells in values.items()}


def _labels(cells: list[Any]) -> list[str]:
    labels = (as_value(item) for cell in cells for item in as_list(cell) or [cell])
    return list(dict.fromkeys(map(sys.intern, filter(None, labels))))
