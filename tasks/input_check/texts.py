"""Checks the texts: whether old ones have changed, and whether new ones look like notes."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from clintopics.tasks import versions
from clintopics.tasks.input_check.changes import (
    FEWEST_NOTES,
    MARGIN,
    Changes,
    Objection,
    Share,
    unusual,
    widely_changed,
)
from clintopics.tasks.workspace.run_folder import RunFolder

_MOST_TEXTS = 5000  # in a sample
_LENGTH_SLACK = 2  # texts that were cut at one length may since have lost a space at either end
_MARGIN_AT_THE_LONGEST = 0.05

_WRONG_CHARACTERS = r"\x{FFFD}|\x00|[ÃÂ][\x80-\xBF]|â€|\?{4}"  # as a wrong encoding leaves them
_MARKUP = r"(?i)</(?:p|div|span|td|li|body|html)>|<br ?/?>|\{\\rtf"


def check_texts(changes: Changes) -> Iterator[Objection]:
    """Yields the objections to the old notes' texts, and to the new and the changed ones."""
    has_changed = changes.old["text_digest"] != changes.old_before["text_digest"]
    changed = changes.old.filter(has_changed)
    yield from _check_swapped(changes, changed)

    groups = {"new notes": changes.new}
    # A corrected reader may give any old note another text.
    if changes.baseline.manifest().reading_version == versions.READING:
        yield from widely_changed(has_changed, "have another text")
        groups["changed notes"] = changed
    groups = {name: notes for name, notes in groups.items() if len(notes) >= FEWEST_NOTES}
    if not groups:
        return
    usual = _measure_sample(changes.baseline, changes.before, changes.before)
    for name, notes in groups.items():
        texts = _measure_sample(changes.run, notes, changes.now)
        yield from _check_repeats(name, texts, usual)
        yield from _check_lengths(name, texts, usual)
        yield from _check_cut(name, texts, usual)
        yield from unusual(texts["garbled"], usual["garbled"], "have garbled letters", notes=name)
        yield from unusual(texts["markup"], usual["markup"], "hold HTML or RTF", notes=name)


def _check_swapped(changes: Changes, changed: pl.DataFrame) -> Iterator[Objection]:
    """Objects if texts have moved from one note to another, however few they are of all."""

    def unique_texts(notes: pl.DataFrame) -> pl.Series:
        return notes["text_digest"].filter(notes["text_digest"].is_unique()).implode()

    texts = changed["text_digest"]
    moved = texts.is_in(unique_texts(changes.before)) & texts.is_in(unique_texts(changes.now))
    if moved.sum() >= FEWEST_NOTES:
        yield Objection(f"{moved.sum():,} old notes now have the text that another note had.")


def _measure_sample(run: RunFolder, notes: pl.DataFrame, all_notes: pl.DataFrame) -> pl.DataFrame:
    """Returns `text_digest, length, wording, repeated, garbled, markup` for some of the notes.

    `wording` is equal for texts that differ only in their numbers, signs and case. A text is
    `repeated` if another of `all_notes` has it, or another in the sample has its wording.
    """
    sample = notes.sort(pl.col("note_id").hash(), "note_id").head(_MOST_TEXTS)
    text = pl.col("text")
    measured = (
        run.scan("notes")
        .filter(pl.col("note_id").is_in(sample["note_id"].implode()))
        .select(
            "note_id",
            length=text.str.len_chars(),
            wording=text.str.to_lowercase().str.replace_all(r"[^\p{L}]+", "").hash(),
            garbled=text.str.contains(_WRONG_CHARACTERS),
            markup=text.str.contains(_MARKUP),
        )
        .collect()
    )
    shared_texts = all_notes["text_digest"].filter(all_notes["text_digest"].is_duplicated())
    is_shared = pl.col("text_digest").is_in(shared_texts.implode())
    return measured.join(sample.select("note_id", "text_digest"), on="note_id").with_columns(
        repeated=is_shared | pl.col("wording").is_duplicated()
    )


def _check_repeats(name: str, texts: pl.DataFrame, usual: pl.DataFrame) -> Iterator[Objection]:
    """Objects to one stub in place of many notes, or else to notes that were sent again."""

    def has_commonest_wording(sample: pl.DataFrame) -> pl.Series:
        return sample["wording"] == sample["wording"].mode().min()

    stubs = has_commonest_wording(texts)
    objections = [
        *unusual(stubs, has_commonest_wording(usual), "have one and the same wording", notes=name),
        *unusual(texts["repeated"], usual["repeated"], "repeat another note", notes=name),
    ]
    yield from objections[:1]


def _check_lengths(name: str, texts: pl.DataFrame, usual: pl.DataFrame) -> Iterator[Objection]:
    """Objects if many texts are far shorter or far longer than nearly all of the usual ones."""
    low, median, high = np.quantile(usual["length"].to_numpy(), [0.05, 0.5, 0.95])
    shortest = round(min(low, median / 2))
    longest = round(max(high, median * 3))
    now = texts["length"]
    before = usual["length"]
    too_short = f"have fewer than {shortest:,} characters"
    yield from unusual(now < shortest, before < shortest, too_short, notes=name)
    too_long = f"have more than {longest:,} characters"
    yield from unusual(now > longest, before > longest, too_long, notes=name, margin=0.5)


def _check_cut(name: str, texts: pl.DataFrame, usual: pl.DataFrame) -> Iterator[Objection]:
    """Objects if many different texts have the same length, as when a column is too narrow."""
    now = texts.unique("wording", maintain_order=True)["length"]
    before = usual.unique("wording", maintain_order=True)["length"]

    def is_near(lengths: pl.Series, length: int) -> pl.Series:
        return lengths.is_between(length - _LENGTH_SLACK, length)

    # A few suffice if no text is longer. If only one source cuts its texts, more are needed.
    longest = int(now.to_numpy().max())
    commonest = int(np.bincount(now.to_numpy()).argmax())
    for length, margin in ((longest, _MARGIN_AT_THE_LONGEST), (commonest, MARGIN)):
        found = Share.of(is_near(now, length))
        if found.exceeds(Share.of(is_near(before, length)), margin=margin):
            text = f"{found.describe(name)} end at {length:,} characters, as if they were cut off."
            yield Objection(text, f"end at {length} characters", found.fraction)
            return
