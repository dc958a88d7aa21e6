"""Gives each note its split, and the number of the patient that it counts as."""

from datetime import date

import polars as pl

from clintopics.tasks.workspace.digests import digest

Shard = tuple[str, pl.DataFrame]  # a part, and its rows of `assign_splits` numbered as `note`

NO_LEDGER = pl.DataFrame(schema={"key": pl.String, "side": pl.String})

_TENTHS = ("train",) * 8 + ("valid", "test")


def hashed_split(owner: str) -> str:
    """Depends on nothing but the patient or text, so it holds as the corpus grows."""
    return _TENTHS[int(digest("split", owner), 16) % len(_TENTHS)]


def assign_splits(
    identities: pl.DataFrame, *, deduplicate: bool, earlier: pl.DataFrame = NO_LEDGER
) -> pl.DataFrame:
    """`split`, `patient` and `order` for each row of ingest's identities.

    `order` ranks a patient's texts by date, and is null for a patient who has only one. `side` is
    the split that a note has or, as a duplicate, would have. `earlier` is a ledger of sides.
    """
    owners = identities["patient_id"].fill_null(identities["text_digest"])
    hashed = pl.Series([hashed_split(owner) for owner in owners], dtype=pl.String)
    notes = identities.with_columns(
        owner=owners,
        hashed=hashed,
        **{
            f"{kind}_had": keys.replace_strict(
                earlier["key"], earlier["side"], default=None, return_dtype=pl.String
            ).cast(pl.String)
            for kind, keys in _keys(identities).items()
        },
    )
    # The earliest copy of a text is modelled, in whatever order the export lists them.
    notes = notes.with_row_index().sort("date", "note_id", nulls_last=True)
    text, note = pl.col("text_had"), pl.col("note_had")
    inherited = pl.coalesce(had.drop_nulls().first().over("owner") for had in (text, note))
    notes = notes.with_columns(split=pl.coalesce("given_split", "patient_had", inherited, "hashed"))
    # A text never crosses to another side, where a model that has learnt it might be scored on it.
    crossed = ((pl.col("split") != text) & pl.col("given_split").is_null()).fill_null(value=False)
    notes = notes.with_columns(side="split", crossed=crossed).sort("crossed", maintain_order=True)
    if deduplicate:
        duplicate = ~pl.col("text_digest").is_first_distinct()
    else:
        # Copies are modelled, but a hash never puts one text on both sides of a split.
        elsewhere = pl.col("split") != pl.col("split").first().over("text_digest")
        duplicate = elsewhere & pl.col("given_split").is_null()
    by_date = pl.struct(pl.col("date").fill_null(date.max), "index").rank("ordinal")
    several = pl.col("text_digest").n_unique().over("owner") > 1
    split = pl.when(duplicate | pl.col("crossed")).then(pl.lit("duplicate")).otherwise("split")
    return (
        notes.with_columns(order=by_date, split=split)
        .sort("index")
        .select(
            "note_id",
            "text_digest",
            "split",
            "side",
            patient=pl.col("index").first().over("owner"),
            order=pl.when(several).then(pl.col("order").min().over("owner", "text_digest")),
        )
    )


def ledger_of(identities: pl.DataFrame, notes: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """The side of each patient, note and text, by a digest, whether it is still there or not.

    `notes` are the result of `assign_splits`.
    """
    given = identities["given_split"].is_not_null()
    tonight = pl.concat(
        notes.select("side", "split", key=keys, given=given) for keys in _keys(identities).values()
    ).sort(pl.col("split") == "duplicate", maintain_order=True)
    in_order = [tonight.filter("given"), earlier, tonight]
    merged = pl.concat(frame.select("key", "side") for frame in in_order).drop_nulls()
    return merged.unique("key", keep="first", maintain_order=True)


def _keys(identities: pl.DataFrame) -> dict[str, pl.Series]:
    columns = {"patient": "patient_id", "note": "note_id", "text": "text_digest"}
    return {
        kind: pl.Series(
            [name and digest(kind, name) for name in identities[column]], dtype=pl.String
        )
        for kind, column in columns.items()
    }
