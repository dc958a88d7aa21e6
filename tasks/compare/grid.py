"""Turns a grid of settings into trials. A trial is one model with one combination of the values."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.roles import Affects
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks.config.loading import parse_override
from clintopics.tasks.config.options import is_private, json_affecting, options

Grid = Mapping[str, Sequence[Any]]

_CORPUS = Affects.SOURCE | Affects.TEXT
_SCORES = _CORPUS | Affects.TRAIN | Affects.EVALUATE


@dataclass(frozen=True)
class Trial:
    """One model to train and score."""

    model: ModelName
    choices: dict[str, Any]  # the grid's values that bear on this model
    settings: Settings

    @property
    def name(self) -> str:
        """Such as "tpm tpm.topics=25 seed=0"."""
        return " ".join([self.model, *(f"{key}={value}" for key, value in self.choices.items())])


def parse_grid(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Reads each KEY=A,B. The values are TOML, or else plain strings."""
    grid = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not text.strip():
            raise SettingsError("--grid takes KEY=A,B, such as tpm.topics=25,50,100.")
        key, values = parse_override(f"{key}=[{text}]")
        if not isinstance(values, list):  # some value is not TOML
            values = [parse_override(f"{key}={item.strip()}")[1] for item in text.split(",")]
        grid[key] = values
    return grid


def plan_trials(grid: Grid, settings_with: Callable[[dict[str, Any]], Settings]) -> list[Trial]:
    """Returns the distinct trials of a grid. `settings_with` applies overrides to the settings.

    If the grid has settings of some models, and not `models`, only those models are trained.
    """
    _check_grid(grid)
    named = [name for name in HYPERPARAMETERS if any(key.startswith(f"{name}.") for key in grid)]
    base = {"models": named} if named else {}
    trials: dict[str, Trial] = {}
    for values in product(*grid.values()):
        choices = dict(zip(grid, values, strict=True))
        settings = settings_with(base | choices)
        for model in settings.models:
            own = {key: value for key, value in choices.items() if _bears_on(key, model)}
            trial = Trial(model, own, settings.model_copy(update={"models": [model]}))
            trials.setdefault(trial.name, trial)
    return list(trials.values())


def share_corpora(trials: list[Trial]) -> list[list[Trial]]:
    """Groups the trials that can be trained on the same corpus."""
    groups = defaultdict(list)
    for trial in trials:
        groups[json_affecting(trial.settings, _CORPUS)].append(trial)
    return list(groups.values())


def _check_grid(grid: Grid) -> None:
    """Refuses settings that cannot change a score, and private ones, since a grid is recorded."""
    if not grid or not all(grid.values()):
        raise SettingsError("Give something to compare, such as --grid tpm.topics=25,50,100.")
    for key, values in grid.items():
        option = options().get(key)  # loading refuses an unknown one
        pointless = option and key != "models" and not option.role.affects & _SCORES
        has_tables = any(isinstance(value, Mapping) for value in values)
        if pointless or has_tables or is_private(key):
            raise SettingsError(f"{key} cannot be in a grid. Give it one value with --set.")


def _bears_on(key: str, model: ModelName) -> bool:
    section = key.partition(".")[0]
    return section == model or section not in ("models", *HYPERPARAMETERS)
