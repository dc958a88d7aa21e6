"""Writes each note's blanked text and its words, for the stages that follow."""

import polars as pl

from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import Settings
from clintopics.tasks.clean.placeholders import Placeholders
from clintopics.tasks.words import WordFinder
from clintopics.tasks.workers import over_shards


def clean(run: RunFolder, settings: Settings) -> None:
    list(over_shards("clean", _clean_shard, run, settings, run.parts()))


def _clean_shard(run: RunFolder, settings: Settings, part: str) -> None:
    placeholders = Placeholders(settings.clean.placeholders)
    texts = [placeholders.blank(text) for text in run.read("notes", part, ["text"])["text"]]
    run.write_work("blanked", part, pl.DataFrame({"text": texts}))
    run.write_work("words", part, WordFinder(settings.clean).table(texts))
