"""The metadata audit: finds notes that read as if a field had another value than the recorded one.

Each note is scored once under every value of the field. Its `log_ratio` is the log-likelihood under
the likeliest other value, less that under the recorded one. A multi-label field has too many
values for that, so each label in turn is added or taken away.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import log_softmax

from clintopics.models.interface import Model
from clintopics.models.notes import Ints, Mask, Notes, Reals
from clintopics.schemas.errors import SettingsError, did_you_mean
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.bundle import Bundle
from clintopics.tasks.execution.progress import with_progress
from clintopics.tasks.scoring.stop_words import StopWordEvidence
from clintopics.tasks.workspace.arrays import HAS_KNOWN_WORD

IMPLAUSIBLE = np.log(100)  # the log-ratio beyond which a recorded value is called implausible
_BAG_WEIGHT = 0.25  # chosen on R52's validation documents; a bag counts a repeated word anew
_NOTES_AT_ONCE = 500


class Auditor:
    """Audits one field of labels, with the run's first model that sees metadata."""

    def __init__(self, bundle: Bundle, field_name: str) -> None:
        """Raises SettingsError if the run has no such field or no such model."""
        self._bundle = bundle
        auditable = {
            field.name: (field, columns)
            for field, columns in bundle.corpus.encoding.spans()
            if field.labelled and len(field.levels) > 1
        }
        if field_name not in auditable:
            known = f"The run has: {', '.join(auditable)}." if auditable else "The run has none."
            raise SettingsError(
                "An audit needs a categorical or multi-label field with two values or more, and "
                f"{field_name!r} is none.{did_you_mean(field_name, auditable)} {known}"
            )
        self._field, columns = auditable[field_name]
        self._level_columns = slice(columns.start, columns.start + len(self._field.levels))
        self._model_name = _model_with_metadata(bundle)
        # The copy of a run in an MLflow model has no notes to learn that from.
        has_notes = bundle.run.has("notes")
        self._stop_words = StopWordEvidence(bundle, self._field) if has_notes else None

    def audit(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows of `audit` for the notes with a known word and a known value.

        `rows` are transformed notes with their `text`.
        """
        rows = rows.filter(HAS_KNOWN_WORD).drop_nulls(METADATA_PREFIX + self._field.name)
        x = self._bundle.corpus.arrays(rows).metadata
        recorded = x[:, self._level_columns].toarray() > 0  # [notes, levels]
        rows = rows.filter(recorded.any(axis=1))
        recorded = recorded[recorded.any(axis=1)]

        is_categorical = self._field.kind == "categorical"
        compare = self._other_value if is_categorical else self._other_labels
        alternatives, ratios = compare(rows, recorded)
        return rows.select("note_id").with_columns(
            model=pl.lit(self._model_name),
            field=pl.lit(self._field.name),
            recorded=self._as_text(recorded),
            alternative=self._as_text(alternatives),
            log_ratio=ratios,
            implausible=ratios > IMPLAUSIBLE,
        )

    def _other_value(self, rows: pl.DataFrame, recorded: Mask) -> tuple[Mask, Reals]:
        """Finds each note's likeliest other value, and its log-ratio."""
        likelihoods = under_each_value(*self._model_and_notes(rows))
        if self._stop_words:
            likelihoods += self._stop_words.log_ratios(rows)
        ratios = log_ratios(likelihoods, recorded.argmax(axis=1))
        return np.eye(recorded.shape[1], dtype=bool)[ratios.argmax(axis=1)], ratios.max(axis=1)

    def _other_labels(self, rows: pl.DataFrame, recorded: Mask) -> tuple[Mask, Reals]:
        """Finds each note's likeliest other labels. The gains of two changes add up."""
        gains = with_each_label_changed(*self._model_and_notes(rows))
        if self._stop_words:
            gains += np.where(recorded, -1, 1) * self._stop_words.log_ratios(rows)
        changes = labels_to_change(gains, recorded)
        return recorded ^ changes, (gains * changes).sum(axis=1)

    def _model_and_notes(self, rows: pl.DataFrame) -> tuple[Model, Notes, slice, Ints]:
        corpus = self._bundle.corpus
        word_counts = corpus.vocabulary["count"].to_numpy()
        model = self._bundle.model(self._model_name)
        return model, corpus.arrays(rows), self._level_columns, word_counts

    def _as_text(self, chosen: Mask) -> pl.Series:
        texts = ["; ".join(compress(self._field.levels, row)) or "(none)" for row in chosen]
        return pl.Series(texts, dtype=pl.String)


def least_plausible_first(audit: pl.DataFrame) -> pl.DataFrame:
    """Sorts the table `audit`."""
    return audit.sort("log_ratio", descending=True)


def under_each_value(model: Model, notes: Notes, levels: slice, word_counts: Ints) -> Reals:
    """Returns the notes' log-likelihoods with each of those columns of x set: [notes, levels]."""
    x = notes.metadata.toarray()
    level_count = levels.stop - levels.start
    likelihoods = np.empty((len(notes), level_count))
    for level in with_progress("audit", range(level_count)):
        x[:, levels] = np.arange(level_count) == level
        likelihoods[:, level] = _log_likelihoods(model, notes, x, word_counts)
    return likelihoods


def with_each_label_changed(model: Model, notes: Notes, levels: slice, word_counts: Ints) -> Reals:
    """Returns what the notes gain in log-likelihood if each column is flipped: [notes, levels]."""
    x = notes.metadata.toarray()
    as_recorded = _log_likelihoods(model, notes, x, word_counts)
    gains = []
    for column in with_progress("audit", range(levels.start, levels.stop)):
        changed = x.copy()
        changed[:, column] = 1 - x[:, column]
        gains.append(_log_likelihoods(model, notes, changed, word_counts) - as_recorded)
    return np.stack(gains, axis=1)


def labels_to_change(gains: Reals, recorded: Mask) -> Mask:
    """Marks each note's best label to take away and its best to add, each only if it gains.

    If neither gains, it marks the one that loses less. All three arrays are [notes, levels].
    """
    notes = np.arange(len(gains))
    changes = np.zeros_like(recorded)
    changes[notes, gains.argmax(axis=1)] = True
    for candidates in (recorded, ~recorded):
        own_gains = np.where(candidates, gains, -np.inf)
        changes[notes, own_gains.argmax(axis=1)] |= own_gains.max(axis=1) > 0
    return changes


def log_ratios(likelihoods: Reals, recorded: Ints) -> Reals:
    """Returns each value's log-likelihood less the recorded one's, whose own is minus infinity."""
    notes = np.arange(len(recorded))
    ratios = likelihoods - likelihoods[notes, recorded][:, None]
    ratios[notes, recorded] = -np.inf
    return np.asarray(ratios)


def _log_likelihoods(model: Model, notes: Notes, x: Reals, word_counts: Ints) -> Reals:
    """Returns each note's log-likelihood under this metadata.

    The network soon learns the value from a note's first words, and then has little use for x. So
    the note's likelihood as a bag of words, under p(word) ∝ count · exp(x · lifts), is added with a
    small weight.
    """
    scored = model.log_probabilities(replace(notes, metadata=sparse.csr_array(x)))
    likelihoods = scored.per_note(scored.log_probabilities)
    lifts = model.metadata_weights()
    assert lifts is not None
    bags = notes.bags()
    for first in range(0, len(notes), _NOTES_AT_ONCE):
        some = slice(first, first + _NOTES_AT_ONCE)
        logits = (x[some] @ lifts + np.log(word_counts + 1)).astype(np.float32)
        likelihoods[some] += _BAG_WEIGHT * (bags[some] * log_softmax(logits, axis=1)).sum(axis=1)
    return likelihoods


def _model_with_metadata(bundle: Bundle) -> str:
    for name in bundle.manifest.models:
        if bundle.model(name).metadata_weights() is not None:
            return name
    raise SettingsError("An audit needs a model that sees metadata. Add metrnn to models.")
