"""Marks mentions as negated, uncertain, historical or about a relative, after ConText.

A cue's scope runs forward or backward to the end of its segment, to a word that ends scopes, or
until too many words have passed since the last mention.
"""

from collections import defaultdict
from dataclasses import dataclass

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.settings import CONTEXTS
from clintopics.tasks.phrases.keys import token_key
from clintopics.tasks.phrases.note import Mention, Note, Range, note_of
from clintopics.tasks.phrases.rules import items, read_rules

_FORWARD = ("forward", "next", "prefix")
_BACKWARD = ("backward", "previous", "suffix")
_LISTS = ("forward", "backward")  # the other actions reach one mention
_REACH = {"next": 1, "prefix": 0, "backward": 4, "previous": 4, "suffix": 0}


@dataclass(frozen=True, slots=True)
class Cue:
    context: str
    action: str  # see context.toml


Event = tuple[int, int, Mention | list[Cue]]


@Language.factory("clintopics_context")
class ContextMarker:
    def __init__(self, nlp: Language, name: str) -> None:
        rules = read_rules("context")
        self._cues: dict[tuple[str, ...], list[Cue]] = defaultdict(list)
        for context in CONTEXTS:
            actions = rules[context] | {"stop": f"{rules['stop']}\n{rules[context]['stop']}"}
            for action in (*_FORWARD, *_BACKWARD, "stop", "ignore"):
                for cue in items(actions.get(action, "")):
                    words = cue.replace("<comma>", ",").split()
                    self._cues[tuple(map(_word, words))].append(Cue(context, action))
        self._lengths: dict[str, list[int]] = defaultdict(list)
        for key in sorted(self._cues, key=len, reverse=True):
            if len(key) not in self._lengths[key[0]]:
                self._lengths[key[0]].append(len(key))
        self._places = set(items(rules["places"]))
        self._determiners, self._definite, self._states = (
            set(map(_word, items(rules[name]))) for name in ("determiners", "definite", "states")
        )
        self._reach = {context: rules[context]["reach"] for context in CONTEXTS}
        self._of_section = {
            section: context
            for context in CONTEXTS
            for section in items(rules[context]["sections"])
        }

    def __call__(self, doc: Doc) -> Doc:
        note = note_of(doc)
        words = [key or token for key, token in zip(note.keys, note.tokens, strict=True)]
        starting_at = {mention.start: mention for mention in note.mentions}
        for segment in note.segments:
            inside = range(*segment)
            if starting_at.keys().isdisjoint(inside):
                continue
            events = self._events(words, segment, starting_at)
            if any(isinstance(event, list) for _, _, event in events):
                self._spread(events, _FORWARD)
                self._spread([(-end, -start, e) for start, end, e in reversed(events)], _BACKWARD)
        place_end = -2
        for mention, section in zip(note.mentions, mention_sections(note), strict=True):
            if "negated" in mention.contexts and mention.core.concept.group == "anatomy":
                listed = mention.start == place_end + 1 and words[place_end] in (",", "and", "or")
                if listed or self._is_place(words, mention):
                    mention.contexts.remove("negated")
                    place_end = mention.end
            if mention.phrase.startswith("no "):  # the lexicon's way to write NKDA
                mention.phrase = mention.phrase.removeprefix("no ")
                mention.contexts.add("negated")
            if section in self._of_section:
                mention.contexts.add(self._of_section[section])
        return doc

    def _is_place(self, words: list[str], site: Mention) -> bool:
        """Whether the site says where, or is described, rather than being absent itself."""
        near = words[max(0, site.start - 3) : site.start]
        before = [word for word in near if word not in self._determiners]
        after = words[site.end : site.end + 2]
        if before[-2:] in (["absence", "of"], ["free", "of"]) or {"absent", "not"} & {*after}:
            return False
        return not (
            self._places.isdisjoint(before[-1:])
            and self._definite.isdisjoint(near[-1:])
            and self._states.isdisjoint(after[:1])
        )

    def _events(
        self, words: list[str], segment: Range, starting_at: dict[int, Mention]
    ) -> list[Event]:
        events: list[Event] = []
        i, end = segment
        while i < end:
            if mention := starting_at.get(i):
                events.append((i, mention.end, mention))
                i = mention.end
                continue
            for length in self._lengths.get(words[i], ()):
                last = min(i + length, end)
                # A segment that ends without a full stop is read as if it had one.
                cues = self._cues.get((*words[i:last], *["."] * (i + length - last)))
                if cues and not any(j in starting_at for j in range(i + 1, last)):
                    events.append((i, last, cues))
                    i = last - 1
                    break
            i += 1
        return events

    def _spread(self, events: list[Event], actions: tuple[str, ...]) -> None:
        open_at: dict[str, tuple[int, str]] = {}  # where each open scope last grew, and how
        for start, end, event in events:
            if isinstance(event, Mention):
                for context, (position, action) in list(open_at.items()):
                    reached = start - position <= _REACH.get(action, self._reach[context])
                    if reached:
                        event.contexts.add(context)
                        open_at[context] = end, action
                    if not reached or action not in _LISTS:
                        del open_at[context]
                continue
            for cue in event:
                if cue.action == "stop":
                    open_at.pop(cue.context, None)
            for cue in event:
                if cue.action in actions:
                    open_at[cue.context] = end, cue.action


def _word(written: str) -> str:
    return token_key(written) or written


def mention_sections(note: Note) -> list[str | None]:
    sections: list[str | None] = []
    upcoming, current = note.sections[::-1], None
    for mention in note.mentions:
        while upcoming and upcoming[-1][0] <= mention.start:
            current = upcoming.pop()[1]
        sections.append(current)
    return sections
