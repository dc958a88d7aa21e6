"""Splits text into words, stems them and marks the stop words.

Cleaning does this to notes and the corpus stage to phrases, and both must agree.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import polars as pl
import Stemmer

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import BUILT_IN_STOP_LISTS, CleanSettings

_LETTERS = r"[^\W\d_](?:[^\W_]|[\u0300-\u036f])*"  # a letter, then letters, digits and accents
_NUMBER = r"\d+(?:[.,]\d+)*"
_WORD = re.compile(rf"({_LETTERS}(?:[-'’]{_LETTERS})*|{_NUMBER})")
_SENTENCE_END = r"[.!?;:\n\r]"
_DATA = Path(__file__).parent / "data"


class Word(NamedTuple):
    """One word. "Follow-ups" gives Word("followup", "follow-ups", stop=False)."""

    word: str  # as modelled
    spelling: str  # as written, in lower case
    stop: bool  # a stop word or a bare number, which is kept only inside a phrase


_WORD_COLUMNS = {"word": pl.String, "spelling": pl.String, "stop": pl.Boolean}


class WordFinder:
    """Finds words by the settings of `clean`."""

    def __init__(self, settings: CleanSettings) -> None:
        self._stem: Callable[[str], str] = str
        if settings.stem:
            self._stem = Stemmer.Stemmer("english").stemWord
        self._stop_words: set[str] = set()
        self._stop_stems: set[str] = set()  # the user's words stand for all their forms
        for name in settings.stopwords:
            words = {_close_up(_spelling(word)) for word in _read_stop_list(name)}
            self._stop_words |= words
            if name not in BUILT_IN_STOP_LISTS:
                self._stop_stems.update(map(self._stem, words))
        self._analyse_cached = lru_cache(maxsize=200_000)(self._analyse)

    def find(self, text: str) -> list[Word]:
        """Returns the words of one text."""
        return [self._analyse_cached(written) for written in _WORD.findall(text)]

    def table(self, texts: Sequence[str]) -> pl.DataFrame:
        """Returns a row for each word of each text.

        The columns are `note` (the text's number), `start` and `end` (character offsets), `opens`
        (whether it is the first of a sentence), and the fields of `Word`.
        """
        notes: list[int] = []
        gaps: list[str] = []  # what stands before each word
        written: list[str] = []
        for note, text in enumerate(texts):
            pieces = _WORD.split(text)  # gap, word, gap, word, ..., gap
            gaps += pieces[:-1:2]
            written += pieces[1::2]
            notes += [note] * (len(pieces) // 2)
        words = pl.DataFrame(
            {"note": notes, "gap": gaps, "written": written},
            {"note": pl.Int32, "gap": pl.String, "written": pl.String},
        )

        distinct = words["written"].unique()
        analysed = pl.DataFrame(
            [self._analyse_cached(one) for one in distinct], _WORD_COLUMNS, orient="row"
        )
        gap_length = pl.col("gap").str.len_chars().cast(pl.Int32)
        length = pl.col("written").str.len_chars().cast(pl.Int32)
        opens = pl.col("gap").str.contains(_SENTENCE_END) | pl.col("note").is_first_distinct()
        return (
            words.with_columns(end=(gap_length + length).cum_sum().over("note"))
            .join(analysed.with_columns(distinct), on="written", maintain_order="left")
            .with_columns(start=pl.col("end") - length, opens=opens)
            .drop("gap", "written")
        )

    def _analyse(self, written: str) -> Word:
        spelling = _spelling(written)
        word = _close_up(spelling)
        if word in self._stop_words or word[0].isdigit():
            return Word(word, spelling, stop=True)
        stem = self._stem(word)
        return Word(stem, spelling, stop=stem in self._stop_stems)


def _spelling(written: str) -> str:
    return unicodedata.normalize("NFC", written).lower().replace("’", "'")


def _close_up(spelling: str) -> str:
    """Makes one word of "follow-up" and "followup", and of "Crohn" and "Crohn's"."""
    return spelling.removesuffix("'s").replace("-", "")


def _read_stop_list(name: str) -> list[str]:
    """Returns the words of a built-in list or of a file. A # starts a comment."""
    file = _DATA / f"{name}.txt" if name in BUILT_IN_STOP_LISTS else Path(name)
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError):
        raise SettingsError(
            f"Cannot read the stop list {name}. clean.stopwords takes "
            f"{', '.join(BUILT_IN_STOP_LISTS)}, or paths of UTF-8 files of words."
        ) from None
    return [word for line in lines for word in _WORD.findall(line.partition("#")[0])]
