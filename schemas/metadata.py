"""The layout of x, the vector that a note's metadata becomes for the models.

It is fitted on the training split and saved with the models. A field `unit` with the levels
cardiology and oncology, and a numeric field `age`, give these six columns:

    unit=cardiology, unit=oncology, unit is another value, unit is missing, age, age is missing
"""

from collections.abc import Iterator

from pydantic import BaseModel

from clintopics.schemas.settings import FieldKind


class FieldEncoding(BaseModel):
    """One field's columns of x."""

    name: str
    kind: FieldKind
    levels: list[str] = []  # the labels that have a column of their own
    centre: list[float] = []  # one for each number of a numeric or vector field
    scale: list[float] = []

    @property
    def labelled(self) -> bool:
        """Whether the field holds labels, and not numbers."""
        return self.kind in ("categorical", "multi-label")

    @property
    def width(self) -> int:
        """The number of its columns."""
        if self.labelled:
            return len(self.levels) + 2  # "other" and "missing"
        return len(self.centre) + 1  # "missing"


class MetadataEncoding(BaseModel):
    """All fields, in the order of their columns."""

    fields: list[FieldEncoding]

    @property
    def width(self) -> int:
        """The length of x."""
        return sum(field.width for field in self.fields)

    def spans(self) -> Iterator[tuple[FieldEncoding, slice]]:
        """Yields each field with its columns of x."""
        first = 0
        for field in self.fields:
            yield field, slice(first, first + field.width)
            first += field.width
