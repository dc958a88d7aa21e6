"""Decides whether a model starts warm from the parent run's, and relates the two corpora."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from clintopics.models.interface import VocabularyMap
from clintopics.models.notes import Mask
from clintopics.schemas.metadata import MetadataEncoding
from clintopics.schemas.settings import ModelName
from clintopics.tasks.context import RunContext
from clintopics.tasks.workspace.arrays import Corpus, note_digests
from clintopics.tasks.workspace.run_folder import RunFolder

_MOST_NEW = 0.5  # of the training notes


def reason_for_cold(
    context: RunContext, parent: RunFolder, name: ModelName, seeded: set[str]
) -> str | None:
    """Returns why the model must be trained from scratch, or None if it can start warm.

    `seeded` are the names of the topics that can be seeded tonight.
    """
    settings = context.settings
    hyperparameters = settings.hyperparameters(name)
    now = context.run.draft_manifest()
    before = parent.manifest()
    if name not in before.models:
        return "there is none to start from"
    if context.cold or not settings.nightly.warm:
        return "it was asked for"
    if not hyperparameters.adjustable:
        return "it has no warm start"
    same_seed = before.settings["seed"] == settings.seed
    if not same_seed or not hyperparameters.continues(before.settings[name]):
        return "its settings changed"
    if before.recipes != now.recipes:  # the keys of the text stages
        return "cleaning or the lexicon changed"
    if seeded != before.models[name].seeded.keys():
        return "its seeded topics changed"
    if before.metadata != now.metadata and hyperparameters.sees_metadata():
        return "the metadata fields changed"
    days = settings.nightly.cold_days
    if days and _time_since_cold_start(context, name, before.started) / timedelta(days=1) >= days:
        return f"the last cold start is {days:g} days old"
    if _learnt_notes_are_held_out(context.run, parent):
        return "notes that it has learnt are now held out"
    if share_of_new_notes(context.run, parent) > _MOST_NEW:
        return "most of the notes are new"
    return None


def share_of_new_notes(run: RunFolder, parent: RunFolder) -> float:
    """Returns the share of the training notes that the parent run has not learnt."""
    return float(_is_new(run, parent).mean())


def map_vocabulary(run: RunFolder, parent: RunFolder) -> VocabularyMap:
    """Returns where the parent run had each word and each column of x, and which notes are new."""
    now = Corpus(run)
    before = Corpus(parent)
    word_ids = now.vocabulary["word"].replace_strict(
        before.vocabulary["word"], before.vocabulary["word_id"], default=-1
    )
    places = {meaning: place for place, meaning in enumerate(_column_meanings(before.encoding))}
    columns = [places.get(meaning, -1) for meaning in _column_meanings(now.encoding)]
    return VocabularyMap(
        word_ids.to_numpy().astype(np.int64), np.array(columns, np.int64), _is_new(run, parent)
    )


def _column_meanings(encoding: MetadataEncoding) -> list[tuple[str, ...]]:
    """Says what each column of x stands for, in a form that is equal between runs."""
    meanings: list[tuple[str, ...]] = []
    for field in encoding.fields:
        if field.labelled:
            own = [*(f"={level.casefold()}" for level in field.levels), "other"]
        else:
            own = [f"number {place}" for place in range(len(field.centre))]
        meanings += [(field.name, field.kind, column) for column in [*own, "missing"]]
    return meanings


def _time_since_cold_start(context: RunContext, name: ModelName, default: datetime) -> timedelta:
    """A cold start that was held back counts too, or every night after it would be cold."""
    starts = []
    for run in context.workspace.published():
        summary = run.manifest().models.get(name)
        if summary:
            starts.append(summary.cold_since or default)
    return datetime.now(UTC) - max(starts)


def _is_new(run: RunFolder, parent: RunFolder) -> Mask:
    """Returns for each training note whether the parent's training split lacks its text."""
    now = note_digests(run, "train")["content"]
    before = note_digests(parent, "train")["content"]
    return np.asarray(~now.is_in(before.implode()))


def _learnt_notes_are_held_out(run: RunFolder, parent: RunFolder) -> bool:
    """Returns whether a text has moved from training to a held-out split, by `input.split`.

    Copies that the user puts on both sides are the user's choice, and do not count.
    """
    learnt = note_digests(parent, "train")
    notes = note_digests(run)
    held_out = notes.filter(pl.col("split").is_in(["valid", "test"]))
    moved = held_out.join(learnt, on="text_digest", how="semi")
    return not moved.join(notes.filter(split="train"), on="text_digest", how="anti").is_empty()
