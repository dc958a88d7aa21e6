"""The terms to look for: public vocabularies, then our tables, then the user's, each winning."""

import gzip
import re
from collections.abc import Iterable, Iterator
from functools import cache

from clintopics.tasks.phrases.concepts import Concept
from clintopics.tasks.phrases.keys import term_key
from clintopics.tasks.phrases.rules import DATA, items, read_rules
from clintopics.tasks.phrases.user_lexicons import read_lexicon

VOCABULARIES = DATA / "vocabularies.tsv.gz"


class Lexicon:
    def __init__(self) -> None:
        self.terms: dict[str, Concept] = {}  # by key
        self.capitals: dict[str, Concept] = {}  # abbreviations that match only as written
        self.beginnings: set[str] = set()  # the keys' first words, first two words, ...

    def add(self, key: str, concept: Concept) -> None:
        self.terms[key] = concept
        while (key := key.rpartition(" ")[0]) and key not in self.beginnings:
            self.beginnings.add(key)

    def add_terms(self, terms: Iterable[tuple[str, Concept]]) -> None:
        """A term in capitals and one word long matches only in capitals."""
        for term, concept in terms:
            if re.fullmatch(r"[A-Z]{2,6}", term):
                self.capitals[term] = concept
            elif key := term_key(term):
                self.add(key, concept)
                self.capitals.pop(term.upper(), None)


@cache
def load_lexicon(user_lexicons: tuple[str, ...]) -> Lexicon:
    lexicon = Lexicon()
    with gzip.open(VOCABULARIES, "rt", encoding="utf-8") as file:
        for line in file:
            if not line.startswith("#"):
                concept_id, group, name, keys = line.rstrip("\n").split("\t")
                concept = Concept(name, concept_id, group)
                for key in keys.split("|"):
                    lexicon.add(key, concept)
    for word in items(read_rules("ordinary")["terms"]):
        lexicon.terms.pop(term_key(word), None)
    _add_own_terms(lexicon)
    for path in user_lexicons:
        lexicon.add_terms(read_lexicon(path))
    return lexicon


def _add_own_terms(lexicon: Lexicon) -> None:
    """Each keeps the public id of one of its terms, or gets an id of ours."""
    own: list[tuple[str, Concept]] = []
    renamed: dict[Concept, Concept] = {}
    for group, name, synonyms in _own_terms():
        keys = [term_key(term) for term in [name, *synonyms] if not term.isupper()]
        public = [lexicon.terms[key] for key in keys if key in lexicon.terms]
        own_id = "CLINTOPICS:" + re.sub(r"\W+", "-", name)
        concept = Concept(name, public[0].concept_id if public else own_id, group)
        own += [(term, concept) for term in [name, *synonyms]]
        renamed |= {old: concept for old in public if term_key(old.name) in keys}
    # Our wording also replaces the public one for synonyms that only the vocabulary lists.
    lexicon.terms = {key: renamed.get(concept, concept) for key, concept in lexicon.terms.items()}
    lexicon.add_terms(own)


def _own_terms() -> Iterator[tuple[str, str, list[str]]]:
    for path in sorted((DATA / "terms").glob("*.txt")):
        for line in path.read_text(encoding="utf-8").splitlines():
            name, equals, synonyms = line.partition("#")[0].partition("=")
            if equals:
                yield path.stem, name.strip(), items(synonyms)
            else:
                yield from ((path.stem, term, []) for term in items(name))
