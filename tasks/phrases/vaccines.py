"""Tells a vaccine from the illness that it is named after: "got hep B and DTaP"."""

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.tasks.phrases.lexicon import load_lexicon
from clintopics.tasks.phrases.note import Match, Note, note_of
from clintopics.tasks.phrases.rules import read_rules
from clintopics.tasks.phrases.terms import term_key, term_keys

_BETWEEN_ITEMS = {"", "and", "&", "/", "+"}  # as keys, so a comma is empty
_FILLERS = ("the", "a", "his", "her", "1 st", "2 nd", "3 rd", "first", "second", "third")
_NEAREST = 3  # tokens between two items of a list


class VaccineFinder:
    """The step that turns matches of illnesses into their vaccines, where those are meant."""

    FACTORY = "clintopics_vaccines"

    def __init__(self, nlp: Language, name: str) -> None:
        rules = read_rules("ambiguous")["vaccines"]
        terms = load_lexicon((), builtin=True).terms
        self._vaccine_of = {
            terms[term_key(illness)].name: terms[term_key(vaccine)]
            for illness, vaccine in rules["of_illness"].items()
        }
        self._before = term_keys(rules["before"])
        self._after = term_keys(rules["after"])

    def __call__(self, doc: Doc) -> Doc:
        """Reads the matches forwards and backwards, since a list's sign may be at either end."""
        note = note_of(doc)
        matches = note.matches
        candidates = [
            n for n, match in enumerate(matches) if match.concept.name in self._vaccine_of
        ]
        for number in [*candidates, *reversed(candidates)]:
            match = matches[number]
            vaccine = self._vaccine_of.get(match.concept.name)
            neighbours = matches[max(0, number - 1) : number + 2]
            if vaccine and (
                self._has_sign(note, match) or _is_among_vaccines(note, match, neighbours)
            ):
                match.concept = vaccine
        for number in reversed(candidates):  # "varicella" and "vaccine" are one match
            match = matches[number]
            if match.concept.group == "drug" and self._is_before_sign(note, match):
                match.end += 1
                if matches[number + 1 : number + 2] and matches[number + 1].start < match.end:
                    match.end = matches.pop(number + 1).end
        return doc

    def _has_sign(self, note: Note, match: Match) -> bool:
        before = [
            key for key in note.keys[max(0, match.start - 3) : match.start] if key not in _FILLERS
        ]
        follows_sign = not self._before.isdisjoint([" ".join(before[-1:]), " ".join(before[-2:])])
        return follows_sign or self._is_before_sign(note, match)

    def _is_before_sign(self, note: Note, match: Match) -> bool:
        return not self._after.isdisjoint(note.keys[match.end : match.end + 1])


Language.factory(VaccineFinder.FACTORY, func=VaccineFinder)


def _is_among_vaccines(note: Note, match: Match, neighbours: list[Match]) -> bool:
    for other in neighbours:
        if other.concept.name.endswith(" vaccine"):
            between = slice(min(match.end, other.end), max(match.start, other.start))
            is_listed = (
                _BETWEEN_ITEMS.issuperset(note.keys[between]) and "." not in note.tokens[between]
            )
            if is_listed and 0 < len(note.keys[between]) <= _NEAREST:
                return True
    return False
