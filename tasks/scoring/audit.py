"""The metadata audit: finds notes that read as if a field had another value than the recorded one.

Each note is scored once under every value of the field. Its `log_ratio` is the log-likelihood under
the likeliest other value, less that under the recorded one.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import softmax

from clintopics.models.interface import Model
from clintopics.models.notes import Ints, Notes, Reals
from clintopics.schemas.errors import SettingsError, did_you_mean
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.bundle import Bundle
from clintopics.tasks.execution.progress import with_progress
from clintopics.tasks.workspace.arrays import HAS_KNOWN_WORD, level_numbers

IMPLAUSIBLE = np.log(100)  # the log-ratio beyond which a recorded value is called implausible
_BAG_WEIGHT = 0.25  # chosen on R52's validation documents; a bag counts a repeated word anew
_NOTES_AT_ONCE = 500


class Auditor:
    """Audits one categorical field, with the run's first model that sees metadata."""

    def __init__(self, bundle: Bundle, field_name: str) -> None:
        """Raises SettingsError if the run has no such field or no such model."""
        self._bundle = bundle
        auditable = {
            field.name: (field, columns)
            for field, columns in bundle.corpus.encoding.spans()
            if field.kind == "categorical" and len(field.levels) > 1
        }
        if field_name not in auditable:
            known = f"The run has: {', '.join(auditable)}." if auditable else "The run has none."
            raise SettingsError(
                "An audit needs a categorical field with two values or more, and "
                f"{field_name!r} is none.{did_you_mean(field_name, auditable)} {known}"
            )
        self._field, columns = auditable[field_name]
        self._level_columns = slice(columns.start, columns.start + len(self._field.levels))
        self._model_name = _model_with_metadata(bundle)

    def audit(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows of `audit` for transformed notes with a known word and a known value."""
        field = self._field
        corpus = self._bundle.corpus
        column = METADATA_PREFIX + field.name
        rows = rows.filter(HAS_KNOWN_WORD).drop_nulls(column)
        recorded = level_numbers(field, rows[column])
        is_level = recorded < len(field.levels)
        rows = rows.filter(is_level)
        recorded = recorded[is_level]

        model = self._bundle.model(self._model_name)
        word_counts = corpus.vocabulary["count"].to_numpy()
        likelihoods = under_each_value(model, corpus.arrays(rows), self._level_columns, word_counts)
        ratios = log_ratios(likelihoods, recorded)
        levels = pl.Series(field.levels)
        return rows.select("note_id").with_columns(
            model=pl.lit(self._model_name),
            field=pl.lit(field.name),
            recorded=levels.gather(recorded),
            alternative=levels.gather(ratios.argmax(axis=1)),
            log_ratio=ratios.max(axis=1),
            implausible=ratios.max(axis=1) > IMPLAUSIBLE,
        )


def least_plausible_first(audit: pl.DataFrame) -> pl.DataFrame:
    """Sorts the table `audit`."""
    return audit.sort("log_ratio", descending=True)


def under_each_value(model: Model, notes: Notes, levels: slice, word_counts: Ints) -> Reals:
    """Returns the notes' log-likelihoods with each of those columns of x set: [notes, levels].

    The network soon learns the value from a note's first words, and then has little use for x. So
    the note's likelihood as a bag of words, under x alone, is added with a small weight.
    """
    lifts = model.metadata_weights()
    assert lifts is not None
    x = notes.metadata.toarray()
    x[:, levels] = 0
    likelihoods = _BAG_WEIGHT * _bag_likelihoods(notes, x, lifts, levels, word_counts)
    level_count = levels.stop - levels.start
    for level in with_progress("audit", range(level_count)):
        x[:, levels] = np.arange(level_count) == level
        scored = model.log_probabilities(replace(notes, metadata=sparse.csr_array(x)))
        likelihoods[:, level] += scored.per_note(scored.log_probabilities)
    return likelihoods


def log_ratios(likelihoods: Reals, recorded: Ints) -> Reals:
    """Returns each value's log-likelihood less the recorded one's, whose own is minus infinity."""
    notes = np.arange(len(recorded))
    ratios = likelihoods - likelihoods[notes, recorded][:, None]
    ratios[notes, recorded] = -np.inf
    return np.asarray(ratios)


def _bag_likelihoods(
    notes: Notes, other_fields: Reals, lifts: Reals, levels: slice, word_counts: Ints
) -> Reals:
    """Returns the log-likelihoods of the notes' words under p(word) ∝ count · exp(x · lifts).

    They are right up to a constant for each note. `other_fields` is x without the audited field.
    """
    level_lifts = lifts[levels].T  # [V, levels]
    normalisers = np.empty((len(notes), level_lifts.shape[1]))
    for first in range(0, len(notes), _NOTES_AT_ONCE):
        some = slice(first, first + _NOTES_AT_ONCE)
        without_field = softmax(other_fields[some] @ lifts + np.log(word_counts + 1), axis=1)
        normalisers[some] = without_field @ np.exp(level_lifts)
    sizes = np.diff(notes.word_starts)[:, None]
    return np.asarray(notes.bags() @ level_lifts - sizes * np.log(normalisers))


def _model_with_metadata(bundle: Bundle) -> str:
    for name in bundle.manifest.models:
        if bundle.model(name).metadata_weights() is not None:
            return name
    raise SettingsError("An audit needs a model that sees metadata. Add metrnn to models.")
