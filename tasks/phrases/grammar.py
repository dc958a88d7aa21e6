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
from bisect import bisect_right
from itertools import pairwise

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.tables import BLANK
from clintopics.tasks.phrases.doses import add_doses, join_brands
from clintopics.tasks.phrases.entities import generic_words
from clintopics.tasks.phrases.grades import add_stages
from clintopics.tasks.phrases.lexicon import load_lexicon
from clintopics.tasks.phrases.note import Match, Mention, Note, Span, note_of
from clintopics.tasks.phrases.rules import read_rules, site_adjectives, split_list
from clintopics.tasks.phrases.spelling import english_words
from clintopics.tasks.phrases.terms import NO_CONCEPT, Concept, term_key, term_keys

_LONGEST_PHRASE = 8  # tokens, without a dose or a site after "of"
_SHORTEST_ADJECTIVE = 7  # letters of one that is not listed
_RARE = 10_000  # the rank of an English word
_SIDES = ("left", "right")
_PLACES_OF_FINDINGS = ("in", "on", "at", "over")
_FINDING_AT_SITE = re.compile(rf"(?P<finding>\w+) (?:{'|'.join(_PLACES_OF_FINDINGS)}) (?P<site>.+)")
_DETERMINERS = {"the", "his", "her", "my", "their", "both"}
_SHARED_HEADS = set(split_list(read_rules("grammar")["shared_heads"]))
_SITES_OF_COMPLAINTS = set(split_list(read_rules("grammar")["shared_sites"]))
_PLACES = set(split_list(read_rules("context")["places"]))  # "rash on the arm and back pain"
_SILENT_WORDS = {
    **dict.fromkeys(["disorder", "finding"], term_keys(read_rules("grammar")["silent"])),
    "drug": term_keys(read_rules("grammar")["silent_before_drugs"]),
    "procedure": term_keys(read_rules("grammar")["silent_before_procedures"]),
}
# Text that ends with an L or R that is no side: "4 L", "B/L", "R>L".
_NOT_A_SIDE = re.compile(r"(?:(?<![\w/.:-])1?\d(?:\.\d+)? ?L|\b[BLR] ?[/<>] ?[LR])\Z")


class PhraseBuilder:
    """The step that fills `Note.mentions`."""

    FACTORY = "clintopics_phrases"

    def __init__(self, nlp: Language, name: str, builtin: bool) -> None:
        """Head words belong to the built-in lexicon, as they make mentions without any match."""
        rules = read_rules("grammar")
        sites = _by_key(site_adjectives())
        modifiers = sites | _by_key(split_list(rules["qualifiers"]))
        denied_modifiers = {f"non{key}": f"non{word}" for key, word in modifiers.items()}

        self._site_adjectives = set(sites)
        self._modifiers = modifiers | denied_modifiers
        self._short_modifiers: dict[str, str] = rules["short_modifiers"]
        terms = load_lexicon((), builtin=True).terms if builtin else {}
        self._complaints = {
            adjective: terms[noun] for adjective, noun in rules["complaints"].items() if builtin
        }
        self._ordinals = set(split_list(rules["ordinals"]))
        self._measures = set(split_list(rules["measures"]))
        self._specimens = set(split_list(rules["specimens"]))
        self._head_words = {
            term_key(word): Concept(word, None, group)
            for group, listing in rules["heads"].items()
            for word in split_list(listing)
            if builtin
        }
        self._adjective_endings = tuple(split_list(rules["adjective_endings"]))
        self._groups_allowed_before = {
            group: set(split_list(listing)) for group, listing in rules["compounds"].items()
        }

    def __call__(self, doc: Doc) -> Doc:
        """Builds the mentions of each segment."""
        note = note_of(doc)
        matches = [match for match in note.matches if match.concept is not NO_CONCEPT]
        match_ending_at = {match.end: match for match in matches}
        head_words = self._head_words
        ends = sorted(
            {*match_ending_at, *(n for n, key in enumerate(note.keys, 1) if key in head_words)}
        )
        for segment in note.segments:
            own_ends = ends[bisect_right(ends, segment[0]) : bisect_right(ends, segment[1])]
            if not own_ends:
                continue
            mentions = self._noun_phrases(note, segment, own_ends, match_ending_at)
            mentions = _join_sites(note, mentions)
            _share_heads(note, mentions)
            add_stages(note, mentions, segment)
            join_brands(note, mentions)
            add_doses(note, mentions, segment)
            note.mentions += mentions
        return doc

    def _noun_phrases(
        self, note: Note, segment: Span, ends: list[int], match_ending_at: dict[int, Match]
    ) -> list[Mention]:
        """Grows a mention from each match or head word. They have these `ends`."""
        segment_start, segment_end = segment
        mentions = []
        read_from = segment_end  # the segment is read from the right
        for end in reversed(ends):
            if end > read_from:
                continue
            key = note.keys[end - 1]
            match = match_ending_at.get(end)
            next_key = note.keys[end] if end < segment_end else ""
            if next_key == "like" and note.gap_before(end) == "-":  # "flu-like" is no flu
                read_from = match.start if match else end
                continue
            if match is None and key == "status" and next_key == "post":  # a cue, not a status
                continue

            if match is None and note.tokens[end:segment_end] == [":"]:  # it heads a list
                continue

            core = match or Match(end - 1, end, self._head_words[key])
            mention = self._grow(note, core, segment_start, match_ending_at, is_head_word=not match)
            if mention:
                mentions.append(mention)
                read_from = mention.start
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
                    # "Swollen" alone is worded "swelling", but "swollen area" stays as it is.
                    is_adjective = match.length == 1 and match.concept.group == "finding"
                    adjective = self._modifiers.get(key) if is_adjective else None
                    words.append(adjective or match.concept.name)
                    start = match.start
                    if not is_specific:
                        core = _core_with_head_word(match, core)
                        is_specific = True
                    continue
                if match.length > 1 or key not in self._modifiers:
                    break

            modifier = self._modifiers.get(key) or self._expand_short_modifier(note, start - 1)
            if not modifier and is_specific and self._is_rare_adjective(note.tokens[start - 1]):
                modifier = key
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
        if group == "anatomy" and note.keys[start] in self._complaints and len(words) > 1:
            complaint = self._complaints[note.keys[start]]
            words = [*words[1:], complaint.name]
            core = Match(start, end, complaint)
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

    def _is_rare_adjective(self, token: str) -> bool:
        if len(token) < _SHORTEST_ADJECTIVE or not token.endswith(self._adjective_endings):
            return False
        is_rare = english_words().get(token, _RARE) >= _RARE
        return is_rare and token.isalpha() and token.islower() and token not in generic_words()

    def _expand_short_modifier(self, note: Note, position: int) -> str | None:
        """Spells out a token such as "R" or "4th". Returns None for any other token."""
        modifier = self._short_modifiers.get(note.tokens[position])
        if modifier in _SIDES:
            offset = note.start_offsets[position]
            if _NOT_A_SIDE.search(note.text, max(0, offset - 8), offset + 1):
                return None
        return modifier


