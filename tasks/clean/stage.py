"""Writes each note's blanked text and its words, for the stages that follow."""

from importlib.metadata import version
from pathlib import Path

import polars as pl

from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import CleanSettings, Settings
from clintopics.tasks import versions, words
from clintopics.tasks.clean.placeholders import Placeholders
from clintopics.tasks.fingerprints import digest, file_digest
from clintopics.tasks.reuse import over_new_notes


def clean(run: RunFolder, settings: Settings) -> None:
    over_new_notes("clean", recipe(settings.clean), _clean, run, settings)


def recipe(settings: CleanSettings) -> str:
    stop_lists = [
        versions.STOP_LISTS.get(name) or file_digest(Path(name)) for name in settings.stopwords
    ]
    choices = settings.model_dump_json(exclude={"stopwords"})
    return digest(choices, digest(*versions.CLEAN, *stop_lists), version("pystemmer"))


def _clean(
    run: RunFolder, settings: Settings, part: str, notes: pl.Series
) -> dict[str, pl.DataFrame]:
    placeholders = Placeholders(settings.clean.placeholders)
    texts = list(map(placeholders.blank, run.read("notes", part, ["text"])["text"].gather(notes)))
    blanked = pl.DataFrame({"text": texts}).with_row_index("note")
    return {"blanked": blanked, "words": words.WordFinder(settings.clean).table(texts)}
