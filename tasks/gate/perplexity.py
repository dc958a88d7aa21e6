"""Compares two runs' perplexities on the validation notes that they share, over one vocabulary."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import xlogy

from clintopics.tasks.workspace.arrays import digests
from clintopics.tasks.workspace.run_folder import RunFolder


@dataclass(frozen=True)
class Comparison:
    notes: int
    new: float
    current: float


def compare_perplexities(run: RunFolder, current: RunFolder, model: str) -> Comparison | None:
    """From both runs' own scores. None if no scored validation note has stayed as it was."""
    ours, theirs = (_scored(one, model) for one in (run, current))
    ours = ours.join(theirs, on="content", how="semi").sort("content")
    theirs = theirs.join(ours, on="content", how="semi").sort("content")
    if ours.is_empty():
        return None
    new, old = (set(one.scan("vocabulary").collect()["word"]) for one in (run, current))
    perplexities = _perplexity(ours, theirs, old - new), _perplexity(theirs, ours, new - old)
    return Comparison(len(ours), *perplexities)


def _scored(run: RunFolder, model: str) -> pl.DataFrame:
    """`tail` holds the words that were scored, which are a note's last."""
    scores = run.scan("note_scores").filter(pl.col("reason").is_null(), model=model)
    return (
        run.scan("corpus")
        .filter(split="valid")
        .select("note_id", tail="words")
        .join(scores, on="note_id")
        .join(digests(run).lazy(), on="note_id")
        .with_columns(pl.col("tail").list.tail(pl.col("words")))
        .sort("note_id")
        .unique("content", keep="first")
        .collect()
    )


def _perplexity(own: pl.DataFrame, other: pl.DataFrame, lacking: set[str]) -> float:
    """The model's <unk> is shared out: the words that only the other knows get equal parts, and
    the words that neither knows keep the share that they have in these notes."""
    seen = other["tail"].list.eval(pl.element().is_in(list(lacking))).list.sum().to_numpy()
    unknown = own["oov_words"].to_numpy()
    spread = int(np.minimum(seen, unknown).sum())
    share, rest = spread / max(unknown.sum(), 1), unknown.sum() - spread
    cost = xlogy(spread, share / max(len(lacking), 1)) + xlogy(rest, 1 - share)
    return float(np.exp(-(own["log_likelihood"].sum() + cost) / own["words"].sum()))
