"""Grows matches into mentions, by the word lists of data/grammar.toml.

An English noun phrase ends with its main word, so a mention is read from its last word leftwards.
That word is a match, or a *head word*: a general noun such as "repair" or "level", which is a
mention only after a site or a concept. To its left may stand:

    a qualifier         "chronic", "left"      "chronic cough"
    a site adjective    "hepatic", "lumbar"    "hepatic function"
    another match       "knee"                 "left knee effusion"

Qualifiers and site adjectives are together called *modifiers*. Afterwards a mention takes in a site
that follows it ("cellulitis of the right foot"), and a drug takes in its dose.
"""

import re

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.tables import BLANK
from clintopics.tasks.phrases.doses import add_doses
from clintopics.tasks.phrases.note import Match, Mention, Note, Span, note_of
from clintopics.tasks.phrases.rules import DATA, read_rules, split_list
from clintopics.tasks.phrases.terms import Concept, term_key

_LONGEST_PHRASE = 8  # tokens, without a dose or a site after "of"
_SIDES = ("left", "right")
# Text that ends with an L or R that is no side: "4 L", "B/L", "R>L".
_NOT_A_SIDE = re.compile(r"(?:(?<![\w/.:-])1?\d(?:\.\d+)? ?L|\b[BLR] ?[/<>] ?[LR])\Z")


class PhraseBuilder:
    """The step that fills `Note.mentions`."""

    FACTORY = "clintopics_phrases"

    def __init__(self, nlp: Language, name: str) -> None:
        rules = read_rules("grammar")
        sites = _by_key([*_derived_adjectives(), *split_list(rules["sites"])])
        modifiers = sites | _by_key(split_list(rules["qualifiers"]))
        denied_modifiers = {f"non{key}": f"non{word}" for key, word in modifiers.items()}

        self._site_adjectives = set(sites)
        self._modifiers = modifiers | denied_modifiers
        self._short_modifiers: dict[str, str] = rules["short_modifiers"]
        self._ordinals = set(split_list(rules["ordinals"]))
        self._measures = set(split_list(rules["measures"]))
        self._specimens = set(split_list(rules["specimens"]))
        self._head_words = {
            term_key(word): Concept(word, None, group)
            for group, listing in rules["heads"].items()
            for word in split_list(listing)
        }
        self._groups_allowed_before = {
            group: set(split_list(listing)) for group, listing in rules["compounds"].items()
        }

    def __call__(self, doc: Doc) -> Doc:
        """Builds the mentions of each segment."""
        note = note_of(doc)
        match_ending_at = {match.end: match for match in note.matches}
        for segment in note.segments:
            mentions = self._noun_phrases(note, segment, match_ending_at)
            mentions = _join_sites(note, mentions)
            add_doses(note, mentions, segment)
            note.mentions += mentions
        return doc

    def _noun_phrases(
        self, note: Note, segment: Span, match_ending_at: dict[int, Match]
    ) -> list[Mention]:
        """Reads a segment from the right, and grows a mention from each match or head word."""
        segment_start, segment_end = segment
        mentions = []
        end = segment_end
        while end > segment_start:
            key = note.keys[end - 1]
            if end not in match_ending_at and key not in self._head_words:
                end -= 1
                continue

            match = match_ending_at.get(end)
            next_key = note.keys[end] if end < segment_end else ""
            if next_key == "like" and note.gap_before(end) == "-":  # "flu-like" is no flu
                end = match.start if match else end - 1
                continue
            if match is None and key == "status" and next_key == "post":  # a cue, not a status
                end -= 1
                continue

            core = match or Match(end - 1, end, self._head_words[key])
            mention = self._grow(note, core, segment_start, match_ending_at, is_head_word=not match)
            if mention:
                mentions.append(mention)
                end = mention.start
            else:
                end -= 1
        mentions.reverse()
        return mentions

    def _grow(
        self,
        note: Note,
        core: Match,
        segment_start: int,
        match_ending_at: dict[int, Match],
        *,
        is_head_word: bool,
    ) -> Mention | None:
        """Extends a match or head word leftwards, for as long as the words there belong to it.

        Returns None for a head word that meets nothing specific, as in "the procedure".
        """
        start = core.start
        end = core.end
        group = core.concept.group
        words = [core.concept.name]  # from right to left
        is_specific = not is_head_word

        if is_head_word and core.concept.name in self._measures:
            measured = match_ending_at.get(start)
            if measured is None or measured.concept.group == "anatomy":
                return None

        while start > segment_start and end - start < _LONGEST_PHRASE:
            if note.follows_placeholder(start):
                break
            key = note.keys[start - 1]

            # Another match joins the phrase, or ends it unless it can be read as a modifier.
            match = match_ending_at.get(start)
            if match:
                if not is_specific or match.concept.group in self._groups_allowed_before[group]:
                    words.append(match.concept.name)
                    start = match.start
                    if not is_specific:
                        core = _core_with_head_word(match, core)
                        is_specific = True
                    continue
                if match.length > 1 or key not in self._modifiers:
                    break

            modifier = self._modifiers.get(key) or self._expand_short_modifier(note, start - 1)
            if not modifier or not self._may_modify(modifier, words[-1], group, is_head_word):
                break
            start -= 1
            if start > segment_start and _follows_non(note, start):
                modifier = f"non{modifier}"  # it denies the modifier, and not the concept
                start -= 1
            words.append(modifier)
            if not is_specific and (key in self._site_adjectives or group == "anatomy"):
                core = Match(start, end, core.concept)
                is_specific = True

        if not is_specific:
            return None
        words.reverse()
        phrase = " ".join([word for word in words if word != "sided"])  # "left-sided" is "left"
        return Mention(start, end, phrase, core)

    def _may_modify(self, modifier: str, next_word: str, group: str, is_head_word: bool) -> bool:
        """Tells whether a modifier may join a phrase of this group that starts with `next_word`."""
        if group == "drug" and not is_head_word:
            return False  # "oral" and "topical" would only scatter a drug over many phrases
        if modifier in self._ordinals and (group != "anatomy" or next_word in _SIDES):
            return False  # "left second toe", but not "second left deltoid" or "first seizure"
        if modifier in self._specimens and group == "disorder":
            return is_head_word  # "blood loss", but not "urine diabetes"
        return True

    def _expand_short_modifier(self, note: Note, position: int) -> str | None:
        """Spells out a token such as "R" or "4th". Returns None for any other token."""
        modifier = self._short_modifiers.get(note.tokens[position])
        if modifier in _SIDES:
            offset = note.start_offsets[position]
            if _NOT_A_SIDE.search(note.text, max(0, offset - 8), offset + 1):
                return None
        return modifier


