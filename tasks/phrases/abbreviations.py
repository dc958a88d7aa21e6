"""Abbreviations: those that a note defines, and those whose meaning depends on their company."""

import warnings

from scispacy.abbreviation import AbbreviationDetector
from spacy.language import Language
from spacy.tokens import Doc

from clintopics.tasks.phrases.concepts import Concept
from clintopics.tasks.phrases.keys import term_key
from clintopics.tasks.phrases.lexicon import Lexicon
from clintopics.tasks.phrases.note import Note, Range, note_of
from clintopics.tasks.phrases.rules import items, read_rules

_LONGEST_DEFINITION = 12
_CUE_DISTANCE = 8


@Language.factory("clintopics_definitions")
class DefinitionFinder:
    """Runs scispaCy's detector, which is slow, only on the words before a bracketed candidate."""

    def __init__(self, nlp: Language, name: str) -> None:
        self._detector = AbbreviationDetector(nlp)

    def __call__(self, doc: Doc) -> Doc:
        note = note_of(doc)
        tokens = note.tokens
        if "(" not in note.text:
            return doc
        for start, end in note.segments:
            for i in range(start + 1, end - 2):
                if tokens[i] == "(" and tokens[i + 2] == ")" and _may_be_short(tokens[i + 1]):
                    first = i
                    while first > max(start, i - _LONGEST_DEFINITION) and note.keys[first - 1]:
                        first -= 1
                    self._detect(doc, note, first, i)
        return doc

    def _detect(self, doc: Doc, note: Note, first: int, bracket: int) -> None:
        short = note.tokens[bracket + 1]
        if first == bracket or short in note.definitions:
            return
        window = Doc(doc.vocab, words=note.tokens[first : bracket + 3])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # spaCy's, when no long form is found
            long_form, uses = self._detector.find(window[-2:-1], window)
        if uses and len(long_form) > 0 and len(long_form.text) > len(short):
            note.definitions[short] = (first + long_form.start, bracket)


def _may_be_short(token: str) -> bool:
    return 2 <= len(token) < 10 and token[0].isalpha() and sum(map(str.isupper, token)) >= 2


class AmbiguousAbbreviations:
    """Expands "MS" or "PT" only beside a cue, or in a note that also spells the sense out."""

    def __init__(self, lexicon: Lexicon) -> None:
        rules = read_rules("ambiguous")
        self._ordinary = set(items(rules["also_words"]))
        self.senses: dict[str, list[tuple[Concept, list[str]]]] = {
            short: [
                (lexicon.terms[term_key(name)], [f" {term_key(cue)} " for cue in items(cues)])
                for name, cues in senses.items()
            ]
            for short, senses in rules["senses"].items()
        }

    def resolve(self, note: Note, token: int, segment: Range, spelt: set[str]) -> Concept | None:
        short = note.tokens[token]
        start = max(segment[0], token - _CUE_DISTANCE)
        end = min(segment[1], token + _CUE_DISTANCE + 1)
        # In a cue, "it" stands for the abbreviation itself: "history of it".
        keys = [*note.keys[start:token], "it", *note.keys[token + 1 : end]]
        nearby = f" {' '.join(key or ',' for key in keys)} "
        if short in self._ordinary and all(not t.islower() for t in note.tokens[start:end]):
            # Among capitals "ALL" and "AS" are most likely words, so only adjacent cues count.
            found = [
                c
                for c, cues in self.senses[short]
                if any(" it " in q and q in nearby for q in cues)
            ]
        else:
            found = [c for c, cues in self.senses[short] if any(cue in nearby for cue in cues)]
            found = found or [c for c, _ in self.senses[short] if c.name in spelt]
        return found[0] if found else None
