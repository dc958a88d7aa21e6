"""Adds to a disorder its stage, grade or class: "stage IV CKD" and "CKD, stage 4" read alike."""

import re
from bisect import bisect_left

from clintopics.tasks.phrases.note import Mention, Note, Span

_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5"}
_STAGE = (
    r"(?P<kind>stage|grade|class)[ -]?(?P<number>[0-5]|iv|v|i{1,3})(?P<letter>[a-d])?\b(?![/.-]\w)"
)
_LEADING = re.compile(rf"\b{_STAGE} {{1,2}}\Z", re.IGNORECASE)
_TOUCHING = re.compile(rf" {_STAGE}", re.IGNORECASE)
_FOLLOWING = re.compile(rf",? {_STAGE}", re.IGNORECASE)
_STAGED = re.compile(r"kidney disease|renal|cancer|oma\b|ulcer|injury|heart failure")
_KINDS = ("stage", "grade", "class")


def add_stages(note: Note, mentions: list[Mention], segment: Span) -> None:
    """Extends each disorder or finding of a segment by the stage beside it."""
    start, end = segment
    keys = " ".join(note.keys[start:end])
    if not any(kind in keys for kind in _KINDS):
        return
    starts = note.start_offsets
    # A stage between two mentions is the first one's, unless a comma stands before it or only the
    # second is usually staged: "nausea grade 1 vomiting", but "HTN stage 3 CKD".
    for pattern in (_TOUCHING, _LEADING, _FOLLOWING):
        for number, mention in enumerate(mentions):
            if mention.group not in ("disorder", "finding") or mention.phrase.startswith(_KINDS):
                continue
            earliest = mentions[number - 1].end if number else start
            latest = mentions[number + 1].start if number + 1 < len(mentions) else end
            if pattern is _TOUCHING and _only_next_is_staged(mentions[number : number + 2]):
                continue
            if pattern is _LEADING:
                found = pattern.search(note.text, starts[earliest], starts[mention.start])
            else:
                ends = note.end_offsets
                found = pattern.match(note.text, ends[mention.end - 1], ends[latest - 1])
            if found:
                mention.start = min(mention.start, bisect_left(starts, found.start()))
                mention.end = max(mention.end, bisect_left(starts, found.end()))
                level = _ROMAN.get(found["number"].lower(), found["number"])
                stage = f"{found['kind']} {level}{found['letter'] or ''}".lower()
                mention.phrase = f"{stage} {mention.phrase}"


def _only_next_is_staged(pair: list[Mention]) -> bool:
    return [bool(_STAGED.search(mention.phrase)) for mention in pair] == [False, True]
