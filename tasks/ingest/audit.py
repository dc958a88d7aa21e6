"""Warns of a metadata field that is an identifier, is constant, or repeats the text."""

import re
from collections import defaultdict

import polars as pl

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
    """Watches one field's values, and words what is wrong with them.

    It looks at each distinct text once, as copies would make any value look shared.
    """

    def __init__(self, name: str, kind: FieldKind) -> None:
        self._name = name
        self._kind = kind
        self._first_values: list[Value] = []  # enough to tell whether they vary
        self._notes = 0
        self._patients: dict[str | float, set[str]] = defaultdict(set)  # of each value
        self._sampled = 0
        self._repeats: list[bool] = []  # whether a note's value is in its text

    def observe(self, batch: pl.DataFrame, column: str) -> None:
        notes = batch.filter("is_new_text")
        self._notes += len(notes)
        self._first_values += notes[column].unique().head(2).to_list()
        if self._kind == "vector":
            return
        patients = pl.coalesce("patient_id", "note_id")
        sample = notes.drop_nulls(column).head(_SAMPLE - self._sampled)
        self._sampled += len(sample)
        for value, text, patient in sample.select(column, "text", patients).iter_rows():
            self._patients[str(value) if isinstance(value, list) else value].add(patient)
            if self._kind != "numeric" and len(self._repeats) < _TEXT_SAMPLE:
                words = _WORD.findall(str(value).lower())
                lower = text.lower()
                self._repeats.append(sum(word in lower for word in words) > 0.75 * len(words))

    def warnings(self) -> list[str]:
        faults = []
        if self._is_identifier():
            faults.append(
                "looks like an identifier, which teaches a model nothing and may expose a patient"
            )
        values = self._first_values
        if self._notes > 1 and values.count(values[0]) == len(values):
            faults.append("is empty" if values[0] is None else "is constant")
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
        if self._kind == "numeric" and not all(_is_long_whole(value) for value in self._patients):
            return False
        alone = sum(len(patients) == 1 for patients in self._patients.values())
        everyone = set().union(*self._patients.values())
        return alone > 0.9 * len(self._patients) and len(self._patients) > len(everyone) / 2


def _is_long_whole(value: str | float) -> bool:
    return isinstance(value, float) and value.is_integer() and value >= 10_000
