"""Cuts a note into segments, and finds the headings that start its sections.

A segment is a sentence or a list item. No mention, and no cue's scope, crosses its end.

The words before a colon are a *label*. data/sections.toml tells three kinds apart:

    a section's heading   "PLAN: rest"        starts a section, and is in no segment
    a subheading          "Lungs: clear"      is in no segment, and the section goes on
    any other label       "Fever: none"       starts a segment, and belongs to what follows
"""

import re
from bisect import bisect_left

from spacy.language import Language
from spacy.tokens import Doc

from clintopics.schemas.tables import BLANK
from clintopics.tasks.phrases.marks import is_answer
from clintopics.tasks.phrases.note import Note, Span, note_of
from clintopics.tasks.phrases.rules import read_rules, split_list
from clintopics.tasks.phrases.terms import term_key, term_keys

_SENTENCE_ENDS = frozenset([".", "!", "?", "•", "|"])
_SIGN_OF_AN_END = re.compile(rf"[.!?•|{BLANK}]+|  +|[^\S ]+")
_LONGEST_LABEL = 8  # tokens
_SHORTEST_UNKNOWN_HEADING = 6  # characters; "BP:" and "PULSE:" start no section
_SHORTEST_WRAPPED_LINE = 50  # characters; a shorter line was ended on purpose
_NARROWEST_COLUMN_GAP = 3  # spaces
_FEWEST_WORDS_OF_PROSE = 5  # in a line; fewer are likely an item of a list


class Segmenter:
    """The step that fills `Note.segments` and `Note.sections`."""

    FACTORY = "clintopics_segments"

    def __init__(self, nlp: Language, name: str) -> None:
        rules = read_rules("sections")
        self._section_by_heading = {
            term_key(heading): section
            for section, headings in rules["sections"].items()
            for heading in split_list(headings)
        }
        self._heading_qualifiers = term_keys(rules["heading_qualifiers"])
        self._subheadings = term_keys(rules["subheadings"])
        self._never_headings = term_keys(rules["labels"])
        self._joining_words = {",", *split_list(rules["joining_words"])}

    def __call__(self, doc: Doc) -> Doc:
        """Cuts the note into sentences, and each sentence again at its labels."""
        note = note_of(doc)
        for start, end in self._sentences(note):
            if ":" in note.tokens[start:end]:
                for colon in [i for i in range(start, end) if note.tokens[i] == ":"]:
                    start = self._cut_at_label(note, start, colon)
            section = self._heading_without_colon(note, start, end)
            if section:
                note.sections.append((start, section))
            else:
                _add_segment(note, start, end)
        return doc

    def _sentences(self, note: Note) -> list[Span]:
        """Cuts the note at the punctuation and the line ends that end a sentence."""
        tokens = note.tokens
        sentences = []
        start = 0
        for position in _possible_sentence_starts(note):
            previous = tokens[position - 1]
            gap = note.gap_before(position)
            if (
                (previous in _SENTENCE_ENDS and not _is_leading_query(note, position - 1))
                or (previous[-1] == "." and self._starts_after_abbreviation(note, position))
                or (gap not in ("", " ") and self._starts_after_gap(note, position, gap))
            ):
                sentences.append((start, position))
                start = position
        sentences.append((start, len(tokens)))
        return sentences

    def _starts_after_abbreviation(self, note: Note, position: int) -> bool:
        """Tells whether a sentence starts here, after a token that kept its full stop.

        One does in "b.i.d. She" and in "hepatitis B. He", but not in "Dr. Lee".
        """
        previous = note.tokens[position - 1]
        token = note.tokens[position]
        if previous in self._joining_words:
            return False
        if token == ",":  # some exports write a line end as a comma
            return True
        follows_title = previous.istitle() and len(previous) > 2
        return token[0].isupper() and not follows_title

    def _starts_after_gap(self, note: Note, position: int, gap: str) -> bool:
        """Tells whether the white space before this token ends a sentence."""
        line_ends = max(gap.count("\n"), gap.count("\r"))
        if line_ends > 1 or "\f" in gap:
            return True
        if (line_ends == 0 or note.tokens[position - 1] == ":") and is_answer(note, position):
            return False
        if line_ends == 0:  # an export may have made spaces of its line ends
            is_wide = len(gap) >= _NARROWEST_COLUMN_GAP and BLANK not in gap
            follows_word = note.tokens[position - 1].lower() not in {":", *self._joining_words}
            return is_wide and follows_word and note.tokens[position].istitle()
        if note.tokens[position - 1] == ":":
            return True
        if note.starts_item(position):
            return True
        if note.tokens[position - 1].lower() in self._joining_words:
            return False
        return not _continues_wrapped_line(note, position)

    def _cut_at_label(self, note: Note, start: int, colon: int) -> int:
        """Ends the segment that began at `start` before the label of this colon, if it has one.

        Returns the position at which the next segment begins, or `start` if nothing was cut.
        """
        label_start = _label_start(note, start, colon)

        heading = self._find_heading(note, label_start, colon)
        if colon - start <= _LONGEST_LABEL:  # "Allergies, adverse reactions, alerts:"
            section = self._section_named(list(filter(None, note.keys[start:colon])))
            heading = (start, section) if section and not heading else heading
        if heading:
            heading_start, _ = heading
            _add_segment(note, start, heading_start)
            note.sections.append(heading)
            return colon + 1

        if label_start == colon or not note.tokens[label_start][0].isupper():
            return start

        _add_segment(note, start, label_start)
        label = " ".join(note.keys[label_start:colon])
        if label in self._subheadings:
            return colon + 1

        may_be_heading = (
            len(label) >= _SHORTEST_UNKNOWN_HEADING and label not in self._never_headings
        )
        if may_be_heading and _is_set_like_heading(note, label_start, colon):
            note.sections.append((label_start, "other"))
        return label_start

    def _find_heading(self, note: Note, label_start: int, colon: int) -> tuple[int, str] | None:
        """Finds a section's heading that ends at the colon. Returns its start and the section."""
        if label_start == colon:
            return None

        # The whole label, also with qualifiers as in "Physical Exam on Admission".
        keys = note.keys[label_start:colon]
        section = self._section_named(keys)
        if not section:
            unqualified = [key for key in keys if key not in self._heading_qualifiers]
            section = self._section_named(unqualified)
        if section:
            return label_start, section

        # The label's last words. A single word must stand out by its capitals: "no rash PLAN:".
        for start in range(label_start + 1, colon):
            section = self._section_named(note.keys[start:colon])
            several_words = colon - start > 1
            stands_out = note.tokens[start].isupper() and not note.tokens[start - 1].isupper()
            if section and (several_words or stands_out):
                return start, section
        return None

    def _heading_without_colon(self, note: Note, start: int, end: int) -> str | None:
        """Returns the section that these tokens name, if they stand alone on their line."""
        if not 0 < end - start <= _LONGEST_LABEL or not _ends_line(note, end):
            return None
        # Punctuation has no key, so "# Plan" and "**Plan**" are headings too.
        section = self._section_named(list(filter(None, note.keys[start:end])))
        if not section or note.tokens[start][0].islower() or note.tokens[end - 1] == ".":
            return None
        starts_line = start == 0 or "\n" in note.gap_before(start)
        is_item = note.tokens[start] in ("-", "•", "*") and bool(note.gap_before(start + 1))
        return section if not is_item and starts_line else None

    def _section_named(self, keys: list[str]) -> str | None:
        return self._section_by_heading.get(" ".join(keys))


