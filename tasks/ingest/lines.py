"""Puts together the notes that an export cut into rows, each in its latest version."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from clintopics.tasks.ingest.cells import as_value, map_distinct
from clintopics.tasks.ingest.numbers import as_number

FURTHER_LINE = "further_line"  # in place of a fault: the record is part of another's note

_LINE = pl.col("line")
_FAULT = pl.col("fault")


def place_lines(records: pl.DataFrame) -> pl.DataFrame:
    """Rejects the rows that are no line of a note's latest version, and places the others.

    `whole` becomes the row of a record's first line, and `lines` the number of its note's lines.
    """
    # A retraction counts as a version, so that the one before it does not come back.
    parts = records.filter("is_part", _FAULT.is_null() | _FAULT.is_in(["retracted", "superseded"]))
    parts = parts.select("row", "fault", "content", id=pl.coalesce("document", "id")).with_columns(
        line=map_distinct(parts["line"], as_number, pl.Float64),
        version=_ranks(parts["version"].fill_null("")),
    )
    version = pl.col("version")
    parts = _reject(parts, pl.col("id").is_null(), "missing_id")
    parts = _reject(parts, version.is_null(), "unknown_version")
    parts = _reject(parts, version < version.max().over("id"), "older_version")

    lines = parts.filter(_FAULT.is_null())
    is_complete = (_LINE % 1 == 0).fill_null(False).all() & _LINE.min().is_between(0, 1)
    is_complete &= _LINE.max() - _LINE.min() + 1 == _LINE.n_unique()
    lines = _reject(lines, ~is_complete.over("id"), "note_lacks_a_line")
    has_one_text = pl.struct("line", "content").n_unique() == _LINE.n_unique()
    lines = _reject(lines, ~has_one_text.over("id"), "id_has_another_text")
    # A join made before the export repeats every line, with other metadata.
    lines = _reject(lines, ~pl.struct("id", "line").is_first_distinct(), "repeated_note")
    lines = lines.with_columns(
        whole=pl.col("row").sort_by("line", "row").first().over("id"),
        lines=_LINE.n_unique().over("id").cast(pl.Int32),
    )
    lines = _reject(lines, pl.col("row") != pl.col("whole"), FURTHER_LINE)

    records = records.with_columns(line=pl.lit(1.0)).update(parts.select("row", "fault"), on="row")
    return records.update(lines.select("row", "fault", "line", "whole", "lines"), on="row")


def join_lines(
    batches: Iterable[pl.DataFrame], records: pl.DataFrame, joiner: str
) -> Iterator[pl.DataFrame]:
    """Yields the batches with whole texts on their first lines. Only incomplete notes are held."""
    waiting: list[pl.DataFrame] = []
    for batch in batches:
        places = records.select("fault", "line", "whole", "lines")[batch["row"]]
        rows = pl.concat([*waiting, batch.hstack(places)])
        is_line = _FAULT.is_null() | _FAULT.eq_missing(FURTHER_LINE)
        lines = rows.filter(is_line)
        is_complete = pl.len().over("whole") == pl.col("lines")
        waiting = [lines.filter(~is_complete)]
        notes = (
            lines.filter(is_complete)
            .group_by("whole", maintain_order=True)
            .agg(
                pl.col("text").sort_by("line").str.join(joiner),
                pl.exclude("text", "whole").sort_by("line").first(),
            )
        )
        others = rows.filter(~is_line)  # a repeated note may still bring labels
        if len(notes) or len(others):
            yield pl.concat([notes.select(batch.columns), others.select(batch.columns)])


def _reject(records: pl.DataFrame, condition: pl.Expr, reason: str) -> pl.DataFrame:
    return records.with_columns(_FAULT.fill_null(pl.when(condition).then(pl.lit(reason))))


def _ranks(versions: pl.Series) -> pl.Series:
    """Numbers the versions in order. One that cannot be read gets null."""
    keys = {cell: key for cell in versions.unique() if (key := _sort_key(cell))}
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
    return map_distinct(
        versions, lambda cell: ranks[keys[cell]] if cell in keys else None, pl.Int64
    )


def _sort_key(cell: str) -> tuple[float, str] | None:
    """A version is a number, or a time that sorts as text. A blank one is the oldest."""
    text = as_value(cell)
    if text is None:
        return float("-inf"), ""
    number = as_number(cell)
    if number is not None:
        return number, ""
    return (0, text) if re.match(r"\d{4}-\d\d-\d\d", text) else None
