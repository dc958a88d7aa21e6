"""Marks mentions as negated, uncertain, historical or about a relative.

This follows ConText (Harkema et al. 2009), with the cues of data/context.toml. A cue opens a
*scope*, forward or backward, and the mentions in the scope get the cue's context:

    Denies fever or chills, but has a cough.        Pneumonia was ruled out.
    cue    -------------->  stop                    <-------- cue

A scope ends with its segment, at a cue that stops it, or when the next mention is out of *reach*:
too many tokens away from the cue, or from the last mention in the scope.
"""

from collections import defaultdict
from dataclasses import dataclass

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.settings import CONTEXTS
from clintopics.tasks.phrases.note import Mention, Note, Span, note_of
from clintopics.tasks.phrases.rules import read_rules, split_list
from clintopics.tasks.phrases.terms import token_key

# What a cue can do. The head of data/context.toml explains each action.
_FORWARD_ACTIONS = ("forward", "next", "prefix")
_BACKWARD_ACTIONS = ("backward", "previous", "suffix")
_ACTIONS = (*_FORWARD_ACTIONS, *_BACKWARD_ACTIONS, "stop", "ignore")
_LIST_ACTIONS = ("forward", "backward")  # the scope of any other action ends at its first mention
# In tokens. The reach of "forward" is set for each context in data/context.toml.
_REACH_OF_ACTION = {"next": 1, "prefix": 0, "backward": 4, "previous": 4, "suffix": 0}


@dataclass(frozen=True, slots=True)
class _Cue:
    """What some words do to one context. The same words may be cues of several contexts."""

    context: str
    action: str


# A mention, or the cues of some words, with the start and end positions.
_Landmark = tuple[int, int, Mention | list[_Cue]]


