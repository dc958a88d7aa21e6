"""Reads abbreviations that a note defines, and those whose meaning depends on their neighbours.

An abbreviation with only one meaning, such as "SOB", is simply a term of the lexicon.
"""

import re
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from scispacy.abbreviation import AbbreviationDetector
from spacy.language import Language
from spacy.tokens import Doc

from clintopics.tasks.phrases.lexicon import Lexicon
from clintopics.tasks.phrases.note import Match, Note, Span, matches_by_position, note_of
from clintopics.tasks.phrases.rules import read_rules, split_list
from clintopics.tasks.phrases.terms import NO_CONCEPT, Concept, american_spelling, term_key

_LONGEST_LONG_FORM = 12  # tokens
_CUE_DISTANCE = 8  # tokens on either side of an ambiguous abbreviation
_SERIES = re.compile(r"[/&](?<=\b[A-Za-z].)[A-Za-z](?:/[A-Za-z])*\b")  # from its first slash
_ITSELF = "it"  # stands for the abbreviation in a cue: "history of it"


class DefinitionFinder:
    """The step that fills `Note.definitions`, from text such as "atrial fibrillation (AF)".

    scispaCy's detector decides which words an abbreviation stands for. It is slow, so it sees
    only the words before a likely abbreviation in brackets.
    """

    FACTORY = "clintopics_definitions"

    def __init__(self, nlp: Language, name: str) -> None:
        self._detector = AbbreviationDetector(nlp)

    def __call__(self, doc: Doc) -> Doc:
        """Records the first definition of each abbreviation."""
        note = note_of(doc)
        if "(" not in note.text:
            return doc
        tokens = note.tokens
        for start, end in note.segments:
            for bracket in range(start + 1, end - 2):
                if tokens[bracket] != "(" or tokens[bracket + 2] != ")":
                    continue
                short_form = tokens[bracket + 1]
                if short_form in note.definitions or not _may_be_abbreviation(short_form):
                    continue
                long_form = self._find_long_form(doc, start, bracket)
                if long_form:
                    note.definitions[short_form] = long_form
        return doc

    def _find_long_form(self, doc: Doc, segment_start: int, bracket: int) -> Span | None:
        """Finds the words before an opening bracket that the token after it abbreviates."""
        note = note_of(doc)
        earliest = max(segment_start, bracket - _LONGEST_LONG_FORM)
        start = bracket
        while start > earliest and note.keys[start - 1]:
            start -= 1
        if start == bracket:
            return None

        window = Doc(doc.vocab, words=note.tokens[start : bracket + 3])
        short_form = window[-2:-1]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # spaCy's, when no long form is found
            long_form, uses = self._detector.find(short_form, window)
        if uses and len(long_form) > 0 and len(long_form.text) > len(short_form.text):
            return start + long_form.start, bracket
        return None


Language.factory(DefinitionFinder.FACTORY, func=DefinitionFinder)


def _may_be_abbreviation(token: str) -> bool:
    capitals = sum(letter.isupper() for letter in token)
    return 2 <= len(token) < 10 and token[0].isalpha() and capitals >= 2


def apply_definitions(note: Note, matches: list[Match]) -> list[Match]:
    """Returns the matches, with each abbreviation meaning what the note defines it to mean.

    After "mitral insufficiency (MI)", "MI" is no myocardial infarction. After "computer aided
    design (CAD)", whose long form is no concept, "CAD" is no concept either.
    """
    match_at = matches_by_position(matches)

    # Each defined abbreviation and its plural. A form that is itself defined wins over a plural.
    defined = {
        short_form: _concept_of_long_form(note, long_form, match_at)
        for short_form, long_form in note.definitions.items()
    }
    plurals = {f"{short_form}s": concept for short_form, concept in defined.items()}
    meanings = plurals | defined

    kept = [
        match for match in matches if match.length > 1 or note.tokens[match.start] not in meanings
    ]
    for start, end in note.segments:
        for position in range(start, end):
            concept = meanings.get(note.tokens[position])
            if concept is None:
                continue
            inside_longer_term = position in match_at and match_at[position].length > 1
            if not inside_longer_term:
                kept.append(Match(position, position + 1, concept))
    return sorted(kept, key=lambda match: match.start)


