"""Turns a grid of settings into the models to train."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks.config.loading import parse_override

Grid = Mapping[str, Sequence[Any]]

_OF_THE_MACHINE = (
    *("workspace", "device", "threads", "cluster", "share_tables", "shard_characters"),
    *("tracking", "insights", "nightly", "gate"),
)
_PRIVATE = ("input.paths", "input.query", "input.joins", "clean.placeholders")  # a grid is recorded


@dataclass(frozen=True)
class Cell:
    model: ModelName
    choices: dict[str, Any]  # the grid's values that bear on this model
    settings: Settings

    @property
    def name(self) -> str:
        return " ".join([self.model, *(f"{key}={value}" for key, value in self.choices.items())])


def parse_grid(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Reads KEY=A,B. The values are TOML, or else plain strings."""
    grid = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not text.strip():
            raise SettingsError("--grid takes KEY=A,B, such as tpm.topics=25,50,100.")
        key, values = parse_override(f"{key}=[{text}]")
        plain = (parse_override(f"{key}={value.strip()}")[1] for value in text.split(","))
        grid[key] = values if isinstance(values, list) else list(plain)
    return grid


def cells_of(grid: Grid, settings_with: Callable[[dict[str, Any]], Settings]) -> list[Cell]:
    """Where the grid has settings of some models, and not `models`, only those are trained."""
    if not grid or not all(grid.values()):
        raise SettingsError("Give something to compare, such as --grid tpm.topics=25,50,100.")
    for key, values in grid.items():
        tables = any(isinstance(value, Mapping) for value in values)
        if key.partition(".")[0] in _OF_THE_MACHINE or key in _PRIVATE or tables:
            raise SettingsError(f"{key} cannot be in a grid. Give it one value with --set.")
    named = [name for name in HYPERPARAMETERS if any(key.startswith(f"{name}.") for key in grid)]
    cells: dict[str, Cell] = {}
    for values in product(*grid.values()):
        choices = dict(zip(grid, values, strict=True))
        settings = settings_with(({"models": named} if named else {}) | choices)
        for model in settings.models:
            others = {"models", *HYPERPARAMETERS} - {model}
            own = {k: value for k, value in choices.items() if k.partition(".")[0] not in others}
            cell = Cell(model, own, settings.model_copy(update={"models": [model]}))
            cells.setdefault(cell.name, cell)
    return list(cells.values())
