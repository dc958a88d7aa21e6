"""Decides which records are notes, and gives each an id that no other has."""

import polars as pl

from clintopics.tasks.ingest.lines import FURTHER_LINE
from clintopics.tasks.workspace.digests import digest

_ID = pl.col("id")
_FAULT = pl.col("fault")


def reject_replaced(records: pl.DataFrame) -> pl.DataFrame:
    """Rejects the documents that another one replaces, unless that is withdrawn or unreadable."""
    in_force = _FAULT.is_null() | _FAULT.is_in(["superseded", "older_version"])
    document = pl.coalesce("document", "id")
    replacing = records.lazy().filter(in_force, pl.col("replaces") != document)
    replaced = replacing.select(pl.col("replaces").str.split("\n").explode()).collect().to_series()
    if replaced.is_empty():
        return records
    superseded = pl.when(document.is_in(replaced.implode())).then(pl.lit("superseded"))
    return records.with_columns(_FAULT.fill_null(superseded))


def settle(records: pl.DataFrame) -> pl.DataFrame:
    """Returns the records with their final `fault`, which is null for a note, and their `id`."""
    records = records.with_columns(fault=pl.coalesce("fault", "text_fault", "cell_fault"))
    records = _reject_repeats(_make_missing_ids(records.drop("text_fault", "cell_fault")))
    of_whole = _FAULT.gather("whole")  # the further lines of a rejected note are rejected with it
    is_further = _FAULT == FURTHER_LINE
    return records.with_columns(pl.when(is_further).then(of_whole).alias("fault").fill_null(_FAULT))


def _make_missing_ids(records: pl.DataFrame) -> pl.DataFrame:
    """Makes an id of the text and the patient. Copies are numbered, as in 3fa9c1...-2."""
    notes = records.lazy().filter(_FAULT.is_null(), _ID.is_null())
    parts = notes.select("row", pl.col("digest").bin.encode("hex"), pl.col("patient").fill_null(""))
    lacking = parts.collect()
    if lacking.is_empty():
        return records
    ids = pl.Series(digest(text, patient) for _, text, patient in lacking.iter_rows())
    copy = _ID.cum_count().over("id")
    numbered = ids.to_frame("id").select(
        pl.when(copy > 1).then(pl.format("{}-{}", _ID, copy)).otherwise(_ID)
    )
    return records.with_columns(records["id"].scatter(lacking["row"], numbered.to_series()))


def _reject_repeats(records: pl.DataFrame) -> pl.DataFrame:
    notes = records.lazy().filter(_FAULT.is_null()).select("row", "id", "digest")
    repeats = notes.filter(_ID.is_duplicated()).collect()
    if repeats.is_empty():
        return records
    has_first_text = pl.col("digest") == pl.col("digest").first().over("id")
    reason = pl.when(has_first_text).then(pl.lit("repeated_note"))
    repeats = repeats.with_columns(fault=reason.otherwise(pl.lit("id_has_another_text")))
    later = repeats.filter(~_ID.is_first_distinct())
    return records.with_columns(records["fault"].scatter(later["row"], later["fault"]))
