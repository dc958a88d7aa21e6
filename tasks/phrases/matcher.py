"""Finds the concepts in a note.

At each token, the first of these that applies makes a match:

1. the lexicon's longest term of several tokens: "shortness of breath"
2. a term that matches only in capitals: "MI"
3. a term of one token: "cough"
4. something that the patient cannot do: "unable to swim"
5. an ambiguous abbreviation, if its neighbours or the rest of the note tell its sense: "MS"
6. an unlisted word with a medical suffix: "zygomaticoplasty"

Misspelt words are corrected first. The entities of the user's pipeline are merged in afterwards,
and the note's own definitions of abbreviations overrule all else.
"""

import re
from functools import lru_cache

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.tasks.phrases.abbreviations import (
    AmbiguousAbbreviations,
    LetterSeries,
    apply_definitions,
)
from clintopics.tasks.phrases.entities import follows_title, generic_words, merge_entities
from clintopics.tasks.phrases.impairments import IMPAIRMENT_WORDS, impairment_at
from clintopics.tasks.phrases.lexicon import Lexicon, load_lexicon
from clintopics.tasks.phrases.note import Match, Note, Span, matches_by_position, note_of
from clintopics.tasks.phrases.rules import read_rules, split_list
from clintopics.tasks.phrases.spelling import Speller, english_words
from clintopics.tasks.phrases.terms import NO_CONCEPT, Concept, stem, term_keys, token_key

_CACHE_SIZE = 300_000  # distinct tokens
_SHORTEST_SUFFIXED_WORD = 7  # letters
_LONGEST_BY_STEMS = 8  # tokens
_POSSESSIVES = ("'s", "'S", "’s", "'", "’")


