"""Finds notes that read as if a categorical field had another value than the recorded one."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import softmax

from clintopics.models.interface import Model
from clintopics.models.notes import Ints, Notes, Reals
from clintopics.schemas.errors import InputError, SettingsError, suggest
from clintopics.schemas.metadata import FieldEncoding, MetadataEncoding
from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import AUDIT, METADATA_PREFIX
from clintopics.tasks.execution.progress import tracked
from clintopics.tasks.execution.runtime import load_model
from clintopics.tasks.workspace.arrays import HAS_KNOWN_WORD, Corpus, rows_of
from clintopics.tasks.workspace.run_folder import RunFolder

IMPLAUSIBLE = np.log(100)
_BAG_WEIGHT = 0.25  # chosen on R52's validation documents; a bag counts a repeated word anew
_NOTES_AT_ONCE = 500


def auditor(run: RunFolder, settings: Settings, name: str) -> tuple[str, Model]:
    """The run's first model that is conditioned on metadata, if the field can be audited."""
    fields = [f.name for f in MetadataEncoding.load(run.models).fields if _auditable(f)]
    if name not in fields:
        known = f"The run has: {', '.join(fields)}." if fields else "The run has none."
        raise SettingsError(
            f"An audit needs a categorical field with two values or more, and {name!r} is none."
            f"{suggest(name, fields)} {known}"
        )
    for model_name in run.manifest().models:
        if (model := load_model(run, model_name, settings)).metadata_weights() is not None:
            return model_name, model
    raise SettingsError("An audit needs a model that sees metadata. Add metrnn to models.")


def audit(batch: RunFolder, name: str, model_name: str, model: Model) -> None:
    """Writes the table `audit`, of the notes with a known word and a value that the model knows."""
    if name not in batch.draft_manifest().metadata:
        raise InputError(f"The notes have no column {name!r} to audit. Add it.")
    corpus, column = Corpus(batch), pl.col(METADATA_PREFIX + name)
    field, columns = next(span for span in corpus.encoding.spans() if span[0].name == name)
    levels = slice(columns.start, columns.start + len(field.levels))
    counts = corpus.vocabulary["count"].to_numpy()
    for part in batch.parts():
        rows = rows_of(batch, part).filter(HAS_KNOWN_WORD, column.is_in(field.levels))
        likelihoods = under_each_value(model, corpus.arrays(rows), levels, counts)
        recorded = rows.select(recorded=column).to_series()
        ratios = log_ratios(likelihoods, np.array(list(map(field.levels.index, recorded)), int))
        found = rows.select("note_id").with_columns(
            recorded,
            alternative=pl.Series(field.levels).gather(ratios.argmax(axis=1)),
            log_ratio=ratios.max(axis=1),
            implausible=ratios.max(axis=1) > IMPLAUSIBLE,
            model=pl.lit(model_name),
            field=pl.lit(name),
        )
        batch.write("audit", part, found, schema=AUDIT)


def under_each_value(model: Model, notes: Notes, levels: slice, word_counts: Ints) -> Reals:
    """[notes, levels]: their log-likelihoods with each of those columns of x as the only one set.

    The network soon learns the value from a note's first words, and then has little use for x. So
    the words count as a bag too, under x alone.
    """
    x, lifts = notes.metadata.toarray(), model.metadata_weights()
    assert lifts is not None
    count = levels.stop - levels.start
    x[:, levels] = 0
    likelihoods = _BAG_WEIGHT * _as_bags(notes, x, lifts, levels, word_counts)
    for value in tracked("audit", range(count)):
        x[:, levels] = np.arange(count) == value
        scored = model.log_probabilities(replace(notes, metadata=sparse.csr_array(x)))
        likelihoods[:, value] += scored.per_note(scored.log_probabilities)
    return likelihoods


def _as_bags(notes: Notes, rest: Reals, lifts: Reals, levels: slice, word_counts: Ints) -> Reals:
    """Up to a constant for each note. `rest` is x without the field, and `lifts` are [M, V]."""
    own, totals = lifts[levels].T, np.empty((len(notes), levels.stop - levels.start))
    for first in range(0, len(notes), _NOTES_AT_ONCE):
        some = slice(first, first + _NOTES_AT_ONCE)
        totals[some] = softmax(rest[some] @ lifts + np.log(word_counts + 1), axis=1) @ np.exp(own)
    return np.asarray(notes.bags() @ own - np.diff(notes.word_starts)[:, None] * np.log(totals))


def log_ratios(likelihoods: Reals, recorded: Ints) -> Reals:
    """Of each other value to the recorded one, whose own is minus infinity."""
    own = np.arange(len(recorded)), recorded
    ratios = likelihoods - likelihoods[own][:, None]
    ratios[own] = -np.inf
    return np.asarray(ratios)


def _auditable(field: FieldEncoding) -> bool:
    return field.kind == "categorical" and len(field.levels) > 1
