"""How the new and changed notes look to the current run."""

import numpy as np
import polars as pl

from clintopics.models.interface import Model
from clintopics.models.notes import Notes, Reals
from clintopics.schemas.settings import Settings
from clintopics.tasks.execution.runtime import load_model
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus, digests, rows_of
from clintopics.tasks.workspace.run_folder import RunFolder

_MOST_NOTES = 1000
_FEWEST_NOTES = 10
_LEAST_KNOWN = 0.8  # of a note's words; with fewer, the rest lack their context
_RARELY = 0.95  # of the usual notes are less surprising


def measure_drift(run: RunFolder, current: RunFolder, settings: Settings) -> dict[str, float]:
    """The usual is the current run's validation notes, which it has not learnt either."""
    now, before = digests(run), digests(current)
    fresh = now.join(before, on="content", how="anti")
    old, new = Corpus(current), Corpus(run)
    drift: dict[str, float] = {
        "new_notes": len(fresh),
        "deleted_notes": len(before.join(now, on="note_id", how="anti")),
        "new_words": len(new.vocabulary.join(old.vocabulary, on="word", how="anti")),
        "lost_words": len(old.vocabulary.join(new.vocabulary, on="word", how="anti")),
    }
    levels = {field.name: set(field.levels) for field in old.encoding.fields}
    for field in new.encoding.fields:
        if field.labelled and field.name in levels:
            drift[f"new_levels.{field.name}"] = len(set(field.levels) - levels[field.name])
    fresh = fresh.filter(pl.col("split") != "duplicate")
    if len(fresh) < _FEWEST_NOTES:
        return drift

    pair = (
        old.arrays(_sample(run, fresh)),
        old.arrays(_sample(current, before.filter(split="valid"))),
    )
    for name, notes in zip(("unknown_words", "usual_unknown_words"), pair, strict=True):
        drift[name] = float((notes.words == UNKNOWN_ID).sum() / max(len(notes.words), 1))
    for field, columns in old.encoding.spans():
        if field.labelled:
            uses = [notes.metadata[:, columns].sum(axis=0) for notes in pair]
            drift[f"level_shift.{field.name}"] = _distance(*uses)
    for name, facts in current.manifest().models.items():
        model = load_model(current, name, settings)
        surprises, usual = (_surprises(model, notes) for notes in pair)
        if len(surprises) and len(usual):
            drift[f"surprise.{name}"] = float(np.exp(np.median(surprises) - np.median(usual)))
            limit = np.quantile(usual, _RARELY) + np.log(settings.gate.surprise)
            drift[f"outliers.{name}"] = float((surprises > limit).mean())
        if facts.topics:
            prevalence = (model.topic_proportions(notes).sum(axis=0) for notes in pair)
            drift[f"prevalence_shift.{name}"] = _distance(*prevalence)
    return drift


def _sample(run: RunFolder, notes: pl.DataFrame) -> pl.DataFrame:
    """The lowest digests are a fair sample that does not depend on the order."""
    wanted = pl.col("note_id").is_in(
        notes.sort("content", "note_id")["note_id"].head(_MOST_NOTES).implode()
    )
    return pl.concat(rows_of(run, part).filter(wanted) for part in run.parts())


def _surprises(model: Model, notes: Notes) -> Reals:
    """Of each note's known words, so that a new theme's own words do not count against it."""
    scored = model.log_probabilities(notes)
    known = (scored.words != UNKNOWN_ID) & (scored.words < notes.vocabulary_size)
    sizes, sums = scored.per_note(known * 1.0), scored.per_note(known * scored.log_probabilities)
    mostly_known = sizes >= _LEAST_KNOWN * np.diff(scored.note_starts).clip(1)
    return np.asarray(-sums[mostly_known] / sizes[mostly_known])


def _distance(first: Reals, second: Reals) -> float:
    """The total variation between two sets of counts."""
    return float(np.abs(first / first.sum() - second / second.sum()).sum() / 2)
