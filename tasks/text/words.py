"""Splits text into words, stems them and marks the stop words.

Cleaning does this to notes and the corpus stage to phrases, and both must agree.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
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
_DATE = re.compile(r"(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)\d+")  # of 15Mar04
_DATA = Path(__file__).parent / "data"


class Word(NamedTuple):
    """One word. "Follow-ups" gives Word("followup", "follow-ups", stop=False)."""

    word: str  # as modelled
    spelling: str  # as written, in lower case
    stop: bool  # a stop word, a bare number or a date, which is kept only inside a phrase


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
        starts: list[int] = []
        ends: list[int] = []
        for note, text in enumerate(texts):
            pieces = _WORD.split(text)  # gap, word, gap, word, ..., gap
            offsets = list(accumulate(map(len, pieces)))  # where each piece ends
            gaps += pieces[:-1:2]
            written += pieces[1::2]
            starts += offsets[:-1:2]
            ends += offsets[1::2]
            notes += [note] * (len(pieces) // 2)
        words = pl.DataFrame(
            {"note": notes, "gap": gaps, "start": starts, "end": ends},
            {"note": pl.Int32, "gap": pl.String, "start": pl.Int32, "end": pl.Int32},
        )

        places = {word: place for place, word in enumerate(dict.fromkeys(written))}
        distinct = pl.DataFrame(
            list(map(self._analyse_cached, places)), _WORD_COLUMNS, orient="row"
        )
        analysed = distinct[pl.Series(map(places.get, written), dtype=pl.UInt32)]
        opens = pl.col("gap").str.contains(_SENTENCE_END) | pl.col("note").is_first_distinct()
        # Stored caches have the columns in this order.
        return words.select("note", "end", *analysed, "start", opens=opens)

    def _analyse(self, written: str) -> Word:
        spelling = _spelling(written)
        word = _close_up(spelling)
        if word in self._stop_words or word[0].isdigit() or _DATE.fullmatch(word):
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
