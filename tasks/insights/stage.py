"""Writes `topic_effects`, `topic_trends` and `topic_examples` from the notes' proportions."""

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.notes import Ints, Reals
from clintopics.schemas.settings import Settings
from clintopics.tasks.execution.progress import warn
from clintopics.tasks.insights.effects import topic_effects
from clintopics.tasks.insights.trends import topic_trends, unit_for
from clintopics.tasks.workspace.arrays import HAS_KNOWN_WORD, Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

_TABLES = ("topic_effects", "topic_trends", "topic_examples")
_SHORTEST_EXAMPLE = 10  # words


def find_insights(run: RunFolder, settings: Settings) -> None:
    corpus, facts, chosen = Corpus(run), run.draft_manifest(), settings.insights
    notes, metadata = _modelled(run, corpus)
    patients, least = notes["patient"].to_numpy(), settings.corpus.min_patients
    shifted = facts.shifted_dates if chosen.shifted_dates is None else chosen.shifted_dates
    if shifted:
        warn(run, ["The dates are shifted for each patient, so there are no topic_trends."])
    for name in settings.models:
        ids, found = facts.models[name].topic_ids, {}
        if ids:
            theta = _proportions(run, name, notes["note_id"], len(ids))
            found["topic_examples"] = _examples(notes, theta, chosen.examples)
            if not settings.hyperparameters(name).sees_metadata():  # or it would be circular
                given = corpus.encoding, metadata, theta, patients
                found["topic_effects"] = topic_effects(*given, min_patients=least)
            if not shifted and notes["date"].count():
                suited = unit_for(notes["date"], min_patients=least)
                unit = suited if chosen.period == "auto" else chosen.period
                given_dates = notes["date"], theta, patients
                found["topic_trends"] = topic_trends(*given_dates, unit=unit, min_patients=least)
        for table in _TABLES:
            run.write(table, name, _with_ids(found[table], name, ids) if table in found else [])


def _modelled(run: RunFolder, corpus: Corpus) -> tuple[pl.DataFrame, sparse.csr_array]:
    """The notes that have topics and are no duplicates, and their x."""
    frames, blocks = [], []
    for part in run.parts():
        rows, notes = corpus.part(part)
        rows = rows.with_columns(patient=notes.patients, size=pl.col("words").list.len())
        kept = rows.select(HAS_KNOWN_WORD & (pl.col("split") != "duplicate")).to_series()
        frames.append(rows.filter(kept).select("note_id", "date", "patient", "size"))
        blocks.append(notes.metadata[kept.to_numpy()])
    return pl.concat(frames), sparse.vstack(blocks, "csr")


def _proportions(run: RunFolder, name: str, note_ids: pl.Series, topics: int) -> Reals:
    """`note_topics` has the notes in order, each with all its topics in the model's order."""
    wanted = pl.col("note_id").is_in(note_ids.implode())
    parts = (run.read("note_topics", f"{name}-{part}").filter(wanted) for part in run.parts())
    return np.reshape(np.concatenate([part["weight"].to_numpy() for part in parts]), (-1, topics))


def _examples(notes: pl.DataFrame, theta: Reals, count: int) -> pl.DataFrame:
    """One for a patient at most. A very short note is all one topic and shows nothing."""
    sizes: Ints = notes["size"].to_numpy()
    long_enough = sizes >= min(_SHORTEST_EXAMPLE, float(np.median(sizes)))
    return pl.concat(
        notes.with_columns(weight=weights)
        .filter(long_enough)
        .sort("weight", "note_id", descending=[True, False])
        .unique("patient", keep="first", maintain_order=True)
        .head(count)
        .select("note_id", "weight", topic=topic)
        .with_row_index("rank", 1)
        for topic, weights in enumerate(np.ascontiguousarray(theta.T))
    )


def _with_ids(frame: pl.DataFrame, name: str, ids: list[int]) -> pl.DataFrame:
    topic_ids = pl.Series(ids).gather(frame["topic"])
    return frame.drop("topic").with_columns(model=pl.lit(name), topic_id=topic_ids)
