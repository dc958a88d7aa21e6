"""Compares two runs' perplexities on the validation notes that they share.

A model with a smaller vocabulary has an easier task, since it need only predict <unk>. So each
model is charged for saying which word an <unk> stands for, wherever the other model knows it.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import xlogy

from clintopics.tasks.workspace.arrays import note_digests
from clintopics.tasks.workspace.run_folder import RunFolder


@dataclass(frozen=True)
class Perplexities:
    """Two runs' perplexities on the same notes and over the same vocabulary."""

    notes: int
    new: float
    parent: float


def compare_perplexities(run: RunFolder, parent: RunFolder, model: str) -> Perplexities | None:
    """Compares the runs' own scores. Returns None if no validation note has stayed as it was."""
    new_scores = _validation_scores(run, model)
    parent_scores = _validation_scores(parent, model)
    new_scores = new_scores.join(parent_scores, on="content", how="semi").sort("content")
    parent_scores = parent_scores.join(new_scores, on="content", how="semi").sort("content")
    if new_scores.is_empty():
        return None
    new_words = set(run.scan("vocabulary").collect()["word"])
    parent_words = set(parent.scan("vocabulary").collect()["word"])
    return Perplexities(
        notes=len(new_scores),
        new=_perplexity(new_scores, parent_scores, lacking=parent_words - new_words),
        parent=_perplexity(parent_scores, new_scores, lacking=new_words - parent_words),
    )


def _validation_scores(run: RunFolder, model: str) -> pl.DataFrame:
    """Returns `note_scores` of the distinct validation texts, with the words that were scored.

    Those are a note's last, since a topic model reads the first half to predict the second.
    """
    scores = run.scan("note_scores").filter(pl.col("reason").is_null(), model=model)
    return (
        run.scan("corpus")
        .filter(split="valid")
        .select("note_id", all_words="words")
        .join(scores, on="note_id")
        .join(note_digests(run).lazy(), on="note_id")
        .with_columns(scored_words=pl.col("all_words").list.tail(pl.col("words")))
        .sort("note_id")
        .unique("content", keep="first")
        .collect()
    )


def _perplexity(own: pl.DataFrame, other: pl.DataFrame, lacking: set[str]) -> float:
    """Returns a model's perplexity with the probability of its <unk> shared out.

    The words that neither model knows keep the share that they have in these notes. The rest goes
    in equal parts to the `lacking` words, which only the other model knows.
    """
    is_lacking = pl.element().is_in(list(lacking))
    lacking_uses = other["scored_words"].list.eval(is_lacking).list.sum().to_numpy()
    unknown_uses = own["oov_words"].to_numpy()
    known_to_other = int(np.minimum(lacking_uses, unknown_uses).sum())
    known_to_neither = unknown_uses.sum() - known_to_other
    share = known_to_other / max(unknown_uses.sum(), 1)
    charge = xlogy(known_to_other, share / max(len(lacking), 1))
    charge += xlogy(known_to_neither, 1 - share)
    return float(np.exp(-(own["log_likelihood"].sum() + charge) / own["words"].sum()))
