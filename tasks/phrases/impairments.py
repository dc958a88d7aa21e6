"""Finds complaints in plain words: "trouble climbing", "unable to eat", "poor coordination"."""

from clintopics.tasks.phrases.note import Match, Note
from clintopics.tasks.phrases.rules import read_rules, split_list
from clintopics.tasks.phrases.terms import Concept, stem, term_key

_RULES = read_rules("grammar")["impairments"]
_ACTIVITIES = {stem(verb) for verb in split_list(_RULES["activities"])}
_FUNCTIONS = {term_key(noun): noun for noun in split_list(_RULES["functions"])}
_OPENINGS = {
    tuple(term_key(opening).split()): wording
    for wording, listing in _RULES["openings"].items()
    for opening in split_list(listing)
}
_LONGEST_OPENING = max(map(len, _OPENINGS))

IMPAIRMENT_WORDS = {opening[0] for opening in _OPENINGS}


def impairment_at(note: Note, start: int, limit: int) -> Match | None:
    """Matches an opening of data/grammar.toml, and the activity or function after it."""
    if note.keys[start] not in IMPAIRMENT_WORDS:
        return None
    for last in range(min(start + _LONGEST_OPENING, limit - 1), start, -1):
        wording = _OPENINGS.get(tuple(note.keys[start:last]))
        key = note.keys[last]
        if not wording or note.follows_placeholder(last):
            continue
        takes_verb = wording in ("inability to", "difficulty")
        if takes_verb and stem(key) in _ACTIVITIES:
            return Match(start, last + 1, Concept(f"{wording} {key}", None, "finding"))
        if wording != "inability to":
            for end in range(min(last + 2, limit), last, -1):
                function = _FUNCTIONS.get(" ".join(note.keys[last:end]))
                if function:
                    return Match(start, end, Concept(f"{wording} {function}", None, "finding"))
    return None
