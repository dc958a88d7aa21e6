"""Finds the mentions of a term that a user has typed, by how the run's own notes write it."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.phrases.stage import load_extractor, standard_wording
from clintopics.tasks.workspace.run_folder import RunFolder

if TYPE_CHECKING:
    from clintopics.tasks.phrases.extractor import Extractor

CLINICAL_GROUPS = ("disorder", "finding", "organism")  # what a patient has, and is not given

_NOT_PRESENT = ("negated", "uncertain", "historical", "relative")
# Where a narrower name ends in a broader one: after "acute ", or after a form such as "myo".
_BEFORE_BROADER_NAME = re.compile(r" |(?<=\w\wo)(?<!hypo)(?<!pseudo)-?(?=\w{8})")


def present_mentions(run: RunFolder, part: str = "*") -> pl.LazyFrame:
    """Returns the mentions of what the patient has now, each with the id of its `concept`.

    A phrase that no lexicon lists is a concept of its own.
    """
    mentions = run.scan("mentions", part).with_columns(concept=pl.coalesce("concept_id", "phrase"))
    if "present" in mentions.collect_schema():
        return mentions.filter("present")
    return mentions.filter(~pl.any_horizontal(_NOT_PRESENT))  # as the first release stored them


def search_key(text: pl.Expr) -> pl.Expr:
    """Returns a text without case, accents and punctuation, and with a space around each word."""
    plain = text.str.normalize("NFKD").str.to_lowercase().str.replace_all(r"\p{M}|['’]s\b", "")
    return pl.concat_str(pl.lit(" "), plain, pl.lit(" ")).str.replace_all(r"[^\p{L}\p{N}]+", " ")


def key_of(term: str) -> str:
    """Returns the `search_key` of one term."""
    key: str = pl.select(search_key(pl.lit(term))).item()
    return key


def broader_names(name: str) -> Iterator[str]:
    """Yields the endings of a disorder's name that may name a broader one."""
    for boundary in _BEFORE_BROADER_NAME.finditer(name):
        yield name[boundary.end() :]


class TermSearch:
    """Knows each way in which a run's notes write each phrase. `settings` are that run's."""

    def __init__(self, run: RunFolder, settings: PhrasesSettings) -> None:
        self._settings = settings
        forms = run.scan("mentions").group_by("text", "phrase", "group").len()
        keyed = forms.with_columns(
            written=search_key(pl.col("text")), standard=search_key(pl.col("phrase"))
        )
        self._forms = keyed.collect(engine="streaming")

    def phrases_of(self, term: str) -> list[str] | None:
        """Returns the standard phrases that count for a term, or None if it is not medical.

        "SOB" gives "shortness of breath" and "severe shortness of breath". "Pericarditis" also
        gives "myopericarditis", but "measles" does not give "measles vaccine".
        """
        phrases = self._phrases_holding(key_of(term))
        if phrases:
            return phrases
        wording = standard_wording(self._extractor, term)  # no note writes it in this way
        return self._phrases_holding(key_of(wording)) if wording else None

    def _phrases_holding(self, key: str) -> list[str]:
        meanings = self._forms.filter(written=key).group_by("standard").agg(pl.sum("len"))
        keys = [key, *meanings.sort("len", "standard")["standard"].tail(1)]
        standard = pl.col("standard")
        own_groups = set(self._forms.filter(standard.is_in(keys))["group"])
        if not own_groups or own_groups & set(CLINICAL_GROUPS):
            own_groups.update(CLINICAL_GROUPS)
        is_of_its_kind = pl.col("group").is_in(own_groups) | standard.str.ends_with(keys[-1])
        # A dose after a drug's name does not make it another thing.
        is_dosed = standard.str.contains(rf"^{keys[-1]}\d")
        holding = self._forms.filter(standard.str.contains_any(keys), is_of_its_kind | is_dosed)

        disorders = self._forms.filter(group="disorder").select("phrase", "standard").unique()
        narrower = [
            phrase
            for phrase, name in disorders.iter_rows()
            if any(f" {ending}" in keys for ending in broader_names(name))
        ]
        return sorted({*holding["phrase"], *narrower})

    @cached_property
    def _extractor(self) -> "Extractor | None":
        return load_extractor(self._settings)
