"""Chooses the words and phrases to model, and cuts every other term down to them."""

import json
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from clintopics.models.notes import starts_of
from clintopics.schemas.settings import CorpusSettings
from clintopics.schemas.tables import UNKNOWN_WORD

Phrase = tuple[str, ...]  # one word or more

_TERMS_FILE = "terms.json"


class TermCutter:
    """Cuts terms down to the modelled words and phrases.

    If "chest pain" and "severe" are modelled, "severe chest pain" becomes those two. A word that
    is not modelled becomes <unk>, and a stop word that is left alone is dropped.
    """

    def __init__(self, words: set[str], phrases: set[Phrase]) -> None:
        self._words = words
        self._phrases = phrases
        self._rows = lru_cache(maxsize=200_000)(self._cut_term)

    def cut(self, terms: pl.DataFrame) -> pl.DataFrame:
        """Returns `note, phrase` in order, from a table of terms with `note, term, stops`.

        A phrase is written as a term is, with spaces between its words.
        """
        distinct = terms.unique("term", keep="first").select("term", "stops")
        pieces = [row for term, stops in distinct.iter_rows() for row in self._rows(term, stops)]
        by_term = pl.DataFrame(pieces, {"term": pl.String, "phrase": pl.String}, orient="row")
        cut = terms.select("note", "term").join(by_term, on="term", maintain_order="left_right")
        return cut.drop("term")

    def save(self, folder: Path) -> None:
        """Writes the modelled terms into a run's `models` folder."""
        terms = {"words": sorted(self._words), "phrases": sorted(self._phrases)}
        (folder / _TERMS_FILE).write_text(json.dumps(terms), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads what `save` wrote."""
        terms = json.loads((folder / _TERMS_FILE).read_bytes())
        return cls(set(terms["words"]), set(map(tuple, terms["phrases"])))

    def _cut_term(self, term: str, stops: str) -> list[tuple[str, str]]:
        """Returns `term, phrase` for each phrase that a term is cut into."""
        return [(term, " ".join(phrase)) for phrase in self._cut(term.split(" "), stops)]

    def _cut(self, words: list[str], stops: str) -> list[Phrase]:
        """Takes the longest modelled phrase, the rightmost of equals, and cuts the rest alike."""
        for length in range(len(words), 1, -1):
            for start in range(len(words) - length, -1, -1):
                end = start + length
                phrase = tuple(words[start:end])
                if phrase in self._phrases:
                    before = self._cut(words[:start], stops[:start])
                    after = self._cut(words[end:], stops[end:])
                    return [*before, phrase, *after]
        kept = [word for word, stop in zip(words, stops, strict=True) if stop == "0"]
        return [(word if word in self._words else UNKNOWN_WORD,) for word in kept]


def corpus_columns(phrases: pl.DataFrame, note_count: int) -> pl.DataFrame:
    """Returns the columns `words` and `phrase_lengths` of `corpus`, from what `cut` returns."""
    words = phrases["phrase"].str.split(" ").to_arrow()
    lengths = words.value_lengths().to_numpy().astype(np.int32)
    note_starts = np.searchsorted(phrases["note"].to_numpy(), np.arange(note_count + 1))
    word_starts = starts_of(lengths.astype(np.int64))[note_starts]
    return pl.DataFrame(
        {
            "words": pa.LargeListArray.from_arrays(word_starts, words.flatten()),
            "phrase_lengths": pa.LargeListArray.from_arrays(note_starts, lengths),
        }
    )


class Vocabulary:
    """The commonest words of enough patients, and the phrases of enough patients made of them."""

    def __init__(self, totals: pl.DataFrame, settings: CorpusSettings) -> None:
        """`totals` is the result of `tally.sum_tallies`."""
        common = totals.filter(pl.col("patients") >= settings.min_patients)
        common = common.sort("count", "term", descending=[True, False])
        is_phrase = pl.col("term").str.contains(" ", literal=True)
        # A spelling is shown, so it needs enough patients too: "Fielding" has the stem of "field".
        label_is_common = pl.col("label_patients") >= settings.min_patients

        words = common.filter(~is_phrase, label_is_common).head(settings.max_words - 1)
        word_labels = dict(words.select("term", "label").iter_rows())

        phrases = common.filter(is_phrase)
        phrase_words = pl.col("term").str.split(" ")
        all_known = phrase_words.list.eval(pl.element().is_in(list(word_labels))).list.all()
        phrases = phrases.filter(all_known)
        modelled = [tuple(term.split(" ")) for term in phrases["term"]]
        plain_labels = [" ".join(word_labels[word] for word in phrase) for phrase in modelled]
        plain_label = pl.Series(plain_labels, dtype=pl.String)
        self._phrases = phrases.with_columns(
            label=pl.when(label_is_common).then("label").otherwise(plain_label)
        )

        # A stop word is modelled only if some phrase holds it.
        in_phrases = list({word for phrase in modelled for word in phrase})
        self._words = words.filter(~pl.col("stop") | pl.col("term").is_in(in_phrases))
        self.cutter = TermCutter(set(self._words["term"]), set(modelled))

    def word_table(self, counts: Counter[str], *, unknown_patients: int) -> pl.DataFrame:
        """Returns the table `vocabulary`. `counts` are of the training split's phrases as cut."""
        uses: Counter[str] = Counter()
        for phrase, count in counts.items():
            for word in phrase.split(" "):
                uses[word] += count
        unknown = pl.DataFrame(
            {
                "word": UNKNOWN_WORD,
                "label": UNKNOWN_WORD,
                "patients": unknown_patients,
                "shown": False,
            }
        )
        words = self._words.select(
            word="term", label="label", patients="patients", shown=~pl.col("stop")
        )
        table = pl.concat([unknown, words])
        count_column = pl.Series([uses[word] for word in table["word"]], dtype=pl.Int64)
        return table.with_columns(count=count_column).with_row_index("word_id")

    def phrase_table(self, counts: Counter[str]) -> pl.DataFrame:
        """Returns the table `phrases`, without those that only occur inside longer ones."""
        uses = [counts[term] for term in self._phrases["term"]]
        table = self._phrases.select(
            "label",
            "patients",
            words=pl.col("term").str.split(" "),
            count=pl.Series(uses, dtype=pl.Int64),
        )
        return table.filter(pl.col("count") > 0)
