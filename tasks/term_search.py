"""Finds the mentions of a term that a user has typed, by how the run's own notes write it."""

import polars as pl

from clintopics.tasks.workspace.run_folder import RunFolder

_NOT_PRESENT = ("negated", "uncertain", "historical", "relative")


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


class TermSearch:
    """Knows each way in which the notes write each phrase."""

    def __init__(self, run: RunFolder) -> None:
        forms = run.scan("mentions").group_by("text", "phrase").len()
        keyed = forms.with_columns(
            written=search_key(pl.col("text")), standard=search_key(pl.col("phrase"))
        )
        self._forms = keyed.collect(engine="streaming")

    def phrases_of(self, term: str) -> list[str]:
        """Returns the standard phrases that hold the term, or what it stands for in the notes.

        "SOB" gives "shortness of breath" and "severe shortness of breath".
        """
        keys = [key_of(term)]
        meanings = self._forms.filter(written=keys[0]).group_by("standard").agg(pl.sum("len"))
        keys.extend(meanings.sort("len", "standard")["standard"].tail(1))
        holding = self._forms.filter(pl.col("standard").str.contains_any(keys))
        return holding["phrase"].unique().sort().to_list()
