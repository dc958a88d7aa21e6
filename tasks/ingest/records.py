"""Reads the notes' tables, and gives their records the same columns, whatever the format.

source, record          where it is
fault                   why it is rejected, if its reader or its export says so
text_fault, cell_fault  why it would be, for its text or for its id or split
text, length, digest, content
id, patient, date, split, line, version, document, replaces, draft, is_part
meta_<field>            the cells of the fields, as text
key <side> <place>      the keys into the side tables
"""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

import polars as pl

from clintopics.schemas.settings import InputSettings
from clintopics.tasks.ingest.cache import InputCache
from clintopics.tasks.ingest.cells import TYPED, keys, single_spaced, values
from clintopics.tasks.ingest.layout import Layout, NoteTable
from clintopics.tasks.ingest.sources.base import Source, combined
from clintopics.tasks.ingest.texts import as_sections, measured, plain_texts

_SPLITS = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
}


def read_records(
    layout: Layout, settings: InputSettings, cache: InputCache
) -> Iterator[pl.DataFrame]:
    """Yields the records in batches. Small files of one kind share a batch."""
    pieces = ((table, piece) for table in layout.tables for piece in table.source.pieces())

    def kind(entry: tuple[NoteTable, Source]) -> object:
        table, piece = entry
        return piece if cache.takes(piece) else (table.export.name, table.roles, table.texts)

    for _, group in groupby(pieces, kind):
        entries = list(group)
        table, first = entries[0]
        recipe = (table.selection, layout.has_cut_notes)
        yield from cache.read(first, recipe, partial(_read, entries, layout, settings))


def _read(
    entries: list[tuple[NoteTable, Source]], layout: Layout, settings: InputSettings
) -> Iterator[pl.DataFrame]:
    table = entries[0][0]
    batches = (batch for own, piece in entries for batch in piece.read(own.selection))
    for batch in combined(batches):
        records = _with_roles(pl.DataFrame(batch), table, settings)
        # The text of a record that is marked as withdrawn is not even cached.
        columns = records.select(pl.when(pl.col("fault").is_null()).then("^text .*$").name.keep())
        if len(table.texts) > 1:
            texts = as_sections(dict(zip(table.texts, columns.get_columns(), strict=True)))
        elif layout.has_cut_notes:  # markup can be read only when the lines have been joined
            texts = columns.select(text=pl.first(), text_fault=pl.lit(None, pl.String))
        else:
            texts = plain_texts(columns.to_series())
        yield records.drop("^(text|flag) .*$").hstack(measured(texts))


def _with_roles(cells: pl.DataFrame, table: NoteTable, settings: InputSettings) -> pl.DataFrame:
    faults = [pl.col("fault")]
    for number, rule in enumerate(table.export.withdrawn):
        if not (rule.reason == "superseded" and settings.keep_superseded):
            is_withdrawn = _word(f"flag {number}").is_in(rule.values)
            faults.insert(0, pl.when(is_withdrawn).then(pl.lit(rule.reason)))

    note_id = values(pl.col("id"))
    split = _word("split").replace_strict(_SPLITS, default=None)
    roles = table.roles
    cell_fault = pl.coalesce(
        pl.when(note_id.is_null() & bool(roles["id"])).then(pl.lit("missing_id")),
        pl.when(split.is_null() & bool(roles["split"])).then(pl.lit("unknown_split")),
    )
    date: pl.Expr = pl.when(values(pl.col("date")).is_not_null()).then("date")
    if table.day_zero:
        days = single_spaced(date).cast(pl.Float64, strict=False).cast(pl.Int32, strict=False)
        counted = pl.lit(table.day_zero) + pl.duration(days=pl.when(days.abs() < 1e6).then(days))
        date = pl.coalesce(counted.cast(pl.String) + TYPED, date)
    # A FHIR resource has a `document` only if it has a version.
    is_versioned = pl.col("document").is_not_null() | ("document" not in table.export.extras)
    return cells.with_columns(
        keys(pl.col("^key .*$")).name.keep(),
        fault=pl.coalesce(faults),
        cell_fault=cell_fault,
        id=note_id,
        patient=keys(pl.col("patient")),
        date=date,
        split=split,
        line=pl.col("line") if roles["line"] else pl.lit("1"),
        is_part=pl.lit(bool(roles["line"] or roles["version"])) & is_versioned,
    )


def _word(column: str) -> pl.Expr:
    return single_spaced(pl.col(column)).str.to_lowercase()
