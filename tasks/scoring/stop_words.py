"""What a note's stop words say about a metadata field, which the models cannot see.

*He*, *she*, *male* and *female* say nothing about a note's theme, and much about its patient. So
the audit fits a logistic regression to the stop words of the run's training notes.
"""

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import logit

from clintopics.models.notes import Reals
from clintopics.schemas.metadata import FieldEncoding
from clintopics.tasks.bundle import Bundle
from clintopics.tasks.workspace.arrays import all_labels, field_values, level_numbers

_MOST_NOTES = 20_000
_FEWEST_NOTES = 20  # of a word, and with and without a value
_INVERSE_PENALTY = 1.0


class StopWordEvidence:
    """For each value of a field, the log-likelihood ratio of a note's stop words."""

    def __init__(self, bundle: Bundle, field: FieldEncoding) -> None:
        from sklearn.linear_model import LogisticRegression  # which takes a second to import

        self._bundle = bundle
        notes = _training_notes(bundle)
        notes = notes.filter(field_values(field, notes).is_not_null())
        found = self._stop_words(notes)
        common = found["word"].value_counts().filter(pl.col("count") >= _FEWEST_NOTES)
        self._words = common["word"].sort().to_list()
        features = self._features(found, len(notes))

        labels, note_of_label = all_labels(field, field_values(field, notes))
        levels = level_numbers(field, labels)
        self._weights = np.zeros((len(self._words), len(field.levels)))
        self._biases = np.zeros(len(field.levels))
        for level in range(len(field.levels)):
            has_level = np.isin(np.arange(len(notes)), note_of_label[levels == level])
            if self._words and min(has_level.sum(), (~has_level).sum()) >= _FEWEST_NOTES:
                regression = LogisticRegression(C=_INVERSE_PENALTY, max_iter=1000)
                regression.fit(features, has_level)
                self._weights[:, level] = regression.coef_[0]
                self._biases[level] = regression.intercept_[0] - logit(has_level.mean())

    def log_ratios(self, notes: pl.DataFrame) -> Reals:
        """Returns [notes, levels]: how much likelier the words are with each value than without."""
        features = self._features(self._stop_words(notes), len(notes))
        return np.asarray(features @ self._weights + self._biases)

    def _stop_words(self, notes: pl.DataFrame) -> pl.DataFrame:
        """Returns `note, word` for the distinct stop words of each note, without numbers."""
        words = self._bundle.words(notes).filter("stop", ~pl.col("word").str.contains(r"\d"))
        return words.select("note", "word").unique()

    def _features(self, found: pl.DataFrame, note_count: int) -> sparse.csr_array:
        found = found.filter(pl.col("word").is_in(self._words))
        columns = found["word"].cast(pl.Enum(self._words)).to_physical().cast(pl.Int32)
        entries = (np.ones(len(found)), (found["note"].to_numpy(), columns.to_numpy()))
        return sparse.csr_array(entries, (note_count, len(self._words)))


def _training_notes(bundle: Bundle) -> pl.DataFrame:
    """Returns evenly spaced training notes."""
    training = bundle.run.scan("corpus").filter(split="train").select("note_id").collect()
    sample = training.gather_every(len(training) // _MOST_NOTES + 1)["note_id"]
    return bundle.run.scan("notes").filter(pl.col("note_id").is_in(sample.implode())).collect()
