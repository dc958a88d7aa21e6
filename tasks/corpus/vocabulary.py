"""Chooses the words and phrases to model, and cuts every other term down to them."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, Self

import polars as pl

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

    def cut_notes(self, terms: pl.DataFrame, note_count: int) -> list[list[Phrase]]:
        """Returns each note's phrases, from a table of terms with `note, term, stops`."""
        distinct = terms.unique("term", keep="first").select("term", "stops")
        pieces = {term: self._cut(term.split(" "), stops) for term, stops in distinct.iter_rows()}
        notes: list[list[Phrase]] = [[] for _ in range(note_count)]
        for note, term in terms.select("note", "term").iter_rows():
            notes[note] += pieces[term]
        return notes

    def save(self, folder: Path) -> None:
        """Writes the modelled terms into a run's `models` folder."""
        terms = {"words": sorted(self._words), "phrases": sorted(self._phrases)}
        (folder / _TERMS_FILE).write_text(json.dumps(terms), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads what `save` wrote."""
        terms = json.loads((folder / _TERMS_FILE).read_bytes())
        return cls(set(terms["words"]), set(map(tuple, terms["phrases"])))

    def _cut(self, words: list[str], stops: list[bool]) -> list[Phrase]:
        """Takes the longest modelled phrase, the rightmost of equals, and cuts the rest alike."""
        for length in range(len(words), 1, -1):
            for start in range(len(words) - length, -1, -1):
                end = start + length
                phrase = tuple(words[start:end])
                if phrase in self._phrases:
                    before = self._cut(words[:start], stops[:start])
                    after = self._cut(words[end:], stops[end:])
                    return [*before, phrase, *after]
        kept = [word for word, stop in zip(words, stops, strict=True) if not stop]
        return [(word if word in self._words else UNKNOWN_WORD,) for word in kept]


def corpus_row(phrases: list[Phrase]) -> dict[str, list[Any]]:
    """Returns a note's phrases as the columns `words` and `phrase_lengths` of `corpus`."""
    return {
        "words": [word for phrase in phrases for word in phrase],
        "phrase_lengths": [len(phrase) for phrase in phrases],
    }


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

    def word_table(self, counts: Counter[Phrase], *, unknown_patients: int) -> pl.DataFrame:
        """Returns the table `vocabulary`. `counts` are of the training split's phrases as cut."""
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
        words = self._words.select(
            word="term", label="label", patients="patients", shown=~pl.col("stop")
        )
        table = pl.concat([unknown, words])
        count_column = pl.Series([uses[word] for word in table["word"]], dtype=pl.Int64)
        return table.with_columns(count=count_column).with_row_index("word_id")

    def phrase_table(self, counts: Counter[Phrase]) -> pl.DataFrame:
        """Returns the table `phrases`, without those that only occur inside longer ones."""
        uses = [counts[tuple(term.split(" "))] for term in self._phrases["term"]]
        table = self._phrases.select(
            "label",
            "patients",
            words=pl.col("term").str.split(" "),
            count=pl.Series(uses, dtype=pl.Int64),
        )
        return table.filter(pl.col("count") > 0)
