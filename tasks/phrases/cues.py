"""The cues of data/context.toml, such as "denies", and what each does to a context."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from clintopics.schemas.settings import CONTEXTS
from clintopics.tasks.phrases.rules import read_rules, split_list
from clintopics.tasks.phrases.terms import token_key

ALLERGEN = "allergen"  # a context that has no column of its own, and only clears `present`
ALL_CONTEXTS = (*CONTEXTS, ALLERGEN)

# What a cue can do. The head of data/context.toml explains each action.
FORWARD_ACTIONS = ("forward", "next", "prefix")
BACKWARD_ACTIONS = ("backward", "previous", "suffix")
_ACTIONS = (*FORWARD_ACTIONS, *BACKWARD_ACTIONS, "stop", "ignore")
# Said of a test, these do not deny that it was done.
RESULTS = ("negative", "neg", "ve", "nonreactive", "reactive")
_LONGEST_CUE = 7  # words
MARK = "<mark>"  # the word that stands in for a mark's tokens, and stops every scope


@dataclass(frozen=True, slots=True)
class Cue:
    """What some words do to one context. The same words may be cues of several contexts."""

    context: str
    action: str
    is_result: bool = False


def covers_cue(words: list[str]) -> bool:
    """Tells whether these keys are a cue and what it speaks of, as in "asthma ruled out"."""
    cues = read_cues()
    start = 0
    while start < len(words):
        end = min(len(words), start + _LONGEST_CUE)
        while end > start and tuple(words[start:end]) not in cues:
            end -= 1
        found = cues.get(tuple(words[start:end]), [])
        if end == len(words):
            found = [*found, *cues.get((*words[start:], "."), [])]
        for cue in found:
            looks_ahead = cue.action in ("forward", "next") and end < len(words)
            looks_back = cue.action in BACKWARD_ACTIONS and start > 0
            if cue.context != ALLERGEN and (looks_ahead or looks_back):
                return True
        start = max(end, start + 1)
    return False


def cue_words() -> set[str]:
    """Returns the keys of the cues of one word that open a scope, such as "denies"."""
    opening = (
        words for words, cues in read_cues().items() if any(c.action == "forward" for c in cues)
    )
    return {words[0] for words in opening if len(words) == 1}


@cache
def read_cues() -> dict[tuple[str, ...], list[Cue]]:
    """Reads the cues of all contexts, by their words.

    The longest cue at a place hides those inside it. So for the contexts that do not list it, it
    takes on their meaning: "no family history" still negates.
    """
    of_context = {context: _cues_of(context) for context in ALL_CONTEXTS}
    cues: dict[tuple[str, ...], list[Cue]] = defaultdict(list)
    for words in {words for listed in of_context.values() for words in listed}:
        for listed in of_context.values():
            cues[words] += listed.get(words) or _last_cue_inside(words, listed)
    return dict(cues)


def _cues_of(context: str) -> dict[tuple[str, ...], list[Cue]]:
    rules = read_rules("context")
    cues = defaultdict(list)
    for action in _ACTIONS:
        wordings = split_list(rules[context].get(action, ""))
        if action == "stop":
            wordings += [*split_list(rules["stop"]), MARK]  # these stop every context
        for wording in wordings:
            tokens = wording.replace("<comma>", ",").split()
            words = tuple(token if token == MARK else _as_word(token) for token in tokens)
            is_result = action != "forward" and any(word in RESULTS for word in words)
            cues[words].append(Cue(context, action, is_result))
    return cues


def _last_cue_inside(words: tuple[str, ...], listed: dict[tuple[str, ...], list[Cue]]) -> list[Cue]:
    found: list[Cue] = []
    start = 0
    while start < len(words):
        ends = [end for end in range(len(words), start, -1) if words[start:end] in listed]
        if ends:
            found = listed[words[start : ends[0]]]
        start = ends[0] if ends else start + 1
    return [cue for cue in found if cue.action in ("forward", "stop")]


def lengths_by_first_word(cues: list[tuple[str, ...]]) -> dict[str, list[int]]:
    """Lists, for each word that starts a cue, the lengths of those cues, the longest first."""
    lengths = defaultdict(set)
    for words in cues:
        lengths[words[0]].add(len(words))
    return {word: sorted(found, reverse=True) for word, found in lengths.items()}


def as_words(listing: str) -> set[str]:
    """Returns the words of one of the lists in data/, as cues match them."""
    return set(map(_as_word, split_list(listing)))


def _as_word(token: str) -> str:
    """Returns a token as cues match it: by its key, or as it is if it is punctuation."""
    return token_key(token) or token
