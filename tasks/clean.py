"""The stage `clean`: blanks each note's placeholders, and finds its words. It deletes nothing.

It writes the work tables `blanked` and `words`.
"""

from importlib.metadata import version
from pathlib import Path

import polars as pl

from clintopics.schemas.roles import Affects
from clintopics.schemas.settings import Settings
from clintopics.tasks import versions
from clintopics.tasks.config.options import section_json_affecting
from clintopics.tasks.context import RunContext
from clintopics.tasks.note_cache import compute_new_notes
from clintopics.tasks.text.placeholders import Placeholders
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.digests import digest, file_digest


def clean(context: RunContext) -> None:
    """Cleans the notes that the cache does not have."""
    key = clean_key(context.settings)
    compute_new_notes(context, "clean", key, _clean_notes, tables=["blanked", "words"])


def clean_key(settings: Settings) -> str:
    """Returns a digest of all that decides a note's words."""
    stop_lists = [
        versions.STOP_LISTS.get(name) or file_digest(Path(name))
        for name in settings.clean.stopwords
    ]
    return digest(
        section_json_affecting(settings.clean, Affects.CLEAN),
        digest(*versions.CLEAN, *stop_lists),
        version("pystemmer"),
    )


def _clean_notes(context: RunContext, part: str, rows: pl.Series) -> dict[str, pl.DataFrame]:
    settings = context.settings.clean
    placeholders = Placeholders(settings.placeholders)
    texts = context.run.read("notes", part, ["text"])["text"].gather(rows)
    blanked = [placeholders.blank(text) for text in texts]
    return {
        "blanked": pl.DataFrame({"text": blanked}).with_row_index("note"),
        "words": WordFinder(settings).table(blanked),
    }
