"""Carries a language model's scores over from the parent run, since they are slow to compute.

That is done after a warm start, for the notes that are not held out and that the model reads
exactly as the parent's did: with the same metadata and the same words.
"""

import polars as pl

from clintopics.tasks.context import RunContext
from clintopics.tasks.workspace.run_folder import RunFolder


class EarlierScores:
    """The parent run's rows of `note_scores` for one model, if they may be carried over."""

    def __init__(self, context: RunContext, name: str) -> None:
        self._run = context.run
        self._scores: pl.DataFrame | None = None
        parent = context.parent
        if parent and context.run.draft_manifest().models[name].start == "warm":
            self._scores = pl.concat(_keyed_scores(parent, name, part) for part in parent.parts())

    def of_part(self, part: str, corpus_rows: pl.DataFrame) -> pl.DataFrame | None:
        """Returns the rows of `note_scores` that one shard's notes can keep."""
        if self._scores is None:
            return None
        is_kept = corpus_rows["split"].is_in(["train", "duplicate"])
        keys = _keys(self._run, part, corpus_rows).filter(is_kept)
        return self._scores.join(keys, on=keys.columns, how="semi")


def _keyed_scores(parent: RunFolder, name: str, part: str) -> pl.DataFrame:
    scores = parent.read("note_scores", f"{name}-{part}")
    scored_in = pl.coalesce(pl.selectors.matches("^scored_in$"), "run_id")  # older runs lack it
    keys = _keys(parent, part, parent.read("corpus", part, ["words"]))
    return scores.with_columns(scored_in=scored_in).hstack(keys.drop("note_id"))


def _keys(run: RunFolder, part: str, corpus_rows: pl.DataFrame) -> pl.DataFrame:
    """Returns what a score depends on. The stamp covers the note's metadata."""
    words = corpus_rows.select(words_hash=pl.col("words").list.join(" ").hash())
    return run.note_index(part).select("note_id", "stamp").collect().hstack(words)
