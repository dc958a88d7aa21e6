"""Reads the marks and answers with which forms say whether the patient has something.

    an answer after it     Diabetes: N      Nausea   No      Fever ☐ Yes ☒ No
    a sign after it        Edema (-), jaundice (+)
    a sign before it       (-) fever, (+) cough      +cough, -fever
    a checkbox before it   ☐ Fever ☒ Cough

Each is about one mention alone, so it overrules the cues, and is no cue itself.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from clintopics.tasks.phrases.note import Mention, Note

_NO = r"no|n|none|never|nil|neg|negative|denies|denied|absent|not present|false"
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
_SIGN_AFTER = re.compile(rf"[: ]{{0,3}}(?:(?P<no>{_MINUS})|{_PLUS})")
_SIGN_BEFORE = re.compile(rf"(?:(?P<no>{_MINUS}|{_BLANK_BOX})|{_PLUS}|{_TICKED})[ \t]{{0,2}}\Z")
_BARE_SIGN_BEFORE = re.compile(r"(?<![^\s,;:(])(?:(?P<no>-)|\+)\Z")
_BARE_PLUS = re.compile(r"(?<![^\s,;:(])\+[A-Za-z]")
_SIGN_ENDS_A_CLAUSE = re.compile(rf"(?:{_MINUS}|{_PLUS})[ \t]*(?:[,;.\r\n]|$)")
_ANY_SIGN = re.compile(rf"{_PLUS}|{_MINUS}|{_TICKED}|{_BLANK_BOX}|\+[A-Za-z]")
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
    for mention in note.mentions:
        start = note.start_offsets[mention.start]
        end = note.end_offsets[mention.end - 1]
        found = _ANSWER.match(text, end) or (has_signs and _sign(text, start, end))
        if found:
            denies = bool(found["no"] or found.groupdict().get("ticked_no"))
            first, last = (bisect_left(note.start_offsets, offset) for offset in found.span())
            yield Mark(mention, denies, range(first, last))


def _sign(text: str, start: int, end: int) -> re.Match[str] | None:
    """Finds the sign of the text between these offsets.

    In "fever (-) cough (+)", the first sign is the fever's, because the last one has no other
    owner than the word before it.
    """
    line_start = max(text.rfind("\n", 0, start), text.rfind(". ", 0, start), start - _REACH, -1) + 1
    rest = re.split(r"\n|(?<=\.) ", text[end : end + _REACH], maxsplit=1)[0]
    clause = text[line_start:end] + rest
    if _SIGN_ENDS_A_CLAUSE.search(clause):
        return _SIGN_AFTER.match(text, end)
    near = max(0, start - 8)
    before = _SIGN_BEFORE.search(text, near, start)
    if before is None and _BARE_PLUS.search(clause):  # without a plus, a minus is a bullet
        return _BARE_SIGN_BEFORE.search(text, near, start)
    return before
