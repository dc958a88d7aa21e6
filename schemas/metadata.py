"""How metadata becomes the vector x. Fitted on the training split and saved with the models."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from clintopics.schemas.settings import FieldKind

MISSING = "(missing)"
OTHER = "(other)"


class FieldEncoding(BaseModel):
    """A field's columns of x: its levels and OTHER, or its scaled numbers; then MISSING."""

    name: str
    kind: FieldKind
    levels: list[str] = []
    centre: list[float] = []
    scale: list[float] = []

    @property
    def labelled(self) -> bool:
        return self.kind in ("categorical", "multi-label")

    @property
    def width(self) -> int:
        return (len(self.levels) + 1 if self.labelled else len(self.centre)) + 1


class MetadataEncoding(BaseModel):
    fields: list[FieldEncoding]

    @property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    def spans(self) -> Iterator[tuple[FieldEncoding, slice]]:
        """Each field with its columns of x."""
        first = 0
        for field in self.fields:
            yield field, slice(first, first + field.width)
            first += field.width

    def columns(self) -> list[tuple[str, FieldKind, str | int]]:
        """What each column of x stands for. Numbers stand for OTHER, MISSING and scaled values."""
        found: list[tuple[str, FieldKind, str | int]] = []
        for field in self.fields:
            own: list[str | int] = (
                [*field.levels, 0] if field.labelled else [*range(field.width - 1)]
            )
            found += [(field.name, field.kind, column) for column in [*own, -1]]
        return found

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "metadata.json").write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "MetadataEncoding":
        return cls.model_validate_json((folder / "metadata.json").read_bytes())
