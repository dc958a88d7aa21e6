"""Turns the long table `note_topics` into a wide one, with a column for each topic."""

import numpy as np
import polars as pl

from clintopics.schemas.errors import InputError
from clintopics.tasks.workspace.run_folder import RunFolder


def wide_topics(note_topics: pl.DataFrame, model: str, topic_ids: list[int]) -> pl.DataFrame:
    """Returns `note_id`, and the columns `<model>_<topic id>` in the order of the ids.

    `note_topics` is as it was written: all of a note's rows together, in the order of `topic_ids`.
    """
    weights = note_topics["weight"].to_numpy().reshape(-1, len(topic_ids))
    names = [f"{model}_{topic_id}" for topic_id in sorted(topic_ids)]
    wide = pl.DataFrame(weights[:, np.argsort(topic_ids)], names, orient="row")
    return wide.insert_column(0, note_topics["note_id"][:: len(topic_ids)])


def note_features(run: RunFolder, model: str, topic_ids: list[int]) -> pl.DataFrame:
    """Returns the topics' shares of each of the run's notes. It reads no table that holds text."""
    parts = []
    for file in sorted(run.path.glob(f"note_scores/{model}-*.parquet")):
        wide = wide_topics(run.read("note_topics", file.stem), model, topic_ids)
        all_notes = run.read("note_scores", file.stem, ["note_id"])
        parts.append(all_notes.join(wide, on="note_id", how="left", maintain_order="left"))
    return pl.concat(parts)


def patient_features(run: RunFolder, by_note: pl.DataFrame) -> pl.DataFrame:
    """Returns the mean of each patient's notes. Notes without a patient are left out."""
    patients = run.scan("notes").select("note_id", "patient_id").drop_nulls().collect()
    if patients.is_empty():
        raise InputError(
            f"The notes of {run.run_id} name no patients. Set input.patient and run again, or use "
            'by="note".'
        )
    notes = patients.join(by_note, on="note_id").drop("note_id")
    return notes.group_by("patient_id").mean().sort("patient_id")
