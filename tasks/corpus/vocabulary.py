"""Chooses the words and phrases to model, and cuts every other term down to them."""

import json
from collections import Counter
from pathlib import Path
from typing import Self

import polars as pl

from clintopics.schemas.settings import CorpusSettings
from clintopics.schemas.tables import UNKNOWN_WORD

Phrase = tuple[str, ...]


class Cutter:
    def __init__(self, words: set[str], phrases: set[Phrase]) -> None:
        self._words, self._phrases = words, phrases

    def cut(self, words: Phrase, stops: list[bool]) -> list[Phrase]:
        """The longest modelled phrase within, the rightmost of equals; then the rest alike."""
        for length in range(len(words), 1, -1):
            for start in range(len(words) - length, -1, -1):
                end = start + length
                if words[start:end] in self._phrases:
                    before = self.cut(words[:start], stops[:start])
                    return [*before, words[start:end], *self.cut(words[end:], stops[end:])]
        lone = (word for word, stop in zip(words, stops, strict=True) if not stop)
        return [(word if word in self._words else UNKNOWN_WORD,) for word in lone]

    def save(self, folder: Path) -> None:
        terms = {"words": sorted(self._words), "phrases": sorted(self._phrases)}
        (folder / "terms.json").write_text(json.dumps(terms), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        terms = json.loads((folder / "terms.json").read_bytes())
        return cls(set(terms["words"]), set(map(tuple, terms["phrases"])))


class Vocabulary:
    def __init__(self, totals: pl.DataFrame, settings: CorpusSettings) -> None:
        common = totals.filter(pl.col("patients") >= settings.min_patients)
        common = common.sort("count", "term", descending=[True, False])
        is_phrase = pl.col("term").str.contains(" ", literal=True)
        # A spelling is shown, so it must pass too: "Fielding" has the stem of "field".
        spelt = pl.col("spelt") >= settings.min_patients
        words = common.filter(~is_phrase, spelt).head(settings.max_words - 1)
        labels = dict(words.select("term", "label").iter_rows())
        known = set(labels)
        phrases = common.filter(is_phrase)
        whole = [known.issuperset(term.split(" ")) for term in phrases["term"]]
        self._phrase_rows = phrases.filter(pl.Series(whole, dtype=pl.Boolean))
        plain = [" ".join(map(labels.__getitem__, t.split(" "))) for t in self._phrase_rows["term"]]
        label = pl.when(spelt).then("label").otherwise(pl.Series(plain, dtype=pl.String))
        self._phrase_rows = self._phrase_rows.with_columns(label=label)
        modelled = {tuple(term.split(" ")) for term in self._phrase_rows["term"]}
        # A stop word is modelled only if some phrase holds it.
        inside = list({word for phrase in modelled for word in phrase})
        self._word_rows = words.filter(~pl.col("stop") | pl.col("term").is_in(inside))
        self.cutter = Cutter(set(self._word_rows["term"]), modelled)

    def word_table(self, counts: Counter[Phrase], *, unknown_patients: int) -> pl.DataFrame:
        """`counts` are the training split's phrases as cut."""
        uses: Counter[str] = Counter()
        for phrase, count in counts.items():
            for word in phrase:
                uses[word] += count
        unknown = pl.DataFrame(
            {
                "word": UNKNOWN_WORD,
                "label": UNKNOWN_WORD,
                "patients": unknown_patients,
                "shown": False,
            }
        )
        words = self._word_rows.select(
            pl.col("term").alias("word"), "label", "patients", shown=~pl.col("stop")
        )
        table = pl.concat([unknown, words])
        column = pl.Series([uses[word] for word in table["word"]], dtype=pl.Int64)
        return table.with_columns(count=column).with_row_index("word_id")

    def phrase_table(self, counts: Counter[Phrase]) -> pl.DataFrame:
        uses = [counts[tuple(term.split(" "))] for term in self._phrase_rows["term"]]
        table = self._phrase_rows.select(
            "label",
            "patients",
            words=pl.col("term").str.split(" "),
            count=pl.Series(uses, dtype=pl.Int64),
        )
        return table.filter(pl.col("count") > 0)
