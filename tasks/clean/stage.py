"""Writes each note's blanked text and its words, for the stages that follow."""

import polars as pl

from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import Settings
from clintopics.tasks.clean.placeholders import Placeholders
from clintopics.tasks.progress import tracked
from clintopics.tasks.words import WordFinder


def clean(run: RunFolder, settings: Settings) -> None:
    placeholders = Placeholders(settings.clean.placeholders)
    finder = WordFinder(settings.clean)
    for part in tracked("clean", run.parts()):
        texts = [placeholders.blank(text) for text in run.read("notes", part, ["text"])["text"]]
        run.write_work("blanked", part, pl.DataFrame({"text": texts}))
        run.write_work("words", part, finder.table(texts))
