"""Concepts, their groups, and the keys by which terms are compared.

A key is blind to case, accents, plurals, possessives, hyphens and British spelling:

    "Crohn's Disease"   ->  "crohn disease"
    "Vitamin B-12"      ->  "vitamin b 12"
    "ischaemic oedema"  ->  "ischemic edema"

data/vocabularies.tsv.gz stores keys, so run scripts/build_lexicon.py again after changing how a
key is made.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache

import Stemmer

from clintopics.schemas.tables import GROUPS
from clintopics.tasks.phrases.rules import read_rules, split_list

# A run of letters, a number, or a sign that can be part of a term.
_KEY_PART = re.compile(r"[^\W\d_]+|\d+(?:\.\d+)?|[/&%+]")
_POSSESSIVE = re.compile(r"['’]s\b")
_PLURAL_OF_ABBREVIATION = re.compile(r"(?<=[A-Z]{2})s$")  # UTIs

_SPELLING = read_rules("spelling")
_IRREGULAR_PLURALS: dict[str, str] = _SPELLING["irregular"]
_PLURALS = [(re.compile(f"{ending}$"), singular) for ending, singular in _SPELLING["plurals"]]
_BRITISH = [(re.compile(british), american) for british, american in _SPELLING["british"]]
_ANY_BRITISH = re.compile("|".join(british for british, _ in _SPELLING["british"]))


@dataclass(frozen=True, slots=True)
class Concept:
    """What a term stands for. All synonyms have the same concept."""

    name: str  # the normalised wording, such as "shortness of breath"
    concept_id: str | None  # such as "MESH:D004417"; None unless a lexicon gives one
    group: str  # one of GROUPS


NO_CONCEPT = Concept("", None, "other")  # of words that only look medical: "on the other hand"


def term_key(term: str) -> str:
    """Returns the key of a term of one or more words.

    A key is the term's runs of letters or digits, joined by spaces. It is therefore the same
    however the term is cut into tokens.
    """
    keys = [token_key(word) for word in term.split()]
    return " ".join(key for key in keys if key)


def term_keys(listing: str) -> set[str]:
    """Returns the keys of the terms in one of the lists in data/."""
    return {term_key(term) for term in split_list(listing)}


@lru_cache(maxsize=300_000)
def token_key(token: str) -> str:
    """Returns the key of one token, which is empty for most punctuation."""
    plain = _PLURAL_OF_ABBREVIATION.sub("", token).lower()
    plain = _POSSESSIVE.sub("", plain)
    if not plain.isascii():
        plain = _without_accents(plain)
    return " ".join(american_spelling(_singular(part)) for part in _KEY_PART.findall(plain))


@lru_cache(maxsize=300_000)
def stem(key: str) -> str:
    """Returns the stem of one word's key, which is the same for "ring" and "ringing"."""
    return str(Stemmer.Stemmer("english", 0).stemWord(key))


def american_spelling(text: str) -> str:
    """Respells British medical words in lower-case text: "haematoma" becomes "hematoma"."""
    if _ANY_BRITISH.search(text):  # one search spares most words all the substitutions
        for british, american in _BRITISH:
            text = british.sub(american, text)
    return text


def group_of(labels: list[str]) -> str | None:
    """Translates the first label that data/groups.toml knows into one of our groups.

    A label is a UMLS semantic type ("T047"), a semantic group ("DISO"), an entity label
    ("DISEASE"), or the name of one of our groups.
    """
    for label in labels:
        group = _group_by_label().get(label.strip().upper())
        if group:
            return group
    return None


@cache
def _group_by_label() -> dict[str, str]:
    groups = {}
    for group, labels in read_rules("groups").items():
        for label in split_list(labels):
            groups[label.upper()] = group
    for group in GROUPS:
        groups[group.upper()] = group
    return groups


def _without_accents(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(letter for letter in decomposed if not unicodedata.combining(letter))


def _singular(word: str) -> str:
    if word in _IRREGULAR_PLURALS:
        return _IRREGULAR_PLURALS[word]
    if len(word) > 3 and word.endswith(("s", "ae")):
        for ending, singular in _PLURALS:
            if ending.search(word):
                return ending.sub(singular, word)
    return word
