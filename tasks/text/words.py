"""What a word is. Cleaning and the corpus must agree on it, for a note and for a phrase."""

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

_LETTERS = r"[^\W\d_](?:[^\W_]|[\u0300-\u036f])*"
_WORD = re.compile(rf"({_LETTERS}(?:[-'’]{_LETTERS})*|\d+(?:[.,]\d+)*)")
_SENTENCE_END = r"[.!?;:\n\r]"
_STOP_LISTS = Path(__file__).parent / "data"


class Word(NamedTuple):
    word: str  # as modelled
    spelling: str  # as written, in lower case
    stop: bool  # a stop word or a bare number: kept only inside a phrase


class WordFinder:
    def __init__(self, settings: CleanSettings) -> None:
        self._stem: Callable[[str], str] = (
            Stemmer.Stemmer("english").stemWord if settings.stem else str
        )
        self._stop_words: set[str] = set()
        self._stop_stems: set[str] = set()  # the user's words stand for all their forms
        for name in settings.stopwords:
            words = {_closed_up(_spelling(word)) for word in _stop_list(name)}
            self._stop_words |= words
            self._stop_stems.update([] if name in BUILT_IN_STOP_LISTS else map(self._stem, words))
        self._word = lru_cache(maxsize=200_000)(self._analyse)

    def find(self, text: str) -> list[Word]:
        return list(map(self._word, _WORD.findall(text)))

    def table(self, texts: Sequence[str]) -> pl.DataFrame:
        """A row a word: `note` (which text), `start`, `end`, `opens` (a sentence), and Word's."""
        notes: list[int] = []
        gaps: list[str] = []
        written: list[str] = []
        for note, text in enumerate(texts):
            pieces = _WORD.split(text)
            gaps += pieces[:-1:2]
            written += pieces[1::2]
            notes += [note] * (len(pieces) // 2)
        columns = {"note": pl.Int32, "gap": pl.String, "written": pl.String}
        found = pl.DataFrame(dict(zip(columns, (notes, gaps, written), strict=True)), columns)
        distinct = found["written"].unique()
        schema = {"word": pl.String, "spelling": pl.String, "stop": pl.Boolean}
        analysed = pl.DataFrame(list(map(self._word, distinct)), schema, orient="row")
        gap, length = (pl.col(name).str.len_chars().cast(pl.Int32) for name in ("gap", "written"))
        return (
            found.with_columns(end=(gap + length).cum_sum().over("note"))
            .join(analysed.with_columns(distinct), on="written", maintain_order="left")
            .with_columns(
                start=pl.col("end") - length,
                opens=pl.col("gap").str.contains(_SENTENCE_END)
                | pl.col("note").is_first_distinct(),
            )
            .drop("gap", "written")
        )

    def _analyse(self, written: str) -> Word:
        spelling = _spelling(written)
        word = _closed_up(spelling)
        if word in self._stop_words or word[0].isdigit():
            return Word(word, spelling, stop=True)
        stem = self._stem(word)
        return Word(stem, spelling, stop=stem in self._stop_stems)


def _spelling(written: str) -> str:
    return unicodedata.normalize("NFC", written).lower().replace("’", "'")


def _closed_up(spelling: str) -> str:
    """Makes one word of "follow-up" and "followup", and of "Crohn" and "Crohn's"."""
    return spelling.removesuffix("'s").replace("-", "")


def stop_file(name: str) -> Path:
    return _STOP_LISTS / f"{name}.txt" if name in BUILT_IN_STOP_LISTS else Path(name)


def _stop_list(name: str) -> list[str]:
    try:
        lines = stop_file(name).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError):
        raise SettingsError(
            f"Cannot read the stop list {name}. clean.stopwords takes "
            f"{', '.join(BUILT_IN_STOP_LISTS)}, or paths of UTF-8 files of words."
        ) from None
    return [word for line in lines for word in _WORD.findall(line.partition("#")[0])]
