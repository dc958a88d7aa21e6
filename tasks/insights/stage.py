"""The stage `insights`: writes `topic_examples`, `topic_effects` and `topic_trends`.

All three are computed from θ, the notes' topic proportions.
"""

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.tasks.context import RunContext
from clintopics.tasks.counting.periods import trend_unit
from clintopics.tasks.counting.population import has_shifted_dates
from clintopics.tasks.execution.runtime import thread_count
from clintopics.tasks.execution.workers import map_in_threads
from clintopics.tasks.insights.effects import topic_effects
from clintopics.tasks.insights.examples import topic_examples
from clintopics.tasks.insights.theta import StoredTheta
from clintopics.tasks.insights.trends import topic_trends
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import Rows, RunFolder

_TABLES = ("topic_effects", "topic_trends", "topic_examples")


def find_insights(context: RunContext) -> None:
    """Writes the three tables for each model. One that does not apply is written empty."""
    run = context.run
    settings = context.settings
    min_patients = settings.corpus.min_patients
    corpus = Corpus(run)
    notes, metadata = _modelled_notes(run, corpus, thread_count(settings))
    patients = notes["patient"].to_numpy()
    period = trend_unit(notes["date"], settings)
    if has_shifted_dates(run.draft_manifest(), settings):
        context.warn("The dates are shifted for each patient, so there are no topic_trends.")
        period = None

    for name in settings.models:
        topic_ids = run.draft_manifest().models[name].topic_ids
        tables = {}
        if topic_ids:
            theta = StoredTheta(run, name, notes, len(topic_ids))
            tables["topic_examples"] = topic_examples(run, notes, theta, settings.insights.examples)
            # The effects of metadata on a model that was told the metadata would be circular.
            if not settings.hyperparameters(name).sees_metadata():
                tables["topic_effects"] = topic_effects(
                    corpus.encoding, metadata, theta, patients, min_patients=min_patients
                )
            if period:
                tables["topic_trends"] = topic_trends(
                    notes["date"], theta, patients, unit=period, min_patients=min_patients
                )
        for table in _TABLES:
            rows: Rows = _with_topic_ids(tables[table], name, topic_ids) if table in tables else []
            run.write(table, name, rows)


def _modelled_notes(
    run: RunFolder, corpus: Corpus, threads: int
) -> tuple[pl.DataFrame, sparse.csr_array]:
    """Returns the notes that have topics and are no duplicates, and their metadata vectors.

    They are sorted by patient, which is the order in which the regressions read them.
    """

    def of_shard(part: str) -> tuple[pl.DataFrame, sparse.csr_array]:
        rows, notes = corpus.part(part)
        has_topics = pl.Series(notes.has_known_word())
        rows = rows.select(
            "note_id",
            "date",
            patient=notes.patients,
            size=pl.col("words").list.len(),
            part=pl.lit(part),
            place=has_topics.cast(pl.Int64).cum_sum() - 1,
            kept=(pl.col("split") != "duplicate") & has_topics,
        )
        return rows.filter("kept").drop("kept"), notes.metadata[rows["kept"].to_numpy()]

    frames, metadata = zip(*map_in_threads("insights", of_shard, run.parts(), threads), strict=True)
    kept = pl.concat(frames)
    order = np.argsort(kept["patient"].to_numpy(), kind="stable")
    return kept[order], sparse.vstack(metadata, "csr")[order]


def _with_topic_ids(table: pl.DataFrame, name: str, topic_ids: list[int]) -> pl.DataFrame:
    """Replaces `topic`, a place in the model, by the model's name and the topic's lasting id."""
    ids = pl.Series(topic_ids).gather(table["topic"])
    return table.drop("topic").with_columns(model=pl.lit(name), topic_id=ids)
