"""Tells a metadata column's kind from all of its cells, and reads them as that kind."""

import re
import unicodedata
from collections import Counter
from functools import cached_property
from typing import Any

from clintopics.schemas.settings import FieldKind
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.cells import as_list, as_text, as_value, is_missing
from clintopics.tasks.ingest.numbers import NumberColumn, as_number

Value = str | float | list[str] | list[float] | None

_CODE = re.compile(r"0\d")
_NAME_OF_CODES = re.compile(
    r"(?:^|[\W_])(?:codes?|icd\d*|cpt|drg|zip|ndc|concept[\W_]id)(?:$|[\W_])"
)
_NUMERIC_SHARE = 0.8  # a few cells such as "unknown" or ">89" do not turn ages into labels
_REMEMBERED = 5_000  # distinct cells; most columns have few, and each is worked out once
_SHORT = 200  # characters of a cell that is remembered


class MetadataColumn:
    """Call `observe` on every cell, and then `check`, before anything else."""

    def __init__(
        self, name: str, *, kind: FieldKind | None, separators: str, numbers: NumberColumn
    ) -> None:
        self._name, self._given, self._decimals = name, kind, numbers
        self._separator = re.compile(f"[{re.escape(separators)}]" if separators else "(?!)")
        self._spellings: Counter[str] = Counter()
        self._vector_lengths: Counter[int] = Counter()
        self._filled = self._numbers = self._lists = self._fractional_lists = 0
        self._codes = bool(_NAME_OF_CODES.search(name.lower()))
        self._waiting: Counter[str] = Counter()
        self._parsed: dict[str, Value] = {}

    def observe(self, cell: Any) -> None:
        if type(cell) is not str or len(cell) > _SHORT:
            self._count(cell, 1)
            return
        self._waiting[cell] += 1
        if len(self._waiting) > _REMEMBERED:
            self._count_waiting()

    def _count_waiting(self) -> None:
        while self._waiting:
            self._count(*self._waiting.popitem())

    def _count(self, cell: Any, times: int) -> None:
        if is_missing(cell) or (items := as_list(cell)) == []:
            return
        self._filled += times
        if self._given == "vector" and items is None:
            items = self._labels(cell, split=True)
        if items and self._given in (None, "vector") and None not in map(as_number, items):
            limits.check_columns(f"A cell of {self._name!r}", len(items))
            self._vector_lengths[len(items)] += times
            if self._given or (not self._codes and any(isinstance(i, float) for i in items)):
                self._fractional_lists += times
                return
        labels = self._labels(cell, split=self._given != "categorical")
        self._lists += times * (items is not None or len(labels) > 1)
        if items is None and self._decimals.observe(cell):
            self._numbers += times
            self._codes |= bool(_CODE.match(as_text(cell).strip()))
        if len(self._spellings) <= limits.LEVELS:
            for label in labels:
                self._spellings[label] += times
        elif self.kind_so_far() in ("categorical", "multi-label"):
            raise self._too_many_levels()

    def check(self) -> None:
        self._count_waiting()
        if self.kind == "numeric":
            self._decimals.check(self._name)
        elif self.kind != "vector" and len(self._spellings) > limits.LEVELS:
            raise self._too_many_levels()

    def _too_many_levels(self) -> limits.LimitError:
        return limits.LimitError(
            f"The field {self._name!r} has more than {limits.LEVELS:,} values, the limit, so "
            "it is an identifier or free text. Take it out of input.metadata."
        )

    def warnings(self) -> list[str]:
        guessed = self.kind == "categorical" and not self._given and not self._codes
        if not guessed or self._numbers <= self._filled / 2:
            return []
        return [
            f"The field {self._name!r} is read as labels, as only {self._numbers:,} of its "
            f"{self._filled:,} cells are numbers. Set input.kinds.{self._name} to numeric, which "
            "makes the others missing, or to categorical."
        ]

    def kind_so_far(self) -> FieldKind:
        if self._given:
            return self._given
        if self._fractional_lists:
            return "vector"
        if self._numbers >= _NUMERIC_SHARE * self._filled > 0 and not self._codes:
            return "multi-label" if self._lists > self._filled / 100 else "numeric"
        return "multi-label" if self._lists else "categorical"

    @cached_property
    def kind(self) -> FieldKind:
        return self.kind_so_far()

    def parse(self, cell: Any) -> Value:
        """None for a missing cell, and for one that does not fit the kind."""
        if type(cell) is str and cell in self._parsed:
            return self._parsed[cell]
        value = self._parse(cell)
        if type(cell) is str and len(cell) <= _SHORT and len(self._parsed) < _REMEMBERED:
            self._parsed[cell] = value
        return value

    def _parse(self, cell: Any) -> Value:
        if self.kind == "numeric":
            return self._decimals.parse(cell)
        if self.kind == "vector":
            items = as_list(cell) or self._labels(cell, split=True)
            numbers = [number for item in items if (number := as_number(item)) is not None]
            return numbers if 0 < len(numbers) == len(items) == self._vector_length else None
        levels = self.labels([cell])
        if self.kind == "multi-label":
            return levels or None
        return levels[0] if len(levels) == 1 else None

    def labels(self, cells: list[Any]) -> list[str]:
        """The distinct levels of these cells together."""
        split = self.kind == "multi-label"
        written = {label for cell in cells for label in self._labels(cell, split=split)}
        return sorted({self._levels.get(label.casefold(), label) for label in written})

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
        return [unicodedata.normalize("NFKC", text) for item in items if (text := as_value(item))]
