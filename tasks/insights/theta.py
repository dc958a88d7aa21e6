"""Keeps the notes' topic proportions in a file, so that memory need not hold notes times topics."""

import numpy as np
import polars as pl

from clintopics.models.notes import Ints, Reals
from clintopics.tasks.workspace.run_folder import RunFolder


class StoredTheta:
    """One model's θ [notes, topics], which is read some rows at a time.

    `notes` has a row for each of θ's, with the note's `part`, and its `place` among that part's
    notes that have topics.
    """

    def __init__(self, run: RunFolder, model: str, notes: pl.DataFrame, topics: int) -> None:
        self.shape = (len(notes), topics)
        self._file = run.work.path / f"theta-{model}.npy"
        # The zeros are really written. A disk that fills up under a mapping kills the process.
        np.save(self._file, np.zeros(self.shape))
        for (part,), own in notes.with_row_index("row").group_by("part"):
            # `note_topics` lists each note's topics in the model's order.
            weights = run.read("note_topics", f"{model}-{part}", ["weight"])["weight"].to_numpy()
            stored = np.load(self._file, mmap_mode="r+")
            stored[own["row"].to_numpy()] = weights.reshape(-1, topics)[own["place"].to_numpy()]

    def __getitem__(self, rows: Ints) -> Reals:
        # The file is mapped anew each time, or the pages that were read would stay in memory.
        return np.asarray(np.load(self._file, mmap_mode="r")[rows])
