"""The key by which terms match: blind to case, plurals, hyphens and British spelling."""

import re
import unicodedata
from functools import lru_cache

from clintopics.tasks.phrases.rules import read_rules

_RUN = re.compile(r"[^\W\d_]+|\d+(?:\.\d+)?|[/&%+]")
_POSSESSIVE = re.compile(r"['’]s\b")
_PLURAL_ABBREVIATION = re.compile(r"(?<=[A-Z]{2})s$")

_SPELLING = read_rules("spelling")
_IRREGULAR: dict[str, str] = _SPELLING["irregular"]
_PLURALS = [(re.compile(f"{ending}$"), singular) for ending, singular in _SPELLING["plurals"]]
_BRITISH = [(re.compile(british), american) for british, american in _SPELLING["british"]]
_ANY_BRITISH = re.compile("|".join(british for british, _ in _SPELLING["british"]))


def term_key(term: str) -> str:
    """Runs of letters or digits, joined by spaces; so any tokenisation gives the same key."""
    return " ".join(filter(None, map(token_key, term.split())))


@lru_cache(maxsize=300_000)
def token_key(token: str) -> str:
    plain = _POSSESSIVE.sub("", _PLURAL_ABBREVIATION.sub("", token).lower())
    if not plain.isascii():
        decomposed = unicodedata.normalize("NFKD", plain)
        plain = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    return " ".join(american(_singular(run)) for run in _RUN.findall(plain))


def american(text: str) -> str:
    if _ANY_BRITISH.search(text):
        for british, spelling in _BRITISH:
            text = british.sub(spelling, text)
    return text


def _singular(word: str) -> str:
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    if len(word) > 3 and word.endswith(("s", "ae")):
        for ending, singular in _PLURALS:
            if ending.search(word):
                return ending.sub(singular, word)
    return word
