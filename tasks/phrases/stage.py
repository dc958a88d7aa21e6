"""Writes `mentions`, and where each note's sections lie."""

import threading
from functools import lru_cache
from typing import TYPE_CHECKING

import polars as pl

from clintopics.schemas.manifest import Facts
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import PhrasesSettings, Settings
from clintopics.tasks.progress import log
from clintopics.tasks.workers import over_shards

if TYPE_CHECKING:
    from clintopics.tasks.phrases.extractor import Extractor

_SECTIONS = pl.Schema({"note": pl.Int32, "start": pl.Int32, "end": pl.Int32, "section": pl.String})
_ONE_AT_A_TIME = threading.Lock()  # a Dask worker's threads share one pipeline


def find_phrases(run: RunFolder, settings: Settings) -> None:
    if not settings.phrases.enabled:
        for part in run.parts():
            run.write("mentions", part, [])
            run.write_work("sections", part, _SECTIONS.to_frame())
        return
    found = list(over_shards("phrases", _find_in_shard, run, settings, run.parts()))
    _extractor.cache_clear()
    count = sum(mentions for mentions, _ in found)
    run.report(Facts(counts={"mentions": count}, resources=found[0][1]))
    log.info("phrases: %s mentions", f"{count:,}")


def _find_in_shard(run: RunFolder, settings: Settings, part: str) -> tuple[int, dict[str, str]]:
    notes = run.read("notes", part, ["note_id", "text"])
    blanked = run.read_work("blanked", part)["text"]
    mentions, sections = [], []
    with _ONE_AT_A_TIME:
        extractor, resources = _extractor(run, settings.phrases.model_dump_json())
        for number, (note_id, text) in enumerate(notes.iter_rows()):
            found = extractor.extract(text, blanked[number])
            mentions += [{"note_id": note_id, **mention} for mention in found.mentions]
            sections += [(number, *section) for section in found.sections]
    run.write("mentions", part, mentions)
    run.write_work("sections", part, pl.DataFrame(sections, _SECTIONS, orient="row"))
    return len(mentions), resources


@lru_cache(maxsize=1)
def _extractor(run: RunFolder, settings: str) -> tuple["Extractor", dict[str, str]]:
    """Built afresh for each run, since a worker outlives changes to the user's lexicons."""
    from clintopics.tasks.phrases.extractor import Extractor  # spaCy takes seconds to import
    from clintopics.tasks.phrases.lexicon import load_lexicon

    chosen = PhrasesSettings.model_validate_json(settings)
    if chosen.lexicons:
        load_lexicon.cache_clear()
    extractor = Extractor(chosen)
    return extractor, extractor.resources()
