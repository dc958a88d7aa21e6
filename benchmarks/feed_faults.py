"""The ways in which an export breaks, for broken_feeds.py and the tests to plant.

Each takes the old and the new notes, and returns the broken export. The frames have `note_id`,
`date`, `text`, a number `age`, and further columns of labels.
"""

from collections.abc import Callable

import polars as pl

Fault = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]

_TEXT = pl.col("text")
_DATE = pl.col("date")
_ROW = pl.int_range(pl.len())
_METADATA = pl.exclude("note_id", "patient_id", "date", "text")
_BLANK_METADATA = pl.when(_ROW < 0).then(_METADATA)


def _in_new(*changes: pl.Expr, **columns: pl.Expr) -> Fault:
    """Returns a fault that changes the new notes alone."""
    return lambda old, new: pl.concat([old, new.with_columns(*changes, **columns)])


def _in_all(*changes: pl.Expr, **columns: pl.Expr) -> Fault:
    """Returns a fault that changes every note."""
    return lambda old, new: pl.concat([old, new]).with_columns(*changes, **columns)


def _resent(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Sends old notes again, under the ids of the new ones."""
    return pl.concat([old, old.tail(len(new)).with_columns(new["note_id"])])


def _few_swapped(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Reverses the texts of as many old notes as there are new ones."""
    swapped = old.tail(len(new)).with_columns(_TEXT.reverse())
    return pl.concat([old.head(-len(new)), swapped, new])


# By name: the fault, and words that its objection must have.
FAULTS: dict[str, tuple[Fault, str]] = {
    "new texts are empty": (_in_new(text=pl.lit("")), "empty_text"),
    "new notes lack their id": (_in_new(note_id=pl.lit(None, pl.String)), "missing_id"),
    "new texts are one stub": (_in_new(text=pl.lit("See the attached document.")), "same wording"),
    "new texts are a numbered stub": (
        _in_new(text=pl.format("Document {} is awaiting transcription and signature.", _ROW)),
        "same wording",
    ),
    "old notes are sent again as new": (_resent, "repeat another"),
    "new texts are cut to 30": (_in_new(text=_TEXT.str.head(30)), "characters"),
    "new texts are cut to 255": (_in_new(text=_TEXT.str.head(255)), "cut off"),
    "all texts are cut to 255": (_in_all(text=_TEXT.str.head(255)), "another text"),
    "new texts are run together": (_in_new(text=pl.concat_str([_TEXT] * 40)), "more than"),
    "new texts are garbled": (_in_new(text=_TEXT.str.replace(" ", "Â\xa0")), "garbled"),
    "new texts are HTML in HTML": (_in_new(text=pl.format("<p>{}&lt;br&gt;</p>", _TEXT)), "HTML"),
    "all texts swap ids": (_in_all(text=_TEXT.reverse()), "another note had"),
    "a few old texts swap ids": (_few_swapped, "another note had"),
    "all ids change": (_in_all(note_id="X" + pl.col("note_id")), "another id"),
    "new metadata is blank": (_in_new(_BLANK_METADATA), "have no 'age'"),
    "all metadata is blank": (_in_all(_BLANK_METADATA), "'age'"),
    "new ages are in days": (_in_new(age=pl.col("age") * 365), "'age' far from"),
    "all ages are in months": (_in_all(age=pl.col("age") * 12), "another 'age'"),
    "new dates are blank": (_in_new(date=pl.lit(None, pl.Date)), "have no date"),
    "new dates are a century late": (_in_new(_DATE.dt.offset_by("100y")), "future"),
    "new dates are a century early": (_in_new(_DATE.dt.offset_by("-100y")), "years before"),
    "new dates are 1970-01-01": (_in_new(date=pl.date(1970, 1, 1)), "years before"),
    "all dates move by a century": (_in_all(_DATE.dt.offset_by("100y")), "another date"),
    "the date column is gone": (lambda old, new: pl.concat([old, new]).drop("date"), "input.date"),
    "the oldest quarter is gone": (
        lambda old, new: pl.concat([old.tail(len(old) * 3 // 4), new]),
        "gate.lost_notes",
    ),
}
