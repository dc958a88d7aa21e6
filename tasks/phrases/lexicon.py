"""Builds the lexicon: all terms to look for, each with its concept.

It has three layers, and a later one wins where two have the same term:

1. the public vocabularies MeSH and DOID, in data/vocabularies.tsv.gz
2. our own tables, in data/terms
3. the user's lexicons, in the order of `phrases.lexicons`
"""

import gzip
import re
from collections.abc import Iterable, Iterator
from functools import cache

from clintopics.tasks.phrases.rules import DATA, read_rules, split_list
from clintopics.tasks.phrases.terms import Concept, term_key, term_keys
from clintopics.tasks.phrases.user_lexicons import read_lexicon

VOCABULARIES = DATA / "vocabularies.tsv.gz"

_ABBREVIATION = re.compile(r"[A-Z]{2,6}")


class Lexicon:
    """Terms and their concepts, arranged for finding the longest term at a place in a note."""

    def __init__(self) -> None:
        # The concept of each key.
        self.terms: dict[str, Concept] = {}
        # The concept of each abbreviation that matches only in capitals.
        self.capitals: dict[str, Concept] = {}
        # The beginnings of longer keys: "shortness" and "shortness of" for "shortness of breath".
        self.prefixes: set[str] = set()

    def add_key(self, key: str, concept: Concept) -> None:
        """Adds a term by its key, in place of any term with the same key."""
        self.terms[key] = concept
        prefix = key.rpartition(" ")[0]
        while prefix and prefix not in self.prefixes:
            self.prefixes.add(prefix)
            prefix = prefix.rpartition(" ")[0]

    def add_terms(self, terms: Iterable[tuple[str, Concept]]) -> None:
        """Adds terms as they are written. One of two to six capitals matches only in capitals."""
        for term, concept in terms:
            if _ABBREVIATION.fullmatch(term):
                self.capitals[term] = concept
                continue
            key = term_key(term)
            if key:
                self.add_key(key, concept)
                self.capitals.pop(term.upper(), None)  # or the earlier abbreviation would win


@cache
def load_lexicon(user_lexicons: tuple[str, ...]) -> Lexicon:
    """Loads the built-in terms, and those of the user's lexicons at these paths.

    The result is cached by the paths. Call `load_lexicon.cache_clear()` if a file may have changed.
    """
    lexicon = Lexicon()
    _add_vocabularies(lexicon)
    _add_own_terms(lexicon)
    for path in user_lexicons:
        lexicon.add_terms(read_lexicon(path))
    return lexicon


def _add_vocabularies(lexicon: Lexicon) -> None:
    """Adds the public terms, except those that are ordinary words in a note, such as "bed"."""
    with gzip.open(VOCABULARIES, "rt", encoding="utf-8") as file:
        for line in file:
            if line.startswith("#"):
                continue
            concept_id, group, name, keys = line.rstrip("\n").split("\t")
            concept = Concept(name, concept_id, group)
            for key in keys.split("|"):
                lexicon.add_key(key, concept)
    for key in term_keys(read_rules("ordinary")["terms"]):
        lexicon.terms.pop(key, None)


def _add_own_terms(lexicon: Lexicon) -> None:
    """Adds our tables. A concept keeps the public id of its first term that has one."""
    own_terms: list[tuple[str, Concept]] = []
    replacements: dict[Concept, Concept] = {}
    for group, name, synonyms in _read_own_tables():
        terms = [name, *synonyms]
        keys = [term_key(term) for term in terms if not term.isupper()]
        public_concepts = [lexicon.terms[key] for key in keys if key in lexicon.terms]
        if public_concepts:
            concept_id = public_concepts[0].concept_id
        else:
            concept_id = "CLINTOPICS:" + re.sub(r"\W+", "-", name)
        concept = Concept(name, concept_id, group)
        own_terms += [(term, concept) for term in terms]

        # If we list a public concept's own name, its other public synonyms take our wording too.
        for public in public_concepts:
            if term_key(public.name) in keys:
                replacements[public] = concept

    lexicon.terms = {key: replacements.get(old, old) for key, old in lexicon.terms.items()}
    lexicon.add_terms(own_terms)


def _read_own_tables() -> Iterator[tuple[str, str, list[str]]]:
    """Yields the group, the name and the synonyms of each concept in data/terms.

    A file is named after its group. A line is either one concept, "name = synonym, synonym", or
    a list of concepts without synonyms, "name, name".
    """
    for path in sorted((DATA / "terms").glob("*.txt")):
        group = path.stem
        for line in path.read_text(encoding="utf-8").splitlines():
            entry = line.partition("#")[0]
            if "=" in entry:
                name, synonyms = entry.split("=", maxsplit=1)
                yield group, name.strip(), split_list(synonyms)
            else:
                for name in split_list(entry):
                    yield group, name, []
