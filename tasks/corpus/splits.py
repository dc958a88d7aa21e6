"""Gives each note its split, and the number of the patient that it counts as."""

from datetime import date

import polars as pl

from clintopics.tasks.fingerprints import digest

Shard = tuple[str, pl.DataFrame]  # a part, and its rows of `assign_splits` numbered as `note`

_TENTHS = ("train",) * 8 + ("valid", "test")


def hashed_split(owner: str) -> str:
    """Depends on nothing but the patient or text, so it holds as the corpus grows."""
    return _TENTHS[int(digest("split", owner), 16) % len(_TENTHS)]


def assign_splits(identities: pl.DataFrame, *, deduplicate: bool) -> pl.DataFrame:
    """`split`, `patient` and `order` for each row of ingest's identities.

    `order` ranks a patient's texts by date, and is null for a patient who has only one.
    """
    owners = identities["patient_id"].fill_null(identities["text_digest"])
    hashed = pl.Series([hashed_split(owner) for owner in owners], dtype=pl.String)
    notes = identities.with_columns(owner=owners, split=pl.col("given_split").fill_null(hashed))
    # The earliest copy of a text is modelled, in whatever order the export lists them.
    notes = notes.with_row_index().sort("date", "note_id", nulls_last=True)
    if deduplicate:
        duplicate = ~pl.col("text_digest").is_first_distinct()
    else:
        # Copies are modelled, but a hash never puts one text on both sides of a split.
        elsewhere = pl.col("split") != pl.col("split").first().over("text_digest")
        duplicate = elsewhere & pl.col("given_split").is_null()
    by_date = pl.struct(pl.col("date").fill_null(date.max), "index").rank("ordinal")
    several = pl.col("text_digest").n_unique().over("owner") > 1
    split = pl.when(duplicate).then(pl.lit("duplicate")).otherwise("split")
    return (
        notes.with_columns(order=by_date, split=split)
        .sort("index")
        .select(
            "note_id",
            "text_digest",
            "split",
            patient=pl.col("index").first().over("owner"),
            order=pl.when(several).then(pl.col("order").min().over("owner", "text_digest")),
        )
    )
