"""What the steps of extraction know about one note.

The steps share a `Note`, which travels with spaCy's `Doc`. It holds plain lists, because Python
walks them much faster than it walks spaCy's tokens.

A *position* counts the note's tokens, and an *offset* counts its characters. Every `end` is
exclusive.
"""

from bisect import bisect_right
from dataclasses import dataclass, field

from spacy.tokens import Doc

from clintopics.schemas.tables import BLANK
from clintopics.tasks.phrases.terms import Concept

Span = tuple[int, int]  # the start and end positions of some tokens in a row

_USER_DATA_KEY = "clintopics"


@dataclass(slots=True)
class Match:
    """Tokens that stand for a concept, such as "Cipro"."""

    start: int
    end: int
    concept: Concept

    @property
    def length(self) -> int:
        """The number of tokens."""
        return self.end - self.start


@dataclass(slots=True)
class Mention:
    """A match with the words that belong to it, such as "Cipro 500mg"."""

    start: int
    end: int
    phrase: str  # the normalised wording: "ciprofloxacin 500 mg"
    core: Match  # the part that names the concept: "Cipro"
    contexts: set[str] = field(default_factory=set)  # such as "negated"

    @property
    def group(self) -> str:
        """The group of the mention's concept."""
        return self.core.concept.group


@dataclass(slots=True)
class Note:
    """A note's tokens, and what the steps have found in them so far.

    White space and the hyphens inside words are no tokens.
    """

    text: str  # with the placeholders covered by BLANK

    # One item for each token.
    tokens: list[str]
    keys: list[str]  # empty for punctuation
    start_offsets: list[int]
    end_offsets: list[int]

    # Filled by the steps, in this order.
    segments: list[Span] = field(default_factory=list)
    sections: list[tuple[int, str]] = field(default_factory=list)  # where each starts, and its name
    definitions: dict[str, Span] = field(default_factory=dict)  # each abbreviation's long form
    entities: list[Match] = field(default_factory=list)  # from the user's pipeline
    matches: list[Match] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)

    def gap_before(self, position: int) -> str:
        """Returns the characters between this token and the one before it."""
        gap_start = self.end_offsets[position - 1] if position else 0
        return self.text[gap_start : self.start_offsets[position]]

    def starts_line(self, position: int) -> bool:
        """Tells whether this token is the first of its line."""
        gap = self.gap_before(position)
        return position == 0 or "\n" in gap or "\r" in gap

    def segment_of(self, position: int) -> Span | None:
        """Returns the segment of a token. A heading is in none."""
        begun = bisect_right(self.segments, position, key=lambda segment: segment[0])
        segment = self.segments[begun - 1] if begun else None
        return segment if segment and position < segment[1] else None

    def follows_placeholder(self, position: int) -> bool:
        """Tells whether a placeholder, such as [**Name**], stood just before this token."""
        return BLANK in self.gap_before(position)

    def is_unbroken(self, start: int, end: int) -> bool:
        """Tells whether these tokens are all of one segment, with no placeholder among them."""
        segment = self.segment_of(start)
        if segment is None or end > segment[1]:
            return False
        return not any(map(self.follows_placeholder, range(start + 1, end)))

    def starts_item(self, position: int) -> bool:
        """Tells whether this first token of a line is a bullet, or a number such as "1."."""
        if not self.keys[position]:
            return True
        token = self.tokens[position]
        following = self.tokens[position + 1 : position + 2]
        return token[0].isdigit() and (token[-1] == "." or following in (["."], [")"]))

    def mention_sections(self) -> list[str | None]:
        """Returns each mention's section, which is None before the first heading."""
        names = []
        current = None
        passed = 0
        for mention in self.mentions:
            while passed < len(self.sections) and self.sections[passed][0] <= mention.start:
                current = self.sections[passed][1]
                passed += 1
            names.append(current)
        return names


def matches_by_position(matches: list[Match]) -> dict[int, Match]:
    """Returns the match of each token that is in one."""
    return {position: match for match in matches for position in range(match.start, match.end)}


def attach_note(doc: Doc, note: Note) -> None:
    """Stores the note in the `Doc`, where the steps find it."""
    doc.user_data[_USER_DATA_KEY] = note


def note_of(doc: Doc) -> Note:
    """Returns the note that `attach_note` stored in the `Doc`."""
    note: Note = doc.user_data[_USER_DATA_KEY]
    return note