def _concept_of_long_form(
    note: Note, long_form: Span, match_at: dict[int, Match]
) -> Concept | None:
    """Returns the concept that a long form ends with, named with any words before it."""
    start, end = long_form
    last_match = match_at.get(end - 1)
    if last_match is None or last_match.concept is NO_CONCEPT:
        return None
    concept = last_match.concept
    if last_match.start <= start:
        return concept
    leading_words = " ".join(note.tokens[start : last_match.start]).lower()
    name = f"{american_spelling(leading_words)} {concept.name}"
    return Concept(name, concept.concept_id, concept.group)


@dataclass(frozen=True)
class _Sense:
    """One meaning of an ambiguous abbreviation."""

    concept: Concept
    cues: list[str]  # keys, with a space at either end so that only whole words are found
    is_usual: bool


class AmbiguousAbbreviations:
    """Chooses the sense of an abbreviation such as "MS" or "PT", by data/ambiguous.toml."""

    def __init__(self, lexicon: Lexicon | None) -> None:
        """Without the built-in lexicon, it knows no abbreviation."""
        rules = read_rules("ambiguous")
        self._also_words = set(split_list(rules["also_words"]))
        self._senses: dict[str, list[_Sense]] = {}
        if lexicon is None:
            return
        for abbreviation, senses in rules["senses"].items():
            self._senses[abbreviation] = []
            for term, listed_cues in senses.items():
                concept = lexicon.terms[term_key(term)] if term else NO_CONCEPT
                listed = split_list(listed_cues)
                cues = [f" {term_key(cue)} " for cue in listed if term_key(cue)]
                self._senses[abbreviation].append(_Sense(concept, cues, "*" in listed))

        for abbreviation in split_list(rules["any_case"]):
            for spelling in (abbreviation.lower(), f"{abbreviation}s"):
                self._senses[spelling] = self._senses[abbreviation]

    def __contains__(self, token: str) -> bool:
        """Tells whether the token, as written, is an ambiguous abbreviation."""
        return token in self._senses

    def resolve(
        self, note: Note, position: int, segment: Span, names_in_note: set[str]
    ) -> Concept | None:
        """Returns what the abbreviation at this position means, or None if nothing tells.

        That is its first sense with a cue nearby: "MS of the valve" is mitral stenosis. Failing
        that, it is the first sense in `names_in_note`, the concepts that the note spells out.
        Failing that too, it is its usual sense, if it has one.
        """
        abbreviation = note.tokens[position]
        senses = self._senses[abbreviation]
        segment_start, segment_end = segment
        start = max(segment_start, position - _CUE_DISTANCE)
        end = min(segment_end, position + _CUE_DISTANCE + 1)
        keys = [*note.keys[start:position], _ITSELF, *note.keys[position + 1 : end]]
        words = " ".join(key or "," for key in keys)
        nearby = f" {words} "

        # Among capitals, "ALL" and "AS" are most likely words. Only a cue that touches the
        # abbreviation then counts, as in "RELAPSED ALL".
        among_capitals = not any(token.islower() for token in note.tokens[start:end])
        likely_word = among_capitals and abbreviation in self._also_words

        for sense in senses:
            for cue in sense.cues:
                if cue in nearby and (not likely_word or f" {_ITSELF} " in cue):
                    return sense.concept
        if likely_word:
            return None
        for sense in senses:
            if sense.concept.name in names_in_note:
                return sense.concept
        return next((sense.concept for sense in senses if sense.is_usual), None)


class LetterSeries:
    """Reads shorthand such as "n/v/d" as a match for each letter."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._concepts = {
            letters: [lexicon.terms[term_key(term)] for term in split_list(terms)]
            for letters, terms in read_rules("ambiguous")["series"].items()
        }

    def find(self, note: Note) -> Iterator[Match]:
        """Yields a match for each letter of each series that data/ambiguous.toml lists."""
        for found in _SERIES.finditer(note.text):
            letters = found.start() - 1
            start = bisect_left(note.start_offsets, letters)
            concepts = self._concepts.get(note.text[letters : found.end()].lower(), [])
            end = start + 2 * len(concepts) - 1
            # The tokenizer may have cut them otherwise, or they may lie in a heading.
            if (
                concepts
                and note.end_offsets[end - 1 : end] == [found.end()]
                and note.segment_of(start)
            ):
                for position, concept in zip(range(start, end, 2), concepts, strict=True):
                    yield Match(position, position + 1, concept)
