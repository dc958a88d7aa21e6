"""The stage `phrases`: finds the medical phrases in each note.

It writes the table `mentions`, and the work tables `mentions` and `sections`.
"""

import threading
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import PhrasesSettings
from clintopics.schemas.tables import TABLES
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.workers import map_shards
from clintopics.tasks.note_cache import compute_new_notes
from clintopics.tasks.phrases.resources import phrases_key, resource_versions

if TYPE_CHECKING:
    from clintopics.tasks.phrases.extractor import Extractor

# The columns of `mentions`, with the note's number in place of the first and the last, its ids.
_MENTIONS = pl.Schema([("note", pl.Int32()), *list(pl.Schema(TABLES["mentions"]).items())[1:-1]])
_SECTIONS = pl.Schema({"note": pl.Int32, "start": pl.Int32, "end": pl.Int32, "section": pl.String})
_EXTRACTOR_LOCK = threading.Lock()  # a Dask worker's threads share one spaCy pipeline


def find_phrases(context: RunContext) -> None:
    """Tags the notes that the cache does not have, and writes the mentions of all."""
    run = context.run
    key = phrases_key(context.settings)
    new = compute_new_notes(context, "phrases", key, _tag_new_notes, ["mentions", "sections"])
    _extractor_of_run.cache_clear()

    count = sum(map_shards("mentions", _write_mentions, context, run.parts(), in_threads=True))
    if context.settings.phrases.enabled:
        resources = resource_versions(context.settings.phrases)
        run.update_manifest(ManifestUpdate(counts={"mentions": count}, resources=resources))
        log.info("phrases: %s mention(s); %s note(s) tagged", f"{count:,}", f"{new:,}")


def load_extractor(settings: PhrasesSettings) -> "Extractor | None":
    """Builds the spaCy pipeline with the lexicons as they now are. None if phrases are off."""
    if not settings.enabled:
        return None
    from clintopics.tasks.phrases.extractor import Extractor  # spaCy takes seconds to import
    from clintopics.tasks.phrases.lexicon import load_lexicon

    if settings.lexicons:
        load_lexicon.cache_clear()
    return Extractor(settings)


def standard_wording(extractor: "Extractor | None", term: str) -> str | None:
    """Returns "syncope" for "fainted", or None if the term as a whole is no medical phrase."""
    mentions = extractor.extract(term, term).mentions if extractor else []
    is_whole = len(mentions) == 1 and mentions[0]["text"] == term.strip()
    return str(mentions[0]["phrase"]) if is_whole else None


def tag_notes(
    extractor: "Extractor | None", texts: Iterable[str], blanked: Iterable[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the mentions and the sections of the texts. Their column `note` numbers the texts."""
    mentions = []
    sections = []
    if extractor:
        for note, found in enumerate(map(extractor.extract, texts, blanked)):
            mentions += [{"note": note, **mention} for mention in found.mentions]
            sections += [(note, *section) for section in found.sections]
    return pl.DataFrame(mentions, _MENTIONS), pl.DataFrame(sections, _SECTIONS, orient="row")


def with_note_ids(mentions: pl.DataFrame, note_ids: pl.Series) -> pl.DataFrame:
    """Replaces each mention's note number by the note's id."""
    return mentions.drop("note").hstack([note_ids.gather(mentions["note"])])


def _write_mentions(context: RunContext, part: str) -> int:
    """Writes one shard's part of the table `mentions`, and returns its size."""
    run = context.run
    mentions = run.work.read("mentions", part)
    note_ids = run.read("notes", part, ["note_id"])["note_id"]
    run.write("mentions", part, with_note_ids(mentions, note_ids))
    return len(mentions)


def _tag_new_notes(context: RunContext, part: str, rows: pl.Series) -> dict[str, pl.DataFrame]:
    texts = context.run.read("notes", part, ["text"])["text"].gather(rows)
    blanked = context.run.work.read("blanked", part)["text"].gather(rows)
    with _EXTRACTOR_LOCK:
        settings_json = context.settings.phrases.model_dump_json()
        extractor = _extractor_of_run(str(context.run.path), settings_json)
        mentions, sections = tag_notes(extractor, texts, blanked)
    return {"mentions": mentions, "sections": sections}


@lru_cache(maxsize=1)
def _extractor_of_run(run_path: str, settings_json: str) -> "Extractor | None":
    """Builds one extractor for each run, since a worker outlives changes to the lexicons."""
    return load_extractor(PhrasesSettings.model_validate_json(settings_json))
