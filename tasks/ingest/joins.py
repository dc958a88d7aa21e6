"""Side tables, such as diagnoses. They are looked up by key, so no note is multiplied or lost."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.ingest.cache import InputCache
from clintopics.tasks.ingest.cells import TYPED, as_list, keys, map_distinct, values
from clintopics.tasks.ingest.columns import find_column, required_column
from clintopics.tasks.ingest.sources.base import Source

_BETWEEN_CELLS = "\n"  # which no trimmed cell holds


@dataclass(eq=False)
class SideTable:
    """One or more tables of the same columns, which bring metadata fields to the notes."""

    sources: list[Source]
    on: list[str]  # the key's columns among the notes'
    key: list[str]  # and among its own
    fields: dict[str, list[str]]  # each one's columns
    version: str | None = None  # a column, by which only a key's latest rows count
    malformed: int = field(default=0, init=False)

    @property
    def name(self) -> str:
        more = len(self.sources) - 1
        return self.sources[0].name + (f" and {more:,} more" if more else "")

    def selection(self, source: Source) -> dict[str, str | None]:
        """Returns the columns to read. Raises InputError if the source lacks one."""
        wanted = {f"key {place}": name for place, name in enumerate(self.key)}
        for number, columns in enumerate(self.fields.values()):
            wanted |= {f"field {number} {place}": name for place, name in enumerate(columns)}
        found = {use: required_column(source, name, "input.joins") for use, name in wanted.items()}
        return {**found, "version": self.version and find_column(source, self.version)}

    def read(self, cache: InputCache) -> pl.DataFrame:
        """Returns a row for each key that has a value: `key 0` and so on, and the fields' cells."""
        empty = pl.DataFrame(
            schema=dict.fromkeys(["fault", *self.selection(self.sources[0])], pl.String)
        )
        batches = [self._values(empty)]
        for source in self.sources:
            batches += cache.read(source, self.selection(source), partial(self._parse, source))
        rows = pl.concat(batches)
        self.malformed = int(rows["is_malformed"].sum())

        key = [f"key {place}" for place in range(len(self.key))]
        version = pl.col("version")
        rows = rows.drop_nulls(key)
        if self.version:
            rows = rows.filter(version == version.max().over(key))
        cells = pl.col([METADATA_PREFIX + name for name in self.fields])
        lists = rows.group_by(key).agg(cells.drop_nulls().unique(maintain_order=True))
        table = lists.with_columns(_one_cell(column) for column in lists.select(cells))
        return table.filter(pl.any_horizontal(cells.is_not_null()))

    def _parse(self, source: Source) -> Iterator[pl.DataFrame]:
        for batch in source.read(self.selection(source)):
            yield self._values(pl.DataFrame(batch))

    def _values(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows' keys and fields. A field of several columns has ":" between them."""
        fields = {}
        for number, name in enumerate(self.fields):
            joined = pl.concat_str(values(pl.col(f"^field {number} .*$")), separator=":")
            is_typed = pl.col(f"field {number} 0").str.ends_with(TYPED)
            fields[METADATA_PREFIX + name] = (
                pl.when(is_typed).then(joined + TYPED).otherwise(joined)
            )
        return cells.select(
            keys(pl.col("^key .*$")).name.keep(),
            version=values(pl.col("version")).cast(pl.Float64, strict=False).fill_null(0),
            is_malformed=pl.col("fault").is_not_null(),
            **fields,
        )


def _one_cell(cells: pl.Series) -> pl.Series:
    """Returns each key's one value; or, if any key has several, its list of labels throughout."""
    counts = cells.list.len()
    if not (counts > 1).any():
        return cells.list.first()
    joined = cells.list.join(_BETWEEN_CELLS).set(counts == 0, None)
    return map_distinct(joined, _as_labels, pl.String)


def _as_labels(joined: str) -> str:
    cells = joined.split(_BETWEEN_CELLS)
    return json.dumps([str(label) for cell in cells for label in as_list(cell) or [cell]])
