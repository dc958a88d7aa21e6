"""What a note's stop words say about a metadata field, which the models cannot see.

*He*, *she*, *male* and *female* say nothing about a note's theme, and much about its patient. So
the audit fits a logistic regression to the stop words of the run's training notes.
"""

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.notes import Ints, Reals
from clintopics.schemas.metadata import FieldEncoding
from clintopics.tasks.bundle import Bundle
from clintopics.tasks.workspace.arrays import all_labels, field_values, level_numbers

_MOST_NOTES = 20_000
_FEWEST_NOTES = 20  # of a word, and of a class
_INVERSE_PENALTY = 1.0


class StopWordEvidence:
    """For each value of a field, how much likelier it makes a note's stop words."""

    def __init__(self, bundle: Bundle, field: FieldEncoding) -> None:
        self._bundle = bundle
        notes = _training_notes(bundle)
        notes = notes.filter(field_values(field, notes).is_not_null())
        found = self._stop_words(notes)
        common = found["word"].value_counts().filter(pl.col("count") >= _FEWEST_NOTES)
        self._words = common["word"].sort().to_list()
        features = self._features(found, len(notes))

        labels, note_of_label = all_labels(field, field_values(field, notes))
        levels = level_numbers(field, labels)
        self._level_count = len(field.levels)
        self._is_categorical = field.kind == "categorical"
        if self._is_categorical:
            self._regressions = [_Regression(features[note_of_label], levels)]
        else:
            self._regressions = []
            for level in range(self._level_count):
                has_level = np.isin(np.arange(len(notes)), note_of_label[levels == level])
                self._regressions.append(_Regression(features, has_level.astype(np.int64)))

    def log_ratios(self, notes: pl.DataFrame) -> Reals:
        """Returns log-likelihood ratios [notes, levels].

        A categorical value's is against any note, and a label's against a note without it.
        """
        features = self._features(self._stop_words(notes), len(notes))
        if self._is_categorical:
            return self._regressions[0].log_lifts(features, self._level_count)
        lifts = [regression.log_lifts(features, 2) for regression in self._regressions]
        return np.stack([both[:, 1] - both[:, 0] for both in lifts], axis=1)

    def _stop_words(self, notes: pl.DataFrame) -> pl.DataFrame:
        """Returns `note, word` for the distinct stop words of each note, without numbers."""
        words = self._bundle.words(notes).filter("stop", ~pl.col("word").str.contains(r"\d"))
        return words.select("note", "word").unique()

    def _features(self, found: pl.DataFrame, note_count: int) -> sparse.csr_array:
        found = found.filter(pl.col("word").is_in(self._words))
        columns = found["word"].cast(pl.Enum(self._words)).to_physical().cast(pl.Int32)
        entries = (np.ones(len(found)), (found["note"].to_numpy(), columns.to_numpy()))
        return sparse.csr_array(entries, (note_count, len(self._words)))


class _Regression:
    """A logistic regression over the classes that have enough notes."""

    def __init__(self, features: sparse.csr_array, classes: Ints) -> None:
        from sklearn.linear_model import LogisticRegression  # which takes a second to import

        found, counts = np.unique(classes, return_counts=True)
        self._classes = found[counts >= _FEWEST_NOTES]
        counts = counts[counts >= _FEWEST_NOTES]
        self._log_priors = np.log(counts / counts.sum())
        self._model = None
        if len(self._classes) > 1 and features.shape[1]:
            kept = np.isin(classes, self._classes)
            self._model = LogisticRegression(C=_INVERSE_PENALTY, max_iter=1000)
            self._model.fit(features[kept], classes[kept])

    def log_lifts(self, features: sparse.csr_array, class_count: int) -> Reals:
        """Returns ln P(class | words) − ln P(class) for the first classes, and 0 for a rare one."""
        lifts = np.zeros((features.shape[0], class_count))
        if self._model is not None and len(lifts):
            fitted = self._model.predict_log_proba(features) - self._log_priors
            is_asked = np.isin(self._classes, np.arange(class_count))
            lifts[:, self._classes[is_asked]] = fitted[:, is_asked]
        return lifts


def _training_notes(bundle: Bundle) -> pl.DataFrame:
    """Returns evenly spaced training notes."""
    training = bundle.run.scan("corpus").filter(split="train").select("note_id").collect()
    sample = training.gather_every(len(training) // _MOST_NOTES + 1)["note_id"]
    return bundle.run.scan("notes").filter(pl.col("note_id").is_in(sample.implode())).collect()
