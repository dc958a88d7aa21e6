"""Tells a metadata column's kind from all of its cells, and reads them as that kind."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

from clintopics.schemas.settings import FieldKind
from clintopics.tasks.ingest.cells import as_list, as_number, as_value, is_missing

Value = str | float | list[str] | list[float] | None

_CODE = re.compile(r"0\d")
_NUMERIC_SHARE = 0.9  # a few cells such as "unknown" or ">89" do not turn ages into labels


class MetadataColumn:
    """Call `observe` on every cell before anything else."""

    def __init__(self, *, kind: FieldKind | None, separators: str) -> None:
        self._given = kind
        self._separator = re.compile(f"[{re.escape(separators)}]" if separators else "(?!)")
        self._spellings: Counter[str] = Counter()
        self._vector_lengths: Counter[int] = Counter()
        self._filled = self._numbers = self._codes = self._lists = self._fractional_lists = 0

    def observe(self, cell: Any) -> None:
        if is_missing(cell) or (items := as_list(cell)) == []:
            return
        self._filled += 1
        if items and all(as_number(item) is not None for item in items):
            self._vector_lengths[len(items)] += 1
            if any(isinstance(item, float) for item in items):
                self._fractional_lists += 1
                return
        labels = self._labels(cell, split=self._given != "categorical")
        self._spellings.update(labels)
        self._lists += items is not None or len(labels) > 1
        if items is None and as_number(cell) is not None:
            self._numbers += 1
            self._codes += bool(_CODE.match(labels[0]))

    @cached_property
    def kind(self) -> FieldKind:
        if self._given:
            return self._given
        if self._fractional_lists:
            return "vector"
        if self._numbers > _NUMERIC_SHARE * self._filled and not self._codes:
            return "numeric"
        return "multi-label" if self._lists else "categorical"

    def parse(self, cell: Any) -> Value:
        """None for a missing cell, and for one that does not fit the kind."""
        if self.kind == "numeric":
            return as_number(cell)
        if self.kind == "vector":
            items = as_list(cell) or self._labels(cell, split=True)
            numbers = [number for item in items if (number := as_number(item)) is not None]
            return numbers if 0 < len(numbers) == len(items) == self._vector_length else None
        labels = self._labels(cell, split=self.kind == "multi-label")
        levels = sorted({self._levels.get(label.casefold(), label) for label in labels})
        if self.kind == "multi-label":
            return levels or None
        return levels[0] if len(levels) == 1 else None

    @cached_property
    def _vector_length(self) -> int:
        return max(self._vector_lengths, key=self._vector_lengths.__getitem__, default=0)

    @cached_property
    def _levels(self) -> dict[str, str]:
        """Labels that differ only in case are one level, in its commonest spelling."""
        ranked = sorted(self._spellings, key=lambda label: (self._spellings[label], label))
        return {label.casefold(): label for label in ranked}

    def _labels(self, cell: Any, *, split: bool) -> list[str]:
        items = as_list(cell)
        if items is None:
            items = self._separator.split(cell) if split and isinstance(cell, str) else [cell]
        return [label for item in items if (label := as_value(item))]
