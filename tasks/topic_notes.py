"""Says which notes count as a topic's, when its notes are counted or listed."""

import polars as pl

from clintopics.tasks.workspace.run_folder import RunFolder

LEAST_SHARE = 0.2


def notes_of_topics(run: RunFolder, model: str) -> pl.DataFrame:
    """Returns `note_id, topic_id, weight` wherever a topic has at least `LEAST_SHARE` of a note."""
    shares = run.scan("note_topics", f"{model}-*").filter(pl.col("weight") >= LEAST_SHARE)
    return shares.select("note_id", "topic_id", "weight").collect(engine="streaming")
