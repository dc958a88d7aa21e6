"""Writes `mentions`, and where each note's sections lie."""

import threading
from functools import lru_cache
from typing import TYPE_CHECKING

import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import PhrasesSettings, Settings
from clintopics.schemas.tables import TABLES
from clintopics.tasks.execution.progress import log
from clintopics.tasks.phrases.resources import recipe, resources
from clintopics.tasks.workspace.note_cache import over_new_notes
from clintopics.tasks.workspace.run_folder import RunFolder

if TYPE_CHECKING:
    from clintopics.tasks.phrases.extractor import Extractor

_SECTIONS = pl.Schema({"note": pl.Int32, "start": pl.Int32, "end": pl.Int32, "section": pl.String})
_MENTIONS = pl.DataFrame(TABLES["mentions"].empty_table()).drop("note_id", "run_id").schema
_ONE_AT_A_TIME = threading.Lock()  # a Dask worker's threads share one pipeline


def find_phrases(run: RunFolder, settings: Settings) -> None:
    made_by = recipe(settings.phrases, settings.clean.placeholders)
    new = over_new_notes("phrases", made_by, _find, run, settings)
    _extractor.cache_clear()
    count = 0
    for part in run.parts():
        found, ids = run.read_work("mentions", part), run.read("notes", part, ["note_id"])
        run.write("mentions", part, found.hstack(ids[found["note"]]).drop("note"))
        count += len(found)
    if settings.phrases.enabled:
        run.update_manifest(
            ManifestUpdate(counts={"mentions": count}, resources=resources(settings.phrases))
        )
        log.info("phrases: %s mention(s); %s note(s) tagged", f"{count:,}", f"{new:,}")


def _find(
    run: RunFolder, settings: Settings, part: str, notes: pl.Series
) -> dict[str, pl.DataFrame]:
    mentions, sections = [], []
    if settings.phrases.enabled:
        texts = run.read("notes", part, ["text"])["text"].gather(notes)
        blanked = run.read_work("blanked", part)["text"].gather(notes)
        with _ONE_AT_A_TIME:
            extractor = _extractor(run, settings.phrases.model_dump_json())
            for number, found in enumerate(map(extractor.extract, texts, blanked)):
                mentions += [{"note": number, **mention} for mention in found.mentions]
                sections += [(number, *section) for section in found.sections]
    return {
        "mentions": pl.DataFrame(mentions, pl.Schema({"note": pl.Int32(), **_MENTIONS})),
        "sections": pl.DataFrame(sections, _SECTIONS, orient="row"),
    }


@lru_cache(maxsize=1)
def _extractor(run: RunFolder, settings: str) -> "Extractor":
    """Built afresh for each run, since a worker outlives changes to the user's lexicons."""
    from clintopics.tasks.phrases.extractor import Extractor  # spaCy takes seconds to import
    from clintopics.tasks.phrases.lexicon import load_lexicon

    chosen = PhrasesSettings.model_validate_json(settings)
    if chosen.lexicons:
        load_lexicon.cache_clear()
    return Extractor(chosen)
