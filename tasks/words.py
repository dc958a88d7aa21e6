"""What a word is. Cleaning and the corpus must agree on it, for a note and for a phrase."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import Stemmer

from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import BUILT_IN_STOP_LISTS, CleanSettings

_LETTERS = r"[^\W\d_](?:[^\W_]|[\u0300-\u036f])*"
_WORD = re.compile(rf"{_LETTERS}(?:[-'’]{_LETTERS})*|\d+(?:[.,]\d+)*")
_STOP_LISTS = Path(__file__).parent / "data"


class Word(NamedTuple):
    word: str  # as modelled
    spelling: str  # as written, in lower case
    stop: bool  # a stop word or a bare number: kept only inside a phrase


class WordFinder:
    def __init__(self, settings: CleanSettings) -> None:
        self._stop_words = {
            _closed_up(_spelling(word)) for name in settings.stopwords for word in _stop_list(name)
        }
        self._stemmer = Stemmer.Stemmer("english") if settings.stem else None
        self._word = lru_cache(maxsize=200_000)(self._analyse)

    def find(self, text: str) -> Iterator[tuple[int, Word]]:
        """Each word with its offset."""
        return ((match.start(), self._word(match[0])) for match in _WORD.finditer(text))

    def _analyse(self, written: str) -> Word:
        spelling = _spelling(written)
        word = _closed_up(spelling)
        stop = word in self._stop_words or word[0].isdigit()
        if self._stemmer and not stop:
            word = self._stemmer.stemWord(word)
        return Word(word, spelling, stop)


def _spelling(written: str) -> str:
    return unicodedata.normalize("NFC", written).lower().replace("’", "'")


def _closed_up(spelling: str) -> str:
    """Makes one word of "follow-up" and "followup", and of "Crohn" and "Crohn's"."""
    return spelling.removesuffix("'s").replace("-", "")


def _stop_list(name: str) -> list[str]:
    path = _STOP_LISTS / f"{name}.txt" if name in BUILT_IN_STOP_LISTS else Path(name)
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError):
        raise SettingsError(
            f"Cannot read the stop list {name}. clean.stopwords takes "
            f"{', '.join(BUILT_IN_STOP_LISTS)}, or paths of UTF-8 files of words."
        ) from None
    return [word for line in lines for word in _WORD.findall(line.partition("#")[0])]