class ContextMarker:
    """The step that fills each mention's `contexts`."""

    FACTORY = "clintopics_context"

    def __init__(self, nlp: Language, name: str) -> None:
        rules = read_rules("context")
        self._cues = _read_cues()
        self._cue_lengths = _lengths_by_first_word(list(self._cues))
        self._forward_reach = {context: rules[context]["reach"] for context in CONTEXTS}
        self._context_of_section = {
            section: context
            for context in CONTEXTS
            for section in split_list(rules[context]["sections"])
        }
        self._prepositions = set(split_list(rules["places"]))
        self._determiners = {_as_word(word) for word in split_list(rules["determiners"])}
        self._definite_determiners = {_as_word(word) for word in split_list(rules["definite"])}
        self._states = {_as_word(word) for word in split_list(rules["states"])}

    def __call__(self, doc: Doc) -> Doc:
        """Marks the mentions by the cues around them, by their wording and by their section."""
        note = note_of(doc)
        # Cues may hold punctuation, which has no key and so stands for itself.
        words = [key or token for key, token in zip(note.keys, note.tokens, strict=True)]
        self._mark_by_cues(note, words)
        self._affirm_sites(note, words)
        for mention, section in zip(note.mentions, note.mention_sections(), strict=True):
            if mention.phrase.startswith("no "):  # the lexicon names NKDA "no drug allergy"
                mention.phrase = mention.phrase.removeprefix("no ")
                mention.contexts.add("negated")
            if section in self._context_of_section:
                mention.contexts.add(self._context_of_section[section])
        return doc

    def _mark_by_cues(self, note: Note, words: list[str]) -> None:
        mention_starting_at = {mention.start: mention for mention in note.mentions}
        for segment in note.segments:
            if mention_starting_at.keys().isdisjoint(range(*segment)):
                continue
            landmarks = self._find_landmarks(words, segment, mention_starting_at)
            if all(isinstance(found, Mention) for _, _, found in landmarks):
                continue
            self._apply_scopes(landmarks, _FORWARD_ACTIONS)
            # A backward scope is a forward scope in the segment's mirror image.
            mirrored = [(-end, -start, found) for start, end, found in reversed(landmarks)]
            self._apply_scopes(mirrored, _BACKWARD_ACTIONS)

    def _find_landmarks(
        self, words: list[str], segment: Span, mention_starting_at: dict[int, Mention]
    ) -> list[_Landmark]:
        """Lists a segment's mentions and cues from left to right. None overlaps another."""
        landmarks: list[_Landmark] = []
        position, segment_end = segment
        while position < segment_end:
            if position in mention_starting_at:
                mention = mention_starting_at[position]
                landmarks.append((position, mention.end, mention))
                position = mention.end
                continue
            if words[position] in self._cue_lengths:
                cue = self._longest_cue(words, position, segment_end, mention_starting_at)
                if cue:
                    landmarks.append(cue)
                    _, position, _ = cue
                    continue
            position += 1
        return landmarks

    def _longest_cue(
        self, words: list[str], start: int, limit: int, mention_starting_at: dict[int, Mention]
    ) -> _Landmark | None:
        """Finds the longest cue at `start` that does not run into a mention."""
        for length in self._cue_lengths[words[start]]:
            end = start + length
            if end <= limit:
                wording = words[start:end]
            else:
                # A segment that ends without a full stop is read as if it had one.
                wording = words[start:limit] + ["."] * (end - limit)
                end = limit
            cues = self._cues.get(tuple(wording))
            if cues and mention_starting_at.keys().isdisjoint(range(start + 1, end)):
                return start, end, cues
        return None

    def _apply_scopes(self, landmarks: list[_Landmark], actions: tuple[str, ...]) -> None:
        """Walks the landmarks in order, and marks the mentions in the scopes of these actions."""
        # For each context with an open scope: where it ends so far, and the action that opened it.
        scopes: dict[str, tuple[int, str]] = {}
        for start, end, found in landmarks:
            if isinstance(found, Mention):
                for context in list(scopes):
                    scope_end, action = scopes.pop(context)
                    reach = _REACH_OF_ACTION.get(action, self._forward_reach[context])
                    if start - scope_end <= reach:
                        found.contexts.add(context)
                        if action in _LIST_ACTIONS:
                            scopes[context] = (end, action)
            else:
                # Stops come first, as the same words may close one scope and open the next.
                for cue in found:
                    if cue.action == "stop":
                        scopes.pop(cue.context, None)
                for cue in found:
                    if cue.action in actions:
                        scopes[cue.context] = (end, cue.action)

    def _affirm_sites(self, note: Note, words: list[str]) -> None:
        """Takes the negation off the sites that are not themselves absent.

        "No rash on arms, hands or feet" denies the rash. It does not deny the arms, nor the sites
        that are listed after them.
        """
        next_in_list = None  # where a site would start if it were listed after an affirmed one
        for mention in note.mentions:
            if "negated" not in mention.contexts or mention.group != "anatomy":
                continue
            is_next = mention.start == next_in_list
            is_listed = is_next and words[mention.start - 1] in (",", "and", "or")
            if is_listed or self._is_present_site(words, mention):
                mention.contexts.remove("negated")
                next_in_list = mention.end + 1

    def _is_present_site(self, words: list[str], site: Mention) -> bool:
        """Tells whether the words around a site show that the patient has it."""
        before = words[max(0, site.start - 3) : site.start]
        before_determiners = [word for word in before if word not in self._determiners]
        after = words[site.end : site.end + 2]

        if before_determiners[-2:] in (["absence", "of"], ["free", "of"]):
            return False
        if "absent" in after or "not" in after:
            return False
        if before_determiners and before_determiners[-1] in self._prepositions:
            return True  # "no fluid within the abdomen"
        if before and before[-1] in self._definite_determiners:
            return True  # "cannot move his arm"
        return bool(after) and after[0] in self._states  # "no distress, lungs clear"


Language.factory(ContextMarker.FACTORY, func=ContextMarker)


def _read_cues() -> dict[tuple[str, ...], list[_Cue]]:
    """Reads the cues of all contexts, by their words."""
    rules = read_rules("context")
    cues = defaultdict(list)
    for context in CONTEXTS:
        for action in _ACTIONS:
            wordings = split_list(rules[context].get(action, ""))
            if action == "stop":
                wordings += split_list(rules["stop"])  # these stop every context
            for wording in wordings:
                tokens = wording.replace("<comma>", ",").split()
                words = tuple(_as_word(token) for token in tokens)
                cues[words].append(_Cue(context, action))
    return dict(cues)


def _lengths_by_first_word(cues: list[tuple[str, ...]]) -> dict[str, list[int]]:
    """Lists, for each word that starts a cue, the lengths of those cues, the longest first."""
    lengths = defaultdict(set)
    for words in cues:
        lengths[words[0]].add(len(words))
    return {word: sorted(found, reverse=True) for word, found in lengths.items()}


def _as_word(token: str) -> str:
    return token_key(token) or token
