"""Measures how the new and changed notes look to the parent run's models.

They are compared with the parent's validation notes, which its models have not learnt either.
"""

import numpy as np
import polars as pl

from clintopics.models.interface import Model
from clintopics.models.notes import Notes, Reals
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.bundle import Bundle
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.runtime import load_model, runtime_beside_flow
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus, corpus_rows, note_digests
from clintopics.tasks.workspace.run_folder import RunFolder

_MOST_NOTES = 1000  # in a sample
_FEWEST_NOTES = 10  # to say anything of them
_LEAST_KNOWN = 0.8  # of a note's words; with fewer, the rest lack their context
_OUTLIER_QUANTILE = 0.95


def have_same_words(run: RunFolder, parent: RunFolder) -> bool:
    """Returns whether both runs turn a text into the same words and terms."""
    return run.draft_manifest().recipes == parent.manifest().recipes


def measure_drift(run: RunFolder, parent: RunFolder, settings: Settings) -> dict[str, float]:
    """Returns the measures of drift by name. docs/gate.md defines them."""
    notes_now = note_digests(run)
    notes_before = note_digests(parent)
    new_notes = notes_now.join(notes_before, on="content", how="anti")
    drift: dict[str, float] = {
        "new_notes": len(new_notes),
        "deleted_notes": len(notes_before.join(notes_now, on="note_id", how="anti")),
    }
    before = Corpus(parent)
    drift |= _vocabulary_drift(Corpus(run), before)

    new_notes = new_notes.filter(pl.col("split") != "duplicate")
    if len(new_notes) < _FEWEST_NOTES:
        return drift
    new_sample = _sample(new_notes)
    usual_sample = _sample(notes_before.filter(split="valid"))
    if have_same_words(run, parent):
        new = before.arrays(_corpus_rows(run, new_sample))
        usual = before.arrays(_corpus_rows(parent, usual_sample))
    else:
        # Both samples are read again as the parent reads notes, since its models know only that.
        bundle = Bundle(parent, runtime_beside_flow(settings))
        try:
            new = before.arrays(bundle.transform(_notes(run, new_sample)).rows)
            usual = before.arrays(bundle.transform(_notes(parent, usual_sample)).rows)
        except SettingsError as error:  # its spaCy pipeline is gone
            log.warning("Warning: the current run's models cannot read the new notes. %s", error)
            return drift
    drift["unknown_words"] = _unknown_share(new)
    drift["usual_unknown_words"] = _unknown_share(usual)
    for field, columns in before.encoding.spans():
        if field.labelled:
            shift = _total_variation(new.metadata[:, columns], usual.metadata[:, columns])
            drift[f"level_shift.{field.name}"] = shift

    for name, summary in parent.manifest().models.items():
        model = load_model(parent, name, runtime_beside_flow(settings))
        new_losses = _log_perplexities(model, new)
        usual_losses = _log_perplexities(model, usual)
        if len(new_losses) and len(usual_losses):
            ratio = np.exp(np.median(new_losses) - np.median(usual_losses))
            limit = np.quantile(usual_losses, _OUTLIER_QUANTILE) + np.log(settings.gate.surprise)
            drift[f"surprise.{name}"] = float(ratio)
            drift[f"outliers.{name}"] = float((new_losses > limit).mean())
        if summary.topics:
            shift = _total_variation(model.topic_proportions(new), model.topic_proportions(usual))
            drift[f"prevalence_shift.{name}"] = shift
    return drift


def _vocabulary_drift(now: Corpus, before: Corpus) -> dict[str, float]:
    """Counts the words that came and went, and each field's new levels."""
    drift: dict[str, float] = {
        "new_words": len(now.vocabulary.join(before.vocabulary, on="word", how="anti")),
        "lost_words": len(before.vocabulary.join(now.vocabulary, on="word", how="anti")),
    }
    earlier_fields = {field.name: field for field in before.encoding.fields}
    for field in now.encoding.fields:
        if field.labelled and field.name in earlier_fields:
            known = {level.casefold() for level in earlier_fields[field.name].levels}
            new_levels = [level for level in field.levels if level.casefold() not in known]
            drift[f"new_levels.{field.name}"] = len(new_levels)
    return drift


def _sample(notes: pl.DataFrame) -> pl.Expr:
    """Returns a filter for the notes with the lowest digests: a fair sample, in any order."""
    ids = notes.sort("content", "note_id")["note_id"].head(_MOST_NOTES)
    return pl.col("note_id").is_in(ids.implode())


def _corpus_rows(run: RunFolder, wanted: pl.Expr) -> pl.DataFrame:
    return pl.concat(corpus_rows(run, part).filter(wanted) for part in run.parts())


def _notes(run: RunFolder, wanted: pl.Expr) -> pl.DataFrame:
    return run.scan("notes").filter(wanted).collect()


def _unknown_share(notes: Notes) -> float:
    return float((notes.words == UNKNOWN_ID).sum() / max(len(notes.words), 1))


def _log_perplexities(model: Model, notes: Notes) -> Reals:
    """Returns the mean negative log-likelihood of each note that is mostly of known words.

    Only known words count, so that a new theme's own words are not held against it.
    """
    scored = model.log_probabilities(notes)
    known = (scored.words != UNKNOWN_ID) & (scored.words < notes.vocabulary_size)
    known_words = scored.per_note(known * 1.0)
    log_likelihoods = scored.per_note(known * scored.log_probabilities)
    mostly_known = known_words >= _LEAST_KNOWN * np.diff(scored.note_starts).clip(1)
    return np.asarray(-log_likelihoods[mostly_known] / known_words[mostly_known])


def _total_variation(first: Reals, second: Reals) -> float:
    """Returns the distance, from 0 to 1, between the column shares of two [notes, kinds]."""
    first_totals = first.sum(axis=0)
    second_totals = second.sum(axis=0)
    difference = first_totals / first_totals.sum() - second_totals / second_totals.sum()
    return float(np.abs(difference).sum() / 2)
