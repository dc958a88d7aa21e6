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
        self._of_illness = term_keys(rules["illness_before"])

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
                self._follows_sign(note, match)
                or self._is_before_sign(note, match)
                or self._is_among_vaccines(note, match, neighbours)
            ):
                match.concept = vaccine
        for number in reversed(candidates):  # "varicella" and "vaccine" are one match
            match = matches[number]
            if match.concept.group == "drug" and self._is_before_sign(note, match):
                match.end += 1
                if matches[number + 1 : number + 2] and matches[number + 1].start < match.end:
                    match.end = matches.pop(number + 1).end
        return doc

    def _follows_sign(self, note: Note, match: Match) -> bool:
        """Tells whether this is "received the 2nd hep B", and not "received a flu diagnosis"."""
        segment_start, _ = note.segment_of(match.start) or (match.start, match.end)
        earliest = max(segment_start, match.start - 3)
        before = [key for key in note.keys[earliest : match.start] if key not in _FILLERS]
        if before == ["given"] and earliest == segment_start:  # "Given hepatitis B, we avoid it"
            return False
        if _next_key(note, match) in self._of_illness:
            return False
        return not self._before.isdisjoint([" ".join(before[-1:]), " ".join(before[-2:])])

    def _is_before_sign(self, note: Note, match: Match) -> bool:
        """Tells whether the next word is one such as "vaccine"."""
        is_sign = _next_key(note, match) in self._after
        return is_sign and note.is_unbroken(match.start, match.end + 1)

    def _is_among_vaccines(self, note: Note, match: Match, neighbours: list[Match]) -> bool:
        """Tells whether this is "DTaP, hep B", and not "after the flu vaccine, shingles"."""
        if _next_key(note, match) in self._of_illness:
            return False
        for other in neighbours:
            start, end = min(match.end, other.end), max(match.start, other.start)
            between = note.keys[start:end]
            if not other.concept.name.endswith(" vaccine") or not 0 < len(between) <= _NEAREST:
                continue
            ends_clause = note.keys[start - 1] in self._after and note.tokens[start:end] == [","]
            is_listed = _BETWEEN_ITEMS.issuperset(between) and not ends_clause
            if is_listed and note.is_unbroken(start - 1, end + 1):
                return True
        return False


Language.factory(VaccineFinder.FACTORY, func=VaccineFinder)


def _next_key(note: Note, match: Match) -> str | None:
    """Returns the key of the token after a match, or None at the end of the note."""
    return note.keys[match.end] if match.end < len(note.keys) else None
