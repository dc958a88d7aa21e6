"""Whether a model starts from the current run's, and how the two corpora correspond."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from clintopics.models.interface import VocabularyMap
from clintopics.models.notes import Mask
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks.workspace.arrays import Corpus, digests
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder

_MOST_FRESH = 0.5  # of the training notes


def reason_for_cold(
    run: RunFolder, parent: RunFolder | None, settings: Settings, name: ModelName
) -> str | None:
    """None if the model can start warm."""
    facts, chosen, days = (
        run.draft_manifest(),
        settings.hyperparameters(name),
        settings.nightly.cold_days,
    )
    if parent is None or name not in (earlier := parent.manifest()).models:
        return "there is none to start from"
    if facts.cold or not settings.nightly.warm:
        return "it was asked for"
    if not chosen.adjustable:
        return "it has no warm start"
    if not chosen.continues(earlier.settings[name]) or earlier.settings["seed"] != settings.seed:
        return "its settings changed"
    if earlier.recipes != facts.recipes:
        return "cleaning or the lexicon changed"
    if earlier.metadata != facts.metadata and chosen.sees_metadata():
        return "the metadata fields changed"
    # A cold start that was held back counts too, or every night after it would be one.
    runs = (one.manifest().models.get(name) for one in Workspace(settings.workspace).published())
    since = max(model.cold_since or earlier.started for model in runs if model)
    if days and datetime.now(UTC) - since >= timedelta(days=days):
        return f"the last cold start is {days:g} days old"
    return _reason_in_the_notes(run, parent)


def carry(run: RunFolder, parent: RunFolder) -> VocabularyMap:
    now, before = Corpus(run), Corpus(parent)
    ids = before.vocabulary["word"], before.vocabulary["word_id"]
    words = now.vocabulary["word"].replace_strict(*ids, default=-1).to_numpy().astype(np.int64)
    places = {column: place for place, column in enumerate(before.encoding.columns())}
    columns = np.array([places.get(column, -1) for column in now.encoding.columns()], np.int64)
    return VocabularyMap(words, columns, _fresh(run, parent))


def _fresh(run: RunFolder, parent: RunFolder) -> Mask:
    now, before = (digests(one, "train")["content"] for one in (run, parent))
    return np.asarray(~now.is_in(before.implode()))


def _reason_in_the_notes(run: RunFolder, parent: RunFolder) -> str | None:
    def texts(of: RunFolder, *splits: str) -> set[str]:
        return set(digests(of).filter(pl.col("split").is_in(splits))["text_digest"])

    # Only input.split can do this. Copies that it puts on both sides are the user's choice.
    if (texts(parent, "train") - texts(run, "train")) & texts(run, "valid", "test"):
        return "notes that it has learnt are now held out"
    if _fresh(run, parent).mean() > _MOST_FRESH:
        return "most of the notes are new"
    return None
