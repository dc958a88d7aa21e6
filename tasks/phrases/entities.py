"""Makes a trained model's entities safe to use beside the lexicon's matches.

Such a model also tags cues, headings, generic words and people's names. If "family history of HIV"
were one entity, the cue inside it would be lost, and the illness would become the patient's own.
"""

from functools import cache
from pathlib import Path

from clintopics.tasks.phrases.cues import cue_words
from clintopics.tasks.phrases.note import Match, Note, matches_by_position
from clintopics.tasks.phrases.rules import read_rules, site_adjectives, split_list
from clintopics.tasks.phrases.spelling import english_words
from clintopics.tasks.phrases.terms import Concept, american_spelling, term_keys, token_key

_LONGEST = 6  # tokens
_STOP_LISTS = Path(__file__).parents[1] / "text/data"


@cache
def function_words() -> set[str]:
    """Returns the keys of the words with which no entity starts or ends."""
    return _stop_words("english") | cue_words() | term_keys(read_rules("ordinary")["cues"]) | {""}


@cache
def generic_words() -> set[str]:
    """Returns the keys of the words that are no mention by themselves."""
    grammar = read_rules("grammar")
    ordinary = read_rules("ordinary")
    listings = [grammar["qualifiers"], *site_adjectives(), *grammar["heads"].values()]
    listings += [ordinary["terms"], ordinary["adjectives"], ordinary["generic"]]
    return function_words() | _stop_words("clinical") | term_keys("\n".join(listings))


def follows_title(note: Note, position: int) -> bool:
    """Tells whether this token is a name after a title, as in "Dr. Foley" or "Mrs Walker"."""
    if not note.tokens[position][0].isupper():
        return False
    before = [token for token in note.tokens[max(0, position - 2) : position] if token != "."]
    return bool(before) and before[-1].rstrip(".") in _titles()


def as_entity(note: Note, start: int, end: int, group: str) -> Match | None:
    """Returns a model's span as a match, without the cues and small words at its ends.

    Returns None if it is no medical phrase.
    """
    keys = note.keys
    small_words = function_words()
    while start < end and (keys[start] in small_words or keys[start].isdigit()):
        start += 1
    while start < end and keys[end - 1] in small_words:
        end -= 1
    segment = note.segment_of(start) if start < end else None
    if segment is None or end > segment[1] or end - start > _LONGEST:
        return None
    inner = range(start + 1, end)
    if any(not keys[i] or keys[i] in _breaks() or note.follows_placeholder(i) for i in inner):
        return None
    specific = [key for key in keys[start:end] if key not in generic_words() and key[0].isalpha()]
    if not specific or follows_title(note, start):
        return None
    written = note.text[note.start_offsets[start] : note.end_offsets[end - 1]]
    name = american_spelling(" ".join(written.lower().split()))
    if name.endswith(f"{keys[end - 1]}s") and keys[end - 1] in english_words():  # a plural
        name = name.removesuffix("s")
    return Match(start, end, Concept(name, None, group))


def merge_entities(note: Note, matches: list[Match]) -> list[Match]:
    """Merges the user's entities with our matches. Of two that overlap, the longer one is kept.

    Our match wins a tie. An entity takes the id of the match that ends where it ends, and also its
    group if it has none, since a pipeline such as en_core_sci_sm gives all the same label.
    """
    match_at = matches_by_position(matches)
    entities = []
    for entity in note.entities:
        inside = [match_at[i] for i in range(entity.start, entity.end) if i in match_at]
        concept = entity.concept
        if inside and inside[-1].end == entity.end:
            core = inside[-1].concept
            group = core.group if concept.group == "other" else concept.group
            entities.append(
                Match(entity.start, entity.end, Concept(concept.name, core.concept_id, group))
            )
        elif not inside and not (concept.group == "other" and _may_be_name(note, entity)):
            entities.append(entity)

    longest_first = sorted([*matches, *entities], key=lambda match: -match.length)
    taken: set[int] = set()
    kept = []
    for match in longest_first:
        positions = range(match.start, match.end)
        if taken.isdisjoint(positions):
            taken.update(positions)
            kept.append(match)
    return sorted(kept, key=lambda match: match.start)


def _may_be_name(note: Note, entity: Match) -> bool:
    return all(token[0].isupper() for token in note.tokens[entity.start : entity.end])


@cache
def _breaks() -> set[str]:
    return cue_words() | {"and", "or", "but", "history"}


@cache
def _titles() -> set[str]:
    return set(split_list(read_rules("ordinary")["titles"]))


def _stop_words(name: str) -> set[str]:
    """Returns the keys of a built-in stop list. Editing one thus also changes the mentions."""
    lines = (_STOP_LISTS / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return {token_key(word) for line in lines for word in line.partition("#")[0].split()}
