"""Warns of a metadata field that is an identifier, is constant, or repeats the text."""

import re

from clintopics.schemas.settings import FieldKind
from clintopics.tasks.ingest.metadata import Value

_SAMPLE = 2000  # notes
_TEXT_SAMPLE = 300
_FEWEST_NOTES = 10
_WORD = re.compile(r"[^\W\d_]{3,}")
_PERSONAL = re.compile(
    r"(?:^|_)(?:mrn|ssn|dob|csn|phone|email|address|surname|accession)(?:_|$)"
    r"|(?:^|(?:patient|pat|first|last|full)_?)name$"
    r"|(?:patient|subject|person|hadm|encounter|visit|account|record)_?(?:id|no|number)$"
)


class FieldAudit:
    """Sees each distinct text once, as copies would make any value look shared."""

    def __init__(self, name: str, kind: FieldKind) -> None:
        self._name, self._kind = name, kind
        self._first: Value = None
        self._varies = False
        self._notes = 0
        self._owners: dict[str | float, set[str]] = {}
        self._sampled = 0
        self._repeats: list[bool] = []

    def observe(self, value: Value, text: str, owner: str) -> None:
        self._notes += 1
        if self._notes == 1:
            self._first = value
        self._varies |= value != self._first
        if value is None or self._kind == "vector" or self._sampled >= _SAMPLE:
            return
        self._sampled += 1
        labels = value if isinstance(value, list) else [value]
        self._owners.setdefault(str(labels) if isinstance(value, list) else value, set()).add(owner)
        if self._kind != "numeric" and len(self._repeats) < _TEXT_SAMPLE:
            words, lower = _WORD.findall(" ".join(map(str, labels)).lower()), text.lower()
            self._repeats.append(sum(word in lower for word in words) > 0.75 * len(words))

    def warnings(self) -> list[str]:
        faults = []
        if self._is_identifier():
            faults.append(
                "looks like an identifier, which teaches a model nothing and may expose a patient"
            )
        if self._notes > 1 and not self._varies:
            faults.append("is empty" if self._first is None else "is constant")
        if len(self._repeats) >= _FEWEST_NOTES and sum(self._repeats) > 0.8 * len(self._repeats):
            faults.append("repeats the text, which would show the model its answers")
        if not faults:
            return []
        return [
            f"The field {self._name!r} {', and '.join(faults)}. Leave it out of input.metadata."
        ]

    def _is_identifier(self) -> bool:
        if _PERSONAL.search(re.sub(r"[\W_]+", "_", self._name.lower())):
            return True
        if self._sampled < _FEWEST_NOTES or self._kind == "multi-label":
            return False
        if self._kind == "numeric" and not all(_is_long_whole(value) for value in self._owners):
            return False
        alone = sum(len(owners) == 1 for owners in self._owners.values())
        everyone = set().union(*self._owners.values())
        return alone > 0.9 * len(self._owners) and len(self._owners) > len(everyone) / 2


def _is_long_whole(value: str | float) -> bool:
    return isinstance(value, float) and value.is_integer() and value >= 10_000
