"""Writes each note's blanked text and its words, for the stages that follow."""

from importlib.metadata import version
from pathlib import Path

import polars as pl

from clintopics.schemas.settings import CleanSettings, Settings
from clintopics.tasks import versions
from clintopics.tasks.text import words
from clintopics.tasks.text.placeholders import Placeholders
from clintopics.tasks.workspace.digests import digest, file_digest
from clintopics.tasks.workspace.note_cache import over_new_notes
from clintopics.tasks.workspace.run_folder import RunFolder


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
