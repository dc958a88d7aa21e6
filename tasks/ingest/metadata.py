"""Tells a metadata column's kind from all of its cells, and reads them as that kind."""

import re
import unicodedata
from collections import Counter, defaultdict
from functools import cached_property

import polars as pl

from clintopics.schemas.settings import FieldKind
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.cells import as_list, as_value
from clintopics.tasks.ingest.numbers import NumberColumn, as_number

Value = str | float | list[str] | list[float] | None

_CODE = re.compile(r"\s*0\d")
_NAME_OF_CODES = re.compile(
    r"(?:^|[\W_])(?:codes?|icd\d*|cpt|drg|zip|ndc|concept[\W_]id)(?:$|[\W_])"
)
_NAME_OF_AGES = re.compile(r"(?i)(?!.*(?:day|week|month|hour))(?:.*[\W_])?age(?:$|[\W_])")
_OLDEST_TRUE_AGE = 125
_NUMERIC_SHARE = 0.8  # a few cells such as "unknown" or ">89" do not turn ages into labels


class MetadataColumn:
    """One field. Call `observe` on all of its cells, then `check`, and only then `parse`."""

    def __init__(
        self,
        name: str,
        *,
        kind: FieldKind | None,
        separators: str,
        numbers: NumberColumn,
        merges: bool,
        oldest_age: float | None,
    ) -> None:
        """`merges` gives notes of one text each other's labels. `oldest_age` caps false ages."""
        self._name = name
        self._given = kind
        self._numbers = numbers
        self._merges = merges
        self._oldest_age = oldest_age
        self._separator = re.compile(f"[{re.escape(separators)}]" if separators else "(?!)")
        self._has_codes = bool(_NAME_OF_CODES.search(name.lower()))
        self._cells: Counter[str] = Counter()  # by what they are: filled, number, list, vector
        self._spellings: Counter[str] = Counter()
        self._vector_lengths: Counter[int] = Counter()
        self._cells_of_text: dict[bytes, set[str]] = defaultdict(set)
        self._remarks: Counter[str] = Counter()

    def observe(self, cells: pl.Series, text_digests: pl.Series) -> None:
        for cell, times in cells.alias("cell").drop_nulls().value_counts().iter_rows():
            self._count(cell, times)
        if self._merges:
            for text, cell in zip(text_digests, cells.fill_null(""), strict=True):
                self._cells_of_text[text].add(cell)

    def _count(self, cell: str, times: int) -> None:
        items = as_list(cell)
        if as_value(cell) is None or items == []:
            return
        self._cells["filled"] += times
        if self._given == "vector" and items is None:
            items = self._labels(cell, split=True)
        if items and self._given in (None, "vector") and None not in map(as_number, items):
            limits.check_columns(f"A cell of {self._name!r}", len(items))
            self._vector_lengths[len(items)] += times
            if self._given or (float in map(type, items) and not self._has_codes):
                self._cells["vector"] += times
                return
        labels = self._labels(cell, split=self._given != "categorical")
        if items is not None or len(labels) > 1:
            self._cells["list"] += times
        if items is None and self._numbers.observe(cell):
            self._cells["number"] += times
            self._has_codes |= bool(_CODE.match(cell))
        if len(self._spellings) <= limits.LEVELS:
            self._spellings.update(dict.fromkeys(labels, times))

    def check(self) -> None:
        """Raises InputError if the cells cannot be read as their kind."""
        if self.kind == "numeric":
            self._numbers.check(self._name)
        elif self.kind != "vector" and len(self._spellings) > limits.LEVELS:
            raise limits.LimitError(
                f"The field {self._name!r} has more than {limits.LEVELS:,} values, the limit, so "
                "it is an identifier or free text. Take it out of input.metadata."
            )

    @cached_property
    def kind(self) -> FieldKind:
        return "multi-label" if self._merges and self._own_kind == "categorical" else self._own_kind

    @cached_property
    def _own_kind(self) -> FieldKind:
        cells = self._cells
        if self._given:
            return self._given
        if cells["vector"]:
            return "vector"
        if cells["number"] >= _NUMERIC_SHARE * cells["filled"] > 0 and not self._has_codes:
            return "multi-label" if cells["list"] > cells["filled"] / 100 else "numeric"
        return "multi-label" if cells["list"] else "categorical"

    def parse(self, cells: pl.Series, text_digests: pl.Series) -> list[Value]:
        """Returns the values. A missing cell gives None, as does one that does not fit the kind."""
        if self._merges and self.kind == "multi-label":
            return [self._levels_of(self._cells_of_text[text]) or None for text in text_digests]
        counts = cells.alias("cell").drop_nulls().value_counts()
        values = {cell: self._value(cell, times) for cell, times in counts.iter_rows()}
        return list(map(values.get, cells.to_list()))

    def warnings(self) -> list[str]:
        found = [f"{count:,} {what}" for what, count in self._remarks.items()]
        numbers = self._cells["number"]
        is_guessed = self._own_kind == "categorical" and not self._given and not self._has_codes
        if is_guessed and numbers > self._cells["filled"] / 2:
            found.append(
                f"The field {self._name!r} is read as labels, as only {numbers:,} of its "
                f"{self._cells['filled']:,} cells are numbers. Set input.kinds.{self._name} to "
                "numeric, which makes the others missing, or to categorical."
            )
        return found

    def _value(self, cell: str, times: int) -> Value:
        value = self._parse(cell)
        if value is None and as_value(cell) and as_list(cell) != []:
            self._remarks[
                f"cell(s) of {self._name!r} are not {self.kind} and count as missing. "
                f"If the kind is wrong, set input.kinds.{self._name}."
            ] += times
        if (
            isinstance(value, float)
            and value > _OLDEST_TRUE_AGE
            and _NAME_OF_AGES.match(self._name)
        ):
            remark = f"cell(s) of {self._name!r} are ages over {_OLDEST_TRUE_AGE}"
            if self._oldest_age:
                self._remarks[f"{remark}, and count as {self._oldest_age:g}."] += times
                return self._oldest_age
            self._remarks[f"{remark}. If they stand for unknown or very old, mend them."] += times
        return value

    def _parse(self, cell: str) -> Value:
        if self.kind == "numeric":
            return self._numbers.parse(cell)
        if self.kind == "vector":
            items = as_list(cell) or self._labels(cell, split=True)
            numbers = [number for item in items if (number := as_number(item)) is not None]
            return numbers if 0 < len(numbers) == len(items) == self._vector_length else None
        levels = self._levels_of({cell})
        if self.kind == "multi-label":
            return levels or None
        return levels[0] if len(levels) == 1 else None

    def _levels_of(self, cells: set[str]) -> list[str]:
        split = self._own_kind == "multi-label"
        written = {label for cell in cells for label in self._labels(cell, split=split)}
        return sorted({self._levels.get(label.casefold(), label) for label in written})

    @cached_property
    def _vector_length(self) -> int:
        return max(sorted(self._vector_lengths), key=self._vector_lengths.__getitem__, default=0)

    @cached_property
    def _levels(self) -> dict[str, str]:
        """Labels that differ only in case are one level, in its commonest spelling."""
        ranked = sorted(self._spellings, key=lambda label: (self._spellings[label], label))
        return {label.casefold(): label for label in ranked}

    def _labels(self, cell: str, *, split: bool) -> list[str]:
        items = as_list(cell)
        if items is None:
            items = self._separator.split(cell) if split else [cell]
        return [unicodedata.normalize("NFKC", text) for item in items if (text := as_value(item))]
