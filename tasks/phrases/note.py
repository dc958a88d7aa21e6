"""What the pipeline's components know of one note, in plain lists, which are fast to walk."""

from dataclasses import dataclass, field

from spacy.tokens import Doc

from clintopics.tasks.phrases.concepts import Concept

Range = tuple[int, int]  # token numbers, the end excluded


@dataclass(slots=True)
class Match:
    start: int
    end: int
    concept: Concept


@dataclass(slots=True)
class Mention:
    start: int
    end: int
    phrase: str
    core: Match
    contexts: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Note:
    """Tokens are the Doc's, less white space and the hyphens inside words."""

    text: str
    tokens: list[str]
    keys: list[str]  # empty for punctuation
    starts: list[int]
    ends: list[int]
    segments: list[Range] = field(default_factory=list)  # sentences, list items and headings
    sections: list[tuple[int, str]] = field(default_factory=list)  # each one's first token
    definitions: dict[str, Range] = field(default_factory=dict)  # an abbreviation's long form
    entities: list[Match] = field(default_factory=list)  # from the user's pipeline
    matches: list[Match] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)

    def gap(self, token: int) -> str:
        """The characters between this token and the one before."""
        return self.text[self.ends[token - 1] if token else 0 : self.starts[token]]


def note_of(doc: Doc) -> Note:
    note: Note = doc.user_data["clintopics"]
    return note
