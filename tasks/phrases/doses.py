"""Adds to a drug the dose that follows it ("Cipro 500mg") or leads it ("500 mg of Cipro")."""

import re
from bisect import bisect_left

from clintopics.tasks.phrases.note import Mention, Note, Span
from clintopics.tasks.phrases.rules import read_rules, split_list

_RULES = read_rules("grammar")["doses"]
_UNIT_BY_SPELLING = {
    spelling: unit for unit, listing in _RULES["units"].items() for spelling in split_list(listing)
}
_LONGEST_LEADING_DOSE = 7  # tokens

_SPACE = r"[ \t\r\n\xa0]{0,3}"
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+|\d*\.\d+|\d+)"  # 1,000 or 2.5 or 81
_UNIT = "|".join(map(re.escape, sorted(_UNIT_BY_SPELLING, key=len, reverse=True)))
_FORM = "|".join(split_list(_RULES["forms"]))
_DOSE = (
    rf"(?P<amount>{_NUMBER}(?:[/-]{_NUMBER})?)"  # 500 or 5/325 or 1-2
    rf"{_SPACE}-?"
    rf"(?P<unit>{_UNIT})(?![^\W_])"  # a whole word
    rf"(?!{_SPACE}(?:/|per){_SPACE}[dm]?l\b|%)"  # per litre or decilitre is a laboratory result
    r"(?P<rate>/(?:kg|m2))?"
)
_FOLLOWING_DOSE = re.compile(
    rf"(?:{_SPACE}(?:{_FORM})\b){{0,2}}"  # "XL tablets"
    r"(?P<punctuation>[,:](?= ))?"
    rf"{_SPACE}{_DOSE}",
    re.IGNORECASE,
)
_LEADING_DOSE = re.compile(rf"(?<![\w.,/-]){_DOSE}{_SPACE}(?:of{_SPACE})?\Z", re.IGNORECASE)


def add_doses(note: Note, mentions: list[Mention], segment: Span) -> None:
    """Extends each drug among a segment's mentions by its dose, if it has one.

    A dose is looked for only in the tokens between the drug and the mentions beside it.
    """
    segment_start, segment_end = segment
    for number, mention in enumerate(mentions):
        if mention.core.concept.group != "drug":
            continue
        if mention.phrase != mention.core.concept.name and mention.core.end != mention.end:
            continue  # "digoxin level" has no dose
        start = mentions[number - 1].end if number > 0 else segment_start
        if number + 1 < len(mentions):
            following = mentions[number + 1]
            drug_follows = following.group == "drug"
            _add_dose(note, mention, (start, following.start), drug_follows=drug_follows)
        else:
            _add_dose(note, mention, (start, segment_end), drug_follows=False)


def join_brands(note: Note, mentions: list[Mention]) -> None:
    """Makes one mention of "furosemide (Lasix)" if a dose follows, which is that of both."""
    for number in range(len(mentions) - 1, 0, -1):
        drug, brand = mentions[number - 1 : number + 1]
        if drug.group != "drug" or drug.phrase != brand.phrase or brand.start != drug.end + 1:
            continue
        in_brackets = [note.tokens[drug.end], *note.tokens[brand.end : brand.end + 1]] == ["(", ")"]
        if in_brackets and _FOLLOWING_DOSE.match(note.text, note.end_offsets[brand.end]):
            drug.end = brand.end + 1
            del mentions[number]


def _add_dose(note: Note, drug: Mention, bounds: Span, *, drug_follows: bool) -> None:
    """Extends a drug by the dose that follows it, or else by the one that leads it.

    A dose that follows may belong to the next drug. It is passed over if two of three signs say
    so: this drug already has a leading dose; a comma or colon stands before the dose; the dose
    leads straight to another drug. `drug_follows` says that a drug starts where the bounds end.

        "aspirin 81 mg warfarin 5 mg"     one sign, so 81 mg is aspirin's
        "1 g vancomycin 2 g cefepime"     two signs, so 2 g is not vancomycin's
        "aspirin, 500 mg of Cipro"        two signs, so 500 mg is not aspirin's
    """
    start, end = bounds
    starts = note.start_offsets
    ends = note.end_offsets
    earliest = max(start, drug.start - _LONGEST_LEADING_DOSE)
    leading = _LEADING_DOSE.search(note.text, starts[earliest], starts[drug.start])
    following = _FOLLOWING_DOSE.match(note.text, ends[drug.end - 1], ends[end - 1])

    if following:
        dose_end = bisect_left(ends, following.end()) + 1
        leads_next_drug = drug_follows and (dose_end == end or note.keys[dose_end] == "of")
        signs = [leading is not None, following["punctuation"] is not None, leads_next_drug]
        if sum(signs) < 2:
            drug.end = dose_end
            drug.phrase += f" {_normalise_dose(following)}"
            return
    if leading:
        drug.start = bisect_left(ends, leading.start() + 1)
        drug.phrase += f" {_normalise_dose(leading)}"


def _normalise_dose(dose: re.Match[str]) -> str:
    """Writes a dose in one way: "1,000.0 Milligrams" becomes "1000 mg"."""
    amount = re.sub(_NUMBER, _normalise_number, dose["amount"])
    spelling = dose["unit"].lower()
    unit = _UNIT_BY_SPELLING.get(spelling, spelling)
    space = "" if unit == "%" else " "
    rate = (dose["rate"] or "").lower()
    return f"{amount}{space}{unit}{rate}"


def _normalise_number(number: re.Match[str]) -> str:
    whole, _, fraction = number[0].replace(",", "").partition(".")
    whole = whole or "0"
    fraction = fraction.rstrip("0")
    return f"{whole}.{fraction}" if fraction else whole
