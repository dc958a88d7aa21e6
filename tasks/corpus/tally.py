"""Counts the patients behind each word and each piece of a phrase, without holding the corpus."""

import polars as pl

from clintopics.schemas.run_folder import RunFolder

_PAIRS_AT_ONCE = 2_000_000


class Tally:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._pairs = 0
        self._spellings: pl.DataFrame | None = None

    def add(self, part: str, terms: pl.DataFrame) -> None:
        """`terms` are a shard's training terms, with their `patient`."""
        distinct = terms.select("term").unique()
        pieces = pl.Series([_pieces(term) for term in distinct["term"]], dtype=pl.List(pl.String))
        pairs = (
            terms.join(distinct.with_columns(piece=pieces), on="term")
            .select("patient", term="piece")
            .explode("term")
            .group_by("patient", "term")
            .agg(count=pl.len().cast(pl.Int64))
        )
        self._run.write_work("pairs", part, pairs.sort("patient"))
        self._pairs += len(pairs)

        words = terms.select(
            "patient", term=pl.col("term").str.split(" "), label="spellings", stop="stops"
        ).explode("term", "label", "stop")
        phrases = terms.filter(pl.col("term").str.contains(" ", literal=True)).select(
            "patient", "term", "label", stop=False
        )
        uses = pl.concat([words, phrases]).unique().group_by("term", "label", "stop").len("uses")
        both = [uses] if self._spellings is None else [self._spellings, uses]
        self._spellings = pl.concat(both).group_by("term", "label", "stop").sum()

    def totals(self, patients: int) -> pl.DataFrame:
        """`term, count, patients, label, stop` of each word and each phrase seen whole."""
        assert self._spellings is not None
        step = -(-patients // (self._pairs // _PAIRS_AT_ONCE + 1))
        parts: list[pl.DataFrame] = []
        for first in range(0, patients, step):
            some = self._run.scan_work("pairs").filter(
                pl.col("patient").is_between(first, first + step, closed="left")
            )
            counted = some.group_by("term").agg(
                pl.col("count").sum(), patients=pl.col("patient").n_unique().cast(pl.Int64)
            )
            parts = [pl.concat([*parts, counted.collect()]).group_by("term").sum()]
        commonest = self._spellings.sort("uses", "label", descending=[True, False]).unique(
            "term", keep="first"
        )
        return parts[0].join(commonest.drop("uses"), on="term")


def _pieces(term: str) -> list[str]:
    words = term.split(" ")
    return [
        " ".join(words[start:end])
        for start in range(len(words))
        for end in range(start + 1, len(words) + 1)
    ]
