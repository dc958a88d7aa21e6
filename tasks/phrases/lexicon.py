"""Builds the lexicon: all terms to look for, each with its concept.

It has three layers, and a later one wins where two have the same term:

1. the public vocabularies MeSH and DOID, in data/vocabularies.tsv.gz
2. our own tables, in data/terms
3. the user's lexicons, in the order of `phrases.lexicons`
"""

import gzip
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from clintopics.tasks.phrases.cues import covers_cue
from clintopics.tasks.phrases.entities import generic_words
from clintopics.tasks.phrases.rules import DATA, read_rules, split_list
from clintopics.tasks.phrases.spelling import english_words
from clintopics.tasks.phrases.terms import NO_CONCEPT, Concept, stem, term_key, term_keys
from clintopics.tasks.phrases.user_lexicons import Entry, is_medtagger, is_own_table, read_lexicon

VOCABULARIES = DATA / "vocabularies.tsv.gz"

_ABBREVIATION = re.compile(r"[A-Z]{2,6}")
_QUOTED = re.compile(r"`\w+`")  # matches only as it is written
_SAME_KIND = {"disorder": ["disorder", "finding"], "finding": ["disorder", "finding"]}
_LONGEST_UNMARKED_ABBREVIATION = 3  # letters; a shorter one has too many senses to be used at all
_RARE = 20_000  # the rank of an English word from which on it is unlikely to have an everyday sense


class Lexicon:
    """Terms and their concepts, arranged for finding the longest term at a place in a note."""

    def __init__(self) -> None:
        # The concept of each key.
        self.terms: dict[str, Concept] = {}
        # The concept of each word that matches only as it is written, as most abbreviations do.
        self.capitals: dict[str, Concept] = {}
        # The beginnings of longer keys: "shortness" and "shortness of" for "shortness of breath".
        self.prefixes: set[str] = set()
        # The concepts of terms that are listed by their stems and without small words.
        self.by_stems: dict[tuple[str, ...], Concept] = {}
        # The words of our own tables, which are the common ones.
        self.common_words: set[str] = set()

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
            if _ABBREVIATION.fullmatch(term) or _QUOTED.fullmatch(term):
                self.capitals[term.strip("`")] = concept
                continue
            key = term_key(term)
            if key:
                self.add_key(key, concept)
                self.capitals.pop(term.upper(), None)  # or the earlier abbreviation would win


@cache
def load_lexicon(user_lexicons: tuple[str, ...], *, builtin: bool = True) -> Lexicon:
    """Loads the built-in terms, and those of the user's lexicons at these paths.

    The result is cached by the paths. Call `load_lexicon.cache_clear()` if a file may have changed.
    """
    lexicon = Lexicon()
    if builtin:
        _add_vocabularies(lexicon)
        _add_own_terms(lexicon)
        idioms = split_list(read_rules("ordinary")["idioms"])
        lexicon.add_terms((idiom, NO_CONCEPT) for idiom in idioms)
    for path in user_lexicons:
        if is_medtagger(path):
            _add_dictionary(lexicon, read_lexicon(path))
        elif is_own_table(path):
            lexicon.add_terms(read_lexicon(path))
        else:
            _add_vocabulary(lexicon, read_lexicon(path))
    return lexicon


def _add_vocabulary(lexicon: Lexicon, entries: list[Entry]) -> None:
    """Adds a large vocabulary. If we list a concept's name, our synonyms become that concept too.

    A drug that we list keeps our wording, which is its ingredient without a salt.
    """
    kept = []
    replacements: dict[Concept, Concept] = {}
    for term, concept in entries:
        if not _is_specific(term):
            continue
        ours = lexicon.terms.get(term_key(concept.name))
        if ours and ours.group in _SAME_KIND.get(concept.group, [concept.group]):
            is_brand = ours.group == "drug" and ours.name != concept.name
            if is_brand:
                concept = Concept(ours.name, concept.concept_id, concept.group)
            else:
                replacements.setdefault(ours, concept)
        kept.append((term, concept))
    for table in (lexicon.terms, lexicon.capitals):
        table.update({key: replacements[old] for key, old in table.items() if old in replacements})
    lexicon.add_terms(kept)


def _is_specific(term: str) -> bool:
    """Tells whether a term of a large vocabulary is more than generic words, and covers no cue.

    A term of several words that we list too is one, such as "graft versus host disease".
    """
    key = term_key(term)
    words = key.split()
    if not generic_words().issuperset(words) and not covers_cue(words):
        return True
    return len(words) > 1 and key in load_lexicon((), builtin=True).terms


def _add_dictionary(lexicon: Lexicon, entries: list[Entry]) -> None:
    """Adds a MedTagger dictionary, whose terms are lemmas in lower case, often with only a code.

    All terms of a code get one wording, which is ours if we list any of them. Our own terms keep
    their meaning, since nothing marks the dictionary's "mri" or "cold" as one sense among several.
    """
    ours = load_lexicon((), builtin=True)
    our_concepts = _our_concepts(ours, entries)
    plainest = {
        concept.concept_id: concept.name
        for _, concept in sorted(entries, key=lambda entry: _oddness(entry[0]), reverse=True)
    }

    added: dict[str, Concept] = {}
    for term, concept in entries:
        key = term_key(term)
        code = concept.concept_id
        known = ours.terms.get(key) or ours.capitals.get(term.upper())
        if code and concept.name == term.lower():  # the dictionary gives it no name
            namesakes = sorted(our_concepts[code], key=lambda namesake: _oddness(namesake.name))
            namesake = known or max(namesakes, key=our_concepts[code].__getitem__, default=None)
            if namesake:
                concept = Concept(namesake.name, code, namesake.group)
            else:
                concept = Concept(plainest[code], code, concept.group)
        if known:
            if key in ours.terms and known in our_concepts[code]:
                added.setdefault(key, concept)
        elif " " in key and _is_specific(term):
            added.setdefault(key, concept)
            lexicon.by_stems.setdefault(tuple(map(stem, key.split())), concept)
        elif _is_specific(term) and english_words().get(key, _RARE) >= _RARE:
            if len(key) > _LONGEST_UNMARKED_ABBREVIATION:
                added.setdefault(key, concept)
            elif len(key) == _LONGEST_UNMARKED_ABBREVIATION:
                lexicon.capitals[term.upper()] = concept
    for key, concept in added.items():
        lexicon.add_key(key, concept)


def _oddness(term: str) -> tuple[bool, int]:
    """Sorts synonyms: first those that end in a noun such as "pain", and then by common words."""
    words = term.lower().split()
    last = load_lexicon((), builtin=True).terms.get(term_key(words[-1])) if words else None
    ends_in_site = last is None or last.group == "anatomy"
    return ends_in_site, sum(english_words().get(word, 5 * _RARE) for word in words)


def _our_concepts(lexicon: Lexicon, entries: list[Entry]) -> dict[str | None, Counter[Concept]]:
    """Counts, for each code of a dictionary, the concepts under which we list its terms."""
    counts: dict[str | None, Counter[Concept]] = defaultdict(Counter)
    for term, concept in entries:
        known = lexicon.terms.get(term_key(term))
        if known and known.group in _SAME_KIND.get(concept.group, [concept.group]):
            counts[concept.concept_id][known] += 1
    return counts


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
    for group, name, synonyms in read_own_tables():
        terms = [name, *synonyms]
        keys = [term_key(term) for term in terms if not term.isupper() and "`" not in term]
        lexicon.common_words.update(word for key in keys for word in key.split())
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


def read_own_tables() -> Iterator[tuple[str, str, list[str]]]:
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
