"""What a term stands for."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Concept:
    name: str  # the normalised wording
    concept_id: str | None
    group: str
