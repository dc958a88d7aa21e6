"""Grows concepts into phrases: side and site, qualifiers, head words and doses."""

import re

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.tables import BLANK
from clintopics.tasks.phrases.concepts import Concept
from clintopics.tasks.phrases.doses import find_dose
from clintopics.tasks.phrases.keys import term_key
from clintopics.tasks.phrases.note import Match, Mention, Note, Range, note_of
from clintopics.tasks.phrases.rules import DATA, items, read_rules

_LONGEST_PHRASE = 8  # tokens, without a dose or an "of"
_NO_SIDE = re.compile(r"(?:(?<![\w/.:-])1?\d(?:\.\d+)? ?L|\b[BLR] ?[/<>] ?[LR])\Z")  # 4 L, B/L, R>L


@Language.factory("clintopics_phrases")
class PhraseBuilder:
    """Reads each segment from the right, as the last word of an English noun phrase heads it."""

    def __init__(self, nlp: Language, name: str) -> None:
        rules = read_rules("grammar")
        ordinary = set(items(read_rules("ordinary")["adjectives"]))
        derived = (DATA / "adjectives.txt").read_text(encoding="utf-8").splitlines()
        sites = [word for word in derived if word not in ordinary and not word.startswith("#")]
        self._sites = {term_key(word): word for word in [*sites, *items(rules["sites"])]}
        self._modifiers = self._sites | {
            term_key(word): word for word in items(rules["qualifiers"])
        }
        self._modifiers |= {f"non{key}": f"non{word}" for key, word in self._modifiers.items()}
        self._spellings: dict[str, str] = rules["short_modifiers"]
        self._heads = {
            term_key(word): Concept(word, None, group)
            for group, words in rules["heads"].items()
            for word in items(words)
        }
        self._ordinals, self._measures, self._specimens = (
            set(items(rules[name])) for name in ("ordinals", "measures", "specimens")
        )
        self._takes = {group: set(items(groups)) for group, groups in rules["compounds"].items()}

    def __call__(self, doc: Doc) -> Doc:
        note = note_of(doc)
        ending_at = {match.end: match for match in note.matches}
        for segment in note.segments:
            mentions = self._join_sites(note, self._noun_phrases(note, segment, ending_at))
            _add_doses(note, mentions, segment)
            note.mentions += mentions
        return doc

    def _noun_phrases(
        self, note: Note, segment: Range, ending_at: dict[int, Match]
    ) -> list[Mention]:
        mentions = []
        first, end = segment
        while end > first:
            if end not in ending_at and note.keys[end - 1] not in self._heads:
                end -= 1
                continue
            mention = None
            after = note.keys[end] if end < segment[1] else ""
            if after == "like" and note.gap(end) == "-":
                end = ending_at[end].start if end in ending_at else end - 1  # "flu-like" is no flu
                continue
            if after == "post" and note.keys[end - 1] == "status" and end not in ending_at:
                end -= 1
                continue
            if match := ending_at.get(end):
                mention = self._grow(note, match, first, ending_at, bare_head=False)
            elif head := self._heads.get(note.keys[end - 1]):
                mention = self._grow(
                    note, Match(end - 1, end, head), first, ending_at, bare_head=True
                )
            if mention:
                mentions.append(mention)
            end = mention.start if mention else end - 1
        return mentions[::-1]

    def _grow(
        self, note: Note, core: Match, first: int, ending_at: dict[int, Match], *, bare_head: bool
    ) -> Mention | None:
        """A head word ("repair", "level") is a mention only after a site or another concept."""
        words, start, end = [core.concept.name], core.start, core.end
        group = core.concept.group
        specific = not bare_head
        if bare_head and core.concept.name in self._measures:
            measured = ending_at.get(start)
            if not measured or measured.concept.group == "anatomy":
                return None
        while start > first and end - start < _LONGEST_PHRASE and BLANK not in note.gap(start):
            key = note.keys[start - 1]
            before = ending_at.get(start)
            if before and (not specific or before.concept.group in self._takes[group]):
                words.append(before.concept.name)
                start = before.start
                if not specific:
                    core = _with_head(before, core)
                specific = True
            elif before and (before.end - before.start > 1 or key not in self._modifiers):
                break
            elif word := self._modifiers.get(key) or self._spelt_out(note, start - 1):
                if group == "drug" and not bare_head:
                    break  # "oral" and "daily" would only scatter a drug over many phrases
                if word in self._ordinals and (
                    group != "anatomy" or words[-1] in ("left", "right")
                ):
                    break
                if word in self._specimens and group == "disorder" and not bare_head:
                    break
                start -= 1
                if start > first and note.keys[start - 1] == "non" and BLANK not in note.gap(start):
                    word, start = f"non{word}", start - 1  # denies the modifier, not the concept
                words.append(word)
                if not specific and (key in self._sites or group == "anatomy"):
                    core, specific = Match(start, core.end, core.concept), True
            else:
                break
        phrase = " ".join(word for word in reversed(words) if word != "sided")
        return Mention(start, end, phrase, core) if specific else None

    def _spelt_out(self, note: Note, token: int) -> str | None:
        word, start = self._spellings.get(note.tokens[token]), note.starts[token]
        if word in ("left", "right") and _NO_SIDE.search(note.text, max(0, start - 8), start + 1):
            return None
        return word

    @staticmethod
    def _join_sites(note: Note, mentions: list[Mention]) -> list[Mention]:
        """Makes one phrase of "cellulitis of the right foot"."""
        joined: list[Mention] = []
        for mention in mentions:
            last = joined[-1] if joined else None
            if (
                last
                and mention.core.concept.group == "anatomy"
                and last.core.concept.group in ("disorder", "finding", "procedure")
                and last.end == last.core.end
                and note.keys[last.end : mention.start] in (["of"], ["of", "the"])
                and BLANK not in note.text[note.ends[last.end - 1] : note.starts[mention.start]]
            ):
                last.end, last.phrase = mention.end, f"{last.phrase} of {mention.phrase}"
            else:
                joined.append(mention)
        return joined


def _with_head(before: Match, head: Match) -> Match:
    """In "hernia repair" the two words are the concept; in "digoxin level", the drug is."""
    if before.concept.group in ("drug", "disorder") and head.concept.group in (
        "finding",
        "procedure",
    ):
        return before
    return Match(before.start, head.end, head.concept)


def _add_doses(note: Note, mentions: list[Mention], segment: Range) -> None:
    for number, mention in enumerate(mentions):
        if mention.core.concept.group != "drug" or mention.core.end != mention.end:
            continue
        first = mentions[number - 1].end if number else segment[0]
        following = mentions[number + 1] if number + 1 < len(mentions) else None
        room = first, following.start if following else segment[1]
        contested = following is not None and following.core.concept.group == "drug"
        if found := find_dose(note, (mention.start, mention.end), room, contested=contested):
            dose, (mention.start, mention.end) = found
            mention.phrase += f" {dose}"
