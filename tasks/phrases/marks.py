"""Reads the marks and answers with which forms say whether the patient has something.

    an answer after it     Diabetes: N      Nausea   No      Fever ☐ Yes ☒ No
    a sign after it        Edema (-), jaundice (+)
    a sign before it       (-) fever, (+) cough      +cough, -fever
    a checkbox beside it   ☐ Fever ☒ Cough      Fever [ ]  Cough [x]

Each is about one mention, or one question such as "Nausea/vomiting: No". It overrules the cues, and
is no cue itself.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from clintopics.tasks.phrases.note import Mention, Note

_NO = r"no|n|none|never|nil|neg|negative|denies(?: any)?|denied|absent|not present|false|resolved"
_YES = r"yes|y|pos|positive|present|true"
# An answer ends its line or its cell, or the next question follows: "Diabetes: N  Asthma: Y".
_END = r"(?=[ \t]*(?:[\r\n|;,]|\.(?! ?\d)|$)|\t|  | (?:[A-Za-z]+ ){0,2}[A-Za-z]+[:?])"
_WORD = rf"(?:(?P<no>{_NO})|{_YES}){_END}"
_TICKED = r"[☑☒✓✔✗✘]|\[[xX✓]\]|\([xX]\)"
_BLANK_BOX = r"☐|\[ {0,2}\]|\( {1,2}\)"
_PLUS = r"\( ?\+(?:ve)? ?\)|\[\+\]"
_MINUS = r"\( ?[-−–](?:ve)? ?\)|\[-\]"

_ANSWER_WORD = re.compile(_WORD, re.IGNORECASE)
_ANSWER = re.compile(
    rf"(?: (?:use|history))?(?:(?: ?[:?=|][ \t,]*| [-–] |\t+| {{2,}}){_WORD}"
    rf"|[:? \t]*(?:(?:{_BLANK_BOX}) ?(?:yes|no) +)?(?:{_TICKED}) ?(?:(?P<ticked_no>no)|yes)\b"
    rf"(?: +(?:{_BLANK_BOX}) ?(?:yes|no)\b)?)",
    re.IGNORECASE,
)
_SIGN_AFTER = re.compile(rf"[: ]{{0,3}}(?:(?P<no>{_MINUS}|{_BLANK_BOX})|{_PLUS}|{_TICKED})")
_SIGN_BEFORE = re.compile(rf"(?:(?P<no>{_MINUS}|{_BLANK_BOX})|{_PLUS}|{_TICKED})[ \t]{{0,2}}\Z")
_BARE_SIGN_BEFORE = re.compile(
    r"(?<![^\s,;:(])(?:(?P<no>-)|\+)\Z"  # -fever
    r"|(?<=[,;:] )(?:(?P<spaced_no>-)|\+) \Z"  # ROS: - fever, + cough
)
_BARE_PLUS = re.compile(r"(?<![^\s,;:(])\+[A-Za-z]|[,;:] \+ [A-Za-z]")
_SIGN_ENDS_A_CLAUSE = re.compile(
    rf"(?:{_MINUS}|{_PLUS}|{_TICKED}|{_BLANK_BOX})[ \t]*(?:[,;.\r\n]|$)"
)
_ANY_SIGN = re.compile(rf"{_PLUS}|{_MINUS}|{_TICKED}|{_BLANK_BOX}|\+ ?[A-Za-z]")
_LINKS = (["/"], [","], ["or"], [",", "or"])  # between the items of a list
_REACH = 200  # characters within which signs are taken to be written in one style


class Mark(NamedTuple):
    mention: Mention
    denies: bool
    positions: range  # of its own tokens


def is_answer(note: Note, position: int) -> bool:
    """Tells whether this token is a bare yes or no."""
    return bool(_ANSWER_WORD.match(note.text, note.start_offsets[position]))


def find_marks(note: Note) -> Iterator[Mark]:
    """Yields the mark of each mention that has one."""
    text = note.text
    has_signs = bool(_ANY_SIGN.search(text))
    marks: dict[int, Mark] = {}  # by the mention's number
    shared: dict[int, Mark] = {}
    for number, mention in enumerate(note.mentions):
        start = note.start_offsets[mention.start]
        end = note.end_offsets[mention.end - 1]
        answer = _ANSWER.match(text, end)
        found = answer or (has_signs and _sign(text, start, end))
        if not found:
            continue
        denies = any(found.groupdict().values())  # each named group is a way to say no
        first, last = (bisect_left(note.start_offsets, offset) for offset in found.span())
        marks[number] = Mark(mention, denies, range(first, last))
        if answer:
            others = _rest_of_question(note, number)
        elif found.start() < start and re.match(_MINUS, found[0]):
            others = _rest_of_list(note, number)
        else:
            others = range(0)
        for other in others:
            shared[other] = Mark(note.mentions[other], denies, range(first, last))
    yield from (shared | marks).values()


def _link(note: Note, number: int) -> list[str]:
    """Returns the tokens between a mention and the next."""
    between = note.tokens[note.mentions[number].end : note.mentions[number + 1].start]
    return [token.lower() for token in between]


def _rest_of_question(note: Note, number: int) -> range:
    """Returns the numbers of the mentions that one answer shares: "Fever, chills: denied"."""
    first = number
    while first and _link(note, first - 1) in _LINKS:
        first -= 1
    if note.starts_line(note.mentions[first].start):
        return range(first, number)
    first = number  # within a line, a comma may end the clause before the question
    while first and _link(note, first - 1) in (["/"], ["or"]):
        first -= 1
    return range(first, number)


def _rest_of_list(note: Note, number: int) -> range:
    """Returns the numbers of the mentions that one sign shares: "(-) fever, chills"."""
    last = number
    while last + 1 < len(note.mentions) and _link(note, last) in _LINKS:
        last += 1
    return range(number + 1, last + 1)


def _sign(text: str, start: int, end: int) -> re.Match[str] | None:
    """Finds the sign of the text between these offsets.

    In "fever (-) cough (+)", the first sign is the fever's, because the last one has no other
    owner than the word before it.
    """
    earliest = max(0, start - _REACH)
    breaks = [text.rfind(mark, earliest, start) for mark in ("\n", ". ")]
    line_start = max(earliest, max(breaks) + 1)
    rest = re.split(r"\n|(?<=\.) ", text[end : end + _REACH], maxsplit=1)[0]
    clause = text[line_start:end] + rest
    if _SIGN_ENDS_A_CLAUSE.search(clause):
        return _SIGN_AFTER.match(text, end)
    near = max(0, start - 8)
    before = _SIGN_BEFORE.search(text, near, start)
    if before is None and _BARE_PLUS.search(clause):  # without a plus, a minus is a bullet
        return _BARE_SIGN_BEFORE.search(text, near, start)
    return before
