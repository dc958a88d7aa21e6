"""Reads the dose that follows a drug ("Cipro 500mg") or leads it ("500 mg of Cipro")."""

import re
from bisect import bisect_left

from clintopics.tasks.phrases.note import Note, Range
from clintopics.tasks.phrases.rules import items, read_rules

_RULES = read_rules("grammar")["doses"]
_UNITS = {written: unit for unit, listing in _RULES["units"].items() for written in items(listing)}
_SPACE = r"[ \t\r\n\xa0]{0,3}"
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+|\d*\.\d+|\d+)"
_DOSE = (
    rf"(?P<amount>{_NUMBER}(?:[/-]{_NUMBER})?){_SPACE}-?"
    rf"(?P<unit>{'|'.join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))})(?![^\W_])"
    # Per litre or decilitre is a laboratory result.
    rf"(?!{_SPACE}(?:/|per){_SPACE}[dm]?l\b|%)(?P<rate>/(?:kg|m2))?"
)
_AFTER = re.compile(
    rf"(?:{_SPACE}(?:{'|'.join(items(_RULES['forms']))})\b){{0,2}}"
    rf"(?P<mark>[,:](?= ))?{_SPACE}{_DOSE}",
    re.IGNORECASE,
)
_BEFORE = re.compile(rf"(?<![\w.,/-]){_DOSE}{_SPACE}(?:of{_SPACE})?\Z", re.IGNORECASE)


def find_dose(
    note: Note, phrase: Range, room: Range, *, contested: bool
) -> tuple[str, Range] | None:
    """The normalised dose, and the phrase's tokens with it; never beyond `room`.

    `contested` says that another drug starts where the room ends.
    """
    start, end = phrase
    before = _BEFORE.search(note.text, note.starts[max(room[0], start - 7)], note.starts[start])
    if after := _AFTER.match(note.text, note.ends[end - 1], note.ends[room[1] - 1]):
        last = bisect_left(note.ends, after.end()) + 1
        leads_next = contested and (last == room[1] or note.keys[last] == "of")
        # "1 g vancomycin 2 g cefepime" and "aspirin, 500 mg of Cipro" give it to the next drug.
        doubtful = (before or leads_next) if after["mark"] else (before and leads_next)
        if not doubtful:
            return _normalised(after), (start, last)
    if before:
        return _normalised(before), (bisect_left(note.ends, before.start() + 1), end)
    return None


def _normalised(dose: re.Match[str]) -> str:
    amount = re.sub(_NUMBER, _plain_number, dose["amount"])
    unit = _UNITS.get(dose["unit"].lower(), dose["unit"].lower())
    return f"{amount}{'' if unit == '%' else ' '}{unit}{(dose['rate'] or '').lower()}"


def _plain_number(number: re.Match[str]) -> str:
    whole, _, fraction = number[0].replace(",", "").partition(".")
    return f"{whole or 0}.{fraction.rstrip('0')}".rstrip(".")