Language.factory(PhraseBuilder.FACTORY, func=PhraseBuilder)


def _derived_adjectives() -> list[str]:
    """Reads the site adjectives that scripts/build_lexicon.py derived from the vocabularies."""
    ordinary = set(split_list(read_rules("ordinary")["adjectives"]))
    lines = (DATA / "adjectives.txt").read_text(encoding="utf-8").splitlines()
    return [word for word in lines if not word.startswith("#") and word not in ordinary]


def _by_key(words: list[str]) -> dict[str, str]:
    return {term_key(word): word for word in words}


def _follows_non(note: Note, position: int) -> bool:
    return note.keys[position - 1] == "non" and not note.follows_placeholder(position)


def _core_with_head_word(match: Match, head_word: Match) -> Match:
    """Decides what names the concept when a match stands before a head word.

    In "digoxin level" it is the drug alone, and likewise a disorder before a finding or a
    procedure. Otherwise it is both together, in the head word's group, as in "knee repair".
    """
    is_drug_or_disorder = match.concept.group in ("drug", "disorder")
    if is_drug_or_disorder and head_word.concept.group in ("finding", "procedure"):
        return match
    return Match(match.start, head_word.end, head_word.concept)


def _join_sites(note: Note, mentions: list[Mention]) -> list[Mention]:
    """Makes one mention of two such as "cellulitis" and "right foot", if "of" links them."""
    joined: list[Mention] = []
    for mention in mentions:
        if joined and _is_site_of(note, mention, joined[-1]):
            previous = joined[-1]
            previous.end = mention.end
            previous.phrase = f"{previous.phrase} of {mention.phrase}"
        else:
            joined.append(mention)
    return joined


def _is_site_of(note: Note, site: Mention, previous: Mention) -> bool:
    if site.group != "anatomy" or previous.group not in ("disorder", "finding", "procedure"):
        return False
    if previous.end != previous.core.end:  # it already ends with a site or a head word
        return False
    if note.keys[previous.end : site.start] not in (["of"], ["of", "the"]):
        return False
    between = note.text[note.end_offsets[previous.end - 1] : note.start_offsets[site.start]]
    return BLANK not in between
