"""Puts each note in a split: train, valid, test, or duplicate if it is not modelled.

A note's split is the first of these that exists:

1. what `input.split` says;
2. the split that its patient had on an earlier night;
3. the split that one of the patient's texts or notes had;
4. a hash of the patient, which gives 80% train, 10% valid and 10% test.

A note without a patient id counts as a patient of its own, known by its text. The split
assignments remember the split of every patient, note and text, by digest, from night to night.
"""

from collections.abc import Iterator
from datetime import date

import polars as pl

from clintopics.tasks.workspace.digests import digest
from clintopics.tasks.workspace.run_folder import PATIENT

NO_ASSIGNMENTS = pl.DataFrame(schema={"key": pl.String, "side": pl.String})

_TENTHS = ("train",) * 8 + ("valid", "test")
_KEYED_COLUMNS = {"patient": "patient_id", "note": "note_id", "text": "text_digest"}


def hashed_split(patient: str) -> str:
    """Returns a split that depends on nothing but the patient, and so holds as the corpus grows."""
    return _TENTHS[int(digest("split", patient), 16) % len(_TENTHS)]


def assign_splits(
    index: pl.DataFrame, *, deduplicate: bool, earlier: pl.DataFrame = NO_ASSIGNMENTS
) -> pl.DataFrame:
    """Returns `note_id, text_digest, split, side` and the keys for each row of the note index.

    `side` is the assigned split, under the name that stored runs give it: the split that a note has
    or, if it is a duplicate, would have had. `earlier` are the split assignments of the last run.
    """
    notes = index.with_row_index("row").with_columns(*_keys(index), patient=PATIENT)
    for kind in _KEYED_COLUMNS:
        had = earlier.rename({"key": f"{kind}_key", "side": f"{kind}_had"})
        notes = notes.join(had, on=f"{kind}_key", how="left", maintain_order="left")
    is_known = pl.col("patient_had").is_not_null() | pl.col("text_had").is_not_null()
    to_hash = notes.select(pl.when(~is_known).then("patient")).to_series().to_list()
    hashed = [None if patient is None else hashed_split(patient) for patient in to_hash]
    notes = notes.with_columns(hashed=pl.Series(hashed, dtype=pl.String))

    # The earliest copy of a text is modelled, in whatever order the export lists them.
    notes = notes.sort("date", "note_id", nulls_last=True)
    side = pl.coalesce(
        "given_split",
        "patient_had",
        pl.col("text_had").drop_nulls().first().over("patient"),
        pl.col("note_had").drop_nulls().first().over("patient"),
        "hashed",
    )
    notes = notes.with_columns(side=side)

    # A text never crosses to another side, where a model that has learnt it might be scored on it.
    not_given = pl.col("given_split").is_null()
    crossed = (pl.col("side") != pl.col("text_had")) & not_given
    notes = notes.with_columns(crossed=crossed.fill_null(value=False))
    notes = notes.sort("crossed", maintain_order=True)

    if deduplicate:
        duplicate = ~pl.col("text_digest").is_first_distinct()
    else:
        # Copies are modelled, but a hash never puts one text on two sides.
        duplicate = (pl.col("side") != pl.col("side").first().over("text_digest")) & not_given
    split = pl.when(duplicate | pl.col("crossed")).then(pl.lit("duplicate")).otherwise("side")
    notes = notes.with_columns(split=split)
    return notes.sort("row").select("note_id", "text_digest", "split", "side", "^.*_key$")


def update_assignments(
    index: pl.DataFrame, splits: pl.DataFrame, earlier: pl.DataFrame
) -> pl.DataFrame:
    """Returns the earlier split assignments with tonight's added. `splits` is `assign_splits`'s.

    What `input.split` says wins over an earlier assignment, and that wins over a new one.
    """
    given = index["given_split"].is_not_null()
    tonight = pl.concat(
        splits.select("side", "split", key=f"{kind}_key", given=given) for kind in _KEYED_COLUMNS
    )
    tonight = tonight.sort(pl.col("split") == "duplicate", maintain_order=True)
    by_precedence = [tonight.filter("given"), earlier, tonight]
    assignments = pl.concat(frame.select("key", "side") for frame in by_precedence)
    return assignments.drop_nulls().unique("key", keep="first", maintain_order=True)


def number_patients(index: pl.DataFrame) -> pl.DataFrame:
    """Returns `patient` and `order` for each row of the note index.

    `patient` is a number that is equal for one patient's notes. `order` rises with the date at
    which the patient first had the note's text, and is null for a patient who has only one text.
    """
    by_date = pl.struct(pl.col("date").fill_null(date.max), "row").rank("ordinal")
    notes = index.with_row_index("row").with_columns(patient=PATIENT, order=by_date)
    has_several_texts = pl.col("text_digest").n_unique().over("patient") > 1
    first_use_of_text = pl.col("order").min().over("patient", "text_digest")
    return notes.select(
        patient=pl.col("row").first().over("patient"),
        order=pl.when(has_several_texts).then(first_use_of_text),
    )


def _keys(index: pl.DataFrame) -> Iterator[pl.Series]:
    """Yields the digests under which each note's patient, id and text are assigned."""
    for kind, column in _KEYED_COLUMNS.items():
        keys = [name and digest(kind, name) for name in index[column].to_list()]
        yield pl.Series(f"{kind}_key", keys, pl.String)
