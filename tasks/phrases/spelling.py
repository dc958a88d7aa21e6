"""Corrects the keys of misspelt medical words, so that "diarhea" is found as diarrhea.

It is careful: a word is changed only if it is long, is no English or medical word, and is one edit
away from just one word of a common term.
"""

from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.resources import files

from symspellpy import SymSpell, Verbosity

_SHORTEST = 6  # letters of a misspelt word; the right one has at least one more
_CACHE_SIZE = 300_000


@cache
def english_words() -> dict[str, int]:
    """Returns the rank of each of 80,000 English words, from 0 for the commonest."""
    listing = (files("symspellpy") / "frequency_dictionary_en_82_765.txt").read_text("utf-8-sig")
    return {word: rank for rank, word in enumerate(listing.split()[::2])}


class Speller:
    """`known` are the words that are spelt rightly, and `common` those to which it corrects."""

    def __init__(self, known: set[str], common: Iterable[str]) -> None:
        self._known = known
        self._dictionary = SymSpell(max_dictionary_edit_distance=1)
        for word in common:
            if len(word) > _SHORTEST:
                self._dictionary.create_dictionary_entry(word, 1)
        self.correct = lru_cache(_CACHE_SIZE)(self._correct)

    def _correct(self, key: str) -> str:
        if len(key) < _SHORTEST or not key.isalpha() or self._is_word(key):
            return key
        near = [found.term for found in self._dictionary.lookup(key, Verbosity.CLOSEST)]
        if len(near) != 1:
            return key
        # Another start or ending makes another word: "aseptic", "aphasic", "neutropenic".
        (word,) = near
        has_other_ending = key[:-1] == word[:-1] and key[-1] in "cl"
        return key if key[0] != word[0] or has_other_ending else word

    def _is_word(self, key: str) -> bool:
        english = english_words()
        return key in self._known or key in english or f"{key}s" in english