class ConceptMatcher:
    """The step that fills `Note.matches`. `lexicons` are the paths of the user's lexicons.

    Words that only look medical get a match with NO_CONCEPT, which keeps later steps off them.
    """

    FACTORY = "clintopics_concepts"

    def __init__(self, nlp: Language, name: str, lexicons: list[str], builtin: bool) -> None:
        grammar = read_rules("grammar")
        self._lexicon = load_lexicon(tuple(lexicons), builtin=builtin)
        self._ambiguous = AmbiguousAbbreviations(
            load_lexicon((), builtin=True) if builtin else None
        )
        self._series = LetterSeries(load_lexicon((), builtin=True)) if builtin else None
        self._speller = _speller(self._lexicon)
        self._builtin = builtin
        self._first_stems = {stems[0] for stems in self._lexicon.by_stems}
        self._small_words = term_keys(grammar["small_words"])
        self._ordinary_words = term_keys(read_rules("ordinary")["terms"])
        self._salts = term_keys(grammar["salts"])
        self._suffixed_word = _suffix_pattern(grammar["suffixes"])
        # The answers depend on the lexicon, so each matcher has caches of its own.
        self._may_start_match = lru_cache(_CACHE_SIZE)(self._may_start_match_uncached)
        self._concept_by_suffix = lru_cache(_CACHE_SIZE)(self._concept_by_suffix_uncached)

    def __call__(self, doc: Doc) -> Doc:
        """Finds the note's matches, in order and without overlaps."""
        note = note_of(doc)
        note.keys = list(map(self._speller.correct, note.keys))
        matches: list[Match] = []
        ambiguous: list[tuple[int, Span]] = []
        for segment in note.segments:
            segment_matches, ambiguous_positions = self._scan(note, segment)
            matches += segment_matches
            for position in ambiguous_positions:
                ambiguous.append((position, segment))

        # These come last, because a later sentence may spell out their sense.
        names_in_note = {match.concept.name for match in matches}
        for position, segment in ambiguous:
            concept = self._ambiguous.resolve(note, position, segment, names_in_note)
            matches.append(Match(position, position + 1, concept or NO_CONCEPT))
        if self._series and (letters := list(self._series.find(note))):
            taken = matches_by_position(matches)
            matches += [letter for letter in letters if letter.start not in taken]
        matches.sort(key=lambda match: match.start)

        if note.entities:
            matches = merge_entities(note, matches)
        if note.definitions:
            matches = apply_definitions(note, matches)
        note.matches = matches
        return doc

    def _scan(self, note: Note, segment: Span) -> tuple[list[Match], list[int]]:
        """Reads a segment from the left. Returns its matches and its ambiguous positions."""
        start, end = segment
        # Before a hyphen, a token that starts no term may still be half of one: "hemi-paresis".
        candidates = [
            position
            for position, token in enumerate(note.tokens[start:end], start)
            if self._may_start_match(token) or note.text.startswith("-", note.end_offsets[position])
        ]

        matches = []
        ambiguous_positions = []
        matched_until = start
        for position in candidates:
            if position < matched_until:
                continue
            match = self._match_in_lexicon(note, position, end)
            if match is None and self._builtin:
                match = impairment_at(note, position, end)
            if match is None:
                if note.tokens[position] in self._ambiguous:
                    ambiguous_positions.append(position)
                    continue
                concept = self._concept_by_suffix(note.keys[position])
                if concept is None:
                    continue
                match = Match(position, position + 1, concept)
            if match.length == 1 and follows_title(note, position):
                match.concept = NO_CONCEPT
            if self._is_followed_by_its_salt(note, match, end):
                match.end += 1
            matches.append(match)
            matched_until = match.end
        return matches, ambiguous_positions

    def _may_start_match_uncached(self, token: str) -> bool:
        """Tells whether any match can start with this token. For most tokens none can."""
        key = self._speller.correct(token_key(token))
        if not key:
            return False
        return (
            key in self._lexicon.terms
            or key in self._lexicon.prefixes
            or token in self._lexicon.capitals
            or token.removesuffix("s") in self._lexicon.capitals
            or (bool(self._first_stems) and stem(key) in self._first_stems)
            or token in self._ambiguous
            or key in IMPAIRMENT_WORDS
            or self._concept_by_suffix(key) is not None
        )

    def _match_in_lexicon(self, note: Note, start: int, limit: int) -> Match | None:
        """Matches the longest term at `start`. Among single tokens, one in capitals wins."""
        match = self._longest_term(note, start, limit)
        if match and match.end > start + 1:
            return match
        if self._first_stems and (by_stems := self._longest_by_stems(note, start, limit)):
            return by_stems
        token = note.tokens[start]
        capitals = self._lexicon.capitals
        concept = capitals.get(token) or capitals.get(token.removesuffix("s"))
        if concept:
            return Match(start, start + 1, concept)
        return match

    def _longest_term(self, note: Note, start: int, limit: int) -> Match | None:
        """Adds tokens to a key for as long as some term begins with it, but not past `limit`."""
        terms = self._lexicon.terms
        prefixes = self._lexicon.prefixes
        keys = note.keys

        key = keys[start]
        end = start + 1
        if end < limit and key + keys[end] in terms and note.gap_before(end) == "-":
            key += keys[end]  # "hemi-paresis" is "hemiparesis"
            end += 1

        longest = None
        while True:
            if key in terms:
                longest = Match(start, end, terms[key])
            if end == limit or key not in prefixes or note.follows_placeholder(end):
                return longest
            if keys[end]:
                key = f"{key} {keys[end]}"
            elif note.tokens[end] not in _POSSESSIVES:  # any other punctuation ends a term
                return longest
            end += 1

    def _longest_by_stems(self, note: Note, start: int, limit: int) -> Match | None:
        """Matches a term such as MedTagger's "ring ear" to "ringing in the ears"."""
        longest = None
        stems: tuple[str, ...] = ()
        for position in range(start, min(limit, start + _LONGEST_BY_STEMS)):
            key = note.keys[position]
            if not key or (stems and note.follows_placeholder(position)):
                break
            if key not in self._small_words:
                stems += (stem(key),)
                if stems in self._lexicon.by_stems:
                    longest = Match(start, position + 1, self._lexicon.by_stems[stems])
        return longest

    def _concept_by_suffix_uncached(self, key: str) -> Concept | None:
        """Makes a concept of a word with a medical suffix: any "-ectomy" is a procedure."""
        if not self._builtin or len(key) < _SHORTEST_SUFFIXED_WORD or key in self._ordinary_words:
            return None
        found = self._suffixed_word.fullmatch(key)
        if found is None:
            return None
        return Concept(key, None, group=str(found.lastgroup))

    def _is_followed_by_its_salt(self, note: Note, match: Match, limit: int) -> bool:
        """Tells whether the match is a drug and the next token names its salt.

        It does in "docusate sodium". In "heparin sodium chloride" it starts a second drug.
        """
        salt = match.end
        if match.concept.group != "drug" or salt == limit:
            return False
        if note.keys[salt] not in self._salts or note.gap_before(salt) != " ":
            return False
        if note.keys[salt - 1] in self._salts:  # a list, such as "sodium potassium"
            return False
        term_at_salt = self._longest_term(note, salt, limit)
        return term_at_salt is None or term_at_salt.length == 1


Language.factory(ConceptMatcher.FACTORY, func=ConceptMatcher)


def _suffix_pattern(suffixes: dict[str, str]) -> re.Pattern[str]:
    """Compiles a pattern for a stem and a suffix, which it captures under its group's name."""
    alternatives = []
    for group, listing in suffixes.items():
        endings = "|".join(split_list(listing))
        alternatives.append(f"(?P<{group}>{endings})")
    any_suffix = "|".join(alternatives)
    return re.compile(f"[a-z]{{3,}}?(?:{any_suffix})")


@lru_cache(maxsize=1)
def _speller(lexicon: Lexicon) -> Speller:
    """Corrects to the words of our own tables, and to the medical words that English lists."""
    words = set(" ".join(lexicon.terms).split())
    english = english_words()
    single_terms = [word for word in words if word in english and word in lexicon.terms]
    return Speller(words | generic_words(), sorted({*lexicon.common_words, *single_terms}))
