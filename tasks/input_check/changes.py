"""Sorts tonight's notes into the old and the new, and decides when a count is alarming.

One bad night would hide among years of good notes. So the old notes are compared with what they
were, and the new ones are judged apart, against what is usual in the current run.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl
from scipy.special import bdtrc

from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.workspace.run_folder import RunFolder

FEWEST_NOTES = 5  # that any objection must concern
MOST_CHANGED = 0.1  # the share of the old notes in which one thing may change in a night
MARGIN = 0.25  # see `Share.exceeds`

_LARGEST_P_VALUE = 1e-4


class Objection(NamedTuple):
    """A reason to hold the run back."""

    text: str
    # Set if it is about the new notes, and so may recur each night once a user has accepted it.
    trait: str | None = None  # the same words each night, such as "have no date"
    share: float = 0.0  # of the new notes that have it


class Share(NamedTuple):
    """How many of some notes or records have a trait."""

    count_with: int
    total: int

    @classmethod
    def of(cls, has_trait: pl.Series) -> "Share":
        """Counts the true values of a column. A null is false."""
        return cls(int(has_trait.sum()), len(has_trait))

    @property
    def fraction(self) -> float:
        """The share, from 0 to 1."""
        return self.count_with / max(self.total, 1)

    def exceeds(self, usual: "Share", *, margin: float = MARGIN) -> bool:
        """Returns whether this share is both clearly above the usual one and beyond chance.

        The `margin` is how far it must have gone of the way from the usual share to 1. By default,
        a usual 20% may become 40%. Chance is ruled out by a binomial test.
        """
        expected = (usual.count_with + 1) / (usual.total + 2)  # never quite 0 or 1
        if self.count_with < FEWEST_NOTES or self.fraction <= expected + margin * (1 - expected):
            return False
        return bool(bdtrc(self.count_with - 1, self.total, expected) < _LARGEST_P_VALUE)

    def describe(self, things: str) -> str:
        """Returns words such as "12 of 40 new notes (30%)"."""
        return f"{self.count_with:,} of {self.total:,} {things} ({self.fraction:.0%})"


class Changes:
    """The notes of tonight's run beside those of the current run.

    Each frame has the columns of the note index, and the metadata.

    Attributes:
        run: Tonight's run.
        baseline: The current run.
        now: All of tonight's notes.
        before: All of the current run's notes.
        old: Tonight's notes that the current run has too.
        old_before: The same notes, row for row, as the current run has them.
        new: Tonight's other notes.
    """

    def __init__(self, run: RunFolder, baseline: RunFolder) -> None:
        self.run = run
        self.baseline = baseline
        self.now = _read_notes(run)
        self.before = _read_notes(baseline)
        pairs = _pair_notes(self.now, self.before)
        self.old = self.now[pairs["row"]]
        self.old_before = self.before[pairs["row_before"]]
        self.new = self.now.filter(~pl.int_range(pl.len()).is_in(pairs["row"].implode()))


def unusual(
    has_trait: pl.Series,
    usually: pl.Series,
    trait: str,
    *,
    notes: str = "new notes",
    margin: float = MARGIN,
) -> Iterator[Objection]:
    """Yields an objection if far more of the `notes` have a trait than is usual.

    `has_trait` has a value for each of those notes, and `usually` for each of the current run's.
    `trait` completes the sentence, as in "have no date".
    """
    found = Share.of(has_trait)
    usual = Share.of(usually)
    if found.exceeds(usual, margin=margin):
        text = f"{found.describe(notes)} {trait}, against {usual.fraction:.0%} as a rule."
        without_numbers = re.sub(r"\b\d[\d,]* ", "", trait)
        yield Objection(text, without_numbers, found.fraction)


def widely_changed(
    has_changed: pl.Series, change: str, *, most: float = MOST_CHANGED
) -> Iterator[Objection]:
    """Yields an objection if more than that share of the old notes have changed in some way."""
    found = Share.of(has_changed)
    if found.count_with >= FEWEST_NOTES and found.fraction > most:
        yield Objection(f"{found.describe('old notes')} {change}.")


def _read_notes(run: RunFolder) -> pl.DataFrame:
    metadata = run.scan("notes").select(pl.selectors.starts_with(METADATA_PREFIX)).collect()
    return run.note_index().collect().hstack(metadata.get_columns())


def _pair_notes(now: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
    """Returns `row` and `row_before` of each note that both runs have.

    A note is known by its id or, if that id has gone, by its text.
    """
    now = now.select("note_id", "text_digest").with_row_index("row")
    before = before.select("note_id", "text_digest").with_row_index("row_before")
    by_id = now.join(before, on="note_id")

    # The copies of a text are paired in order.
    copy = pl.int_range(pl.len()).over("text_digest")
    arrived = now.join(before, on="note_id", how="anti").with_columns(copy=copy)
    gone = before.join(now, on="note_id", how="anti").with_columns(copy=copy)
    by_text = arrived.join(gone, on=["text_digest", "copy"])
    return pl.concat(pairs.select("row", "row_before") for pairs in (by_id, by_text))