Language.factory(PhraseBuilder.FACTORY, func=PhraseBuilder)


def add_silent_words(note: Note) -> None:
    """Extends each mention over words such as "slight", which its wording leaves out.

    Call it after the context is read, since these words are part of cues: "no fever, mild cough".
    """
    previous_end = 0
    for mention in note.mentions:
        silent = _SILENT_WORDS.get(mention.group, ())
        while mention.start > previous_end and note.keys[mention.start - 1] in silent:
            if not note.is_unbroken(mention.start - 1, mention.start + 1):
                break
            mention.start -= 1
        previous_end = mention.end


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
        link = _link(note, joined[-1], mention) if joined and mention.group == "anatomy" else None
        if link:
            previous = joined[-1]
            previous.end = mention.end
            previous.phrase = f"{previous.phrase} {link} {mention.phrase}"
        else:
            joined.append(mention)
    for mention in joined:  # "pain in left arm" is "left arm pain"
        found = mention.end != mention.core.end and _FINDING_AT_SITE.fullmatch(mention.phrase)
        if found and found["finding"] == mention.core.concept.name:
            mention.phrase = f"{found['site']} {found['finding']}"
    return joined


def _link(note: Note, previous: Mention, site: Mention) -> str | None:
    """Returns the word by which a site joins the mention before it, if it does.

    A finding's site may also follow "in", "on" or "at".
    """
    if previous.group not in ("disorder", "finding", "procedure") or site.start - previous.end > 2:
        return None
    between = note.text[note.end_offsets[previous.end - 1] : note.start_offsets[site.start]]
    words = note.keys[previous.end : site.start]
    if not words or BLANK in between or not _DETERMINERS.issuperset(words[1:]):
        return None
    if previous.end != previous.core.end:  # it already ends with a site or a head word
        return "and" if words[0] == "and" and _takes_second_site(note, previous, site) else None
    is_place = previous.group == "finding" and words[0] in _PLACES_OF_FINDINGS
    return words[0] if words[0] == "of" or is_place else None


def _takes_second_site(note: Note, previous: Mention, site: Mention) -> bool:
    """Tells whether this is the "ulna" of "fracture of the radius and ulna"."""
    words = previous.phrase.split()
    has_one_site = not {"of", *_PLACES_OF_FINDINGS}.isdisjoint(words) and "and" not in words
    starts_clause = note.keys[site.end : site.end + 1] in (["is"], ["was"], ["are"], ["were"])
    return has_one_site and not starts_clause


def _share_heads(note: Note, mentions: list[Mention]) -> None:
    """Gives the "neck" of "neck and shoulder pain" the wording "neck pain"."""
    for following, site in pairwise(reversed(mentions)):
        if site.group != "anatomy" or following.group not in ("disorder", "finding"):
            continue
        between = [token.lower() for token in note.tokens[site.end : following.start]]
        *own_site, head = following.phrase.split()
        if between in (["and"], ["or"], ["/"]) and own_site and head in _SHARED_HEADS:
            before = note.keys[max(0, site.start - 2) : site.start]
            if own_site[-1] in _SITES_OF_COMPLAINTS and _PLACES.isdisjoint(before):
                site.phrase = f"{site.phrase} {head}"
                site.core = Match(
                    site.core.start, site.core.end, Concept(site.phrase, None, following.group)
                )