Language.factory(Segmenter.FACTORY, func=Segmenter)


def _possible_sentence_starts(note: Note) -> list[int]:
    """Returns the positions after punctuation or unusual white space, which are few of all."""
    signs = _SIGN_OF_AN_END.finditer(note.text)
    positions = {bisect_left(note.start_offsets, sign.end()) for sign in signs}
    return sorted(positions - {0, len(note.tokens)})


def _add_segment(note: Note, start: int, end: int) -> None:
    if start < end:
        note.segments.append((start, end))


def _is_leading_query(note: Note, position: int) -> bool:
    """Tells whether this is a question mark that opens a phrase, as in "?pneumonia"."""
    if note.tokens[position] != "?":
        return False
    touches_word = position > 0 and not note.gap_before(position) and bool(note.keys[position - 1])
    return not touches_word


def _continues_wrapped_line(note: Note, position: int) -> bool:
    """Tells whether this first token of a line goes on with the sentence of the line before."""
    line_end = note.end_offsets[position - 1]
    text_before = note.text[max(0, line_end - 200) : line_end]
    line = text_before.splitlines()[-1].replace(BLANK, "_")
    is_long = len(line) >= _SHORTEST_WRAPPED_LINE

    token = note.tokens[position]
    if not token[0].isupper():
        return is_long or len(line.split()) >= _FEWEST_WORDS_OF_PROSE

    # A capital starts a sentence, except after a line of capitals or in an abbreviation.
    is_abbreviation = token.isupper() and len(token) > 1 and line[-1].islower()
    capital_is_expected = line.isupper() or is_abbreviation
    following = note.tokens[position + 1 : position + 2]
    may_be_heading = following == [":"] or _ends_line(note, position + 1)
    return is_long and capital_is_expected and not may_be_heading


def _label_start(note: Note, start: int, colon: int) -> int:
    """Walks back from a colon, over words on the same line, to where its label may start."""
    earliest = max(start, colon - _LONGEST_LABEL)
    position = colon
    while position > earliest and note.keys[position - 1]:
        position -= 1
        gap = note.gap_before(position).replace("\xa0", " ")
        if gap not in ("", " ", "  ", "-"):
            break
        if gap == "  " and note.tokens[position].istitle():  # a column: "Fever: no  Cough: yes"
            break
    return position


def _is_set_like_heading(note: Note, label_start: int, colon: int) -> bool:
    """Tells whether a label is in capitals, or alone on its line after an empty one."""
    if all(token.isupper() for token in note.tokens[label_start:colon]):
        return True
    follows_empty_line = note.gap_before(label_start).count("\n") > 1
    return follows_empty_line and _ends_line(note, colon + 1)


def _ends_line(note: Note, end: int) -> bool:
    """Tells whether the tokens before `end` close their line, and another line follows."""
    return end < len(note.tokens) and "\n" in note.gap_before(end)
