"""Lists every setting with its role, and selects settings by what they affect."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic.fields import FieldInfo

from clintopics.models.hyperparameters import Hyperparameters
from clintopics.schemas.roles import Affects, Role
from clintopics.schemas.settings import Section, Settings

# Their keys are names of columns and of topics, which may hold dots.
_BY_NAME = ("input.kinds", "tpm.seeds")
# Their values are tables, which are not taken apart into dotted keys.
_TABLE_VALUED = (*_BY_NAME, "input.joins")


@dataclass(frozen=True)
class Option:
    """One setting, as the manual lists it."""

    key: str  # such as "tpm.topics"
    default: Any
    description: str
    role: Role


@cache
def options() -> dict[str, Option]:
    """Returns every setting by its dotted key, in the order of declaration."""
    defaults = flat_values(Settings())
    return {
        key: Option(key, defaults[key], description, role)
        for key, description, role in _declarations(Settings, prefix="")
    }


def is_private(key: str) -> bool:
    """Returns whether the key names a private setting, or a part of one."""
    private = [option.key for option in options().values() if option.role.private]
    return any(key == name or key.startswith(f"{name}.") for name in private)


def is_path(key: str) -> bool:
    """Returns whether the key names a setting whose values are files."""
    return key in options() and options()[key].role.path


def values_affecting(settings: Settings, affects: Affects) -> dict[str, Any]:
    """Returns the settings that affect any of those things, by dotted key."""
    values = flat_values(settings)
    return {key: value for key, value in values.items() if options()[key].role.affects & affects}


def json_affecting(settings: Settings, affects: Affects) -> str:
    """Returns the settings that affect any of those things as JSON, for use in a digest.

    Of the models' settings, only those of `settings.models` are included.
    """
    include: dict[str, Any] = {}
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, Section):
            if names := _fields_affecting(type(field.default), affects):
                include[name] = names
        elif isinstance(field.default, Hyperparameters):
            if Affects.TRAIN in affects and name in settings.models:
                include[name] = True
        elif _role(field).affects & affects:
            include[name] = True
    return settings.model_dump_json(include=include)


def section_json_affecting(section: Section, affects: Affects) -> str:
    """Returns one section's settings that affect any of those things as JSON, but for its paths.

    A stage's key holds the content of its files instead, so that it survives a move.
    """
    fields = type(section).model_fields
    names = _fields_affecting(type(section), affects)
    return section.model_dump_json(include={name for name in names if not _role(fields[name]).path})


def flat_values(settings: Settings) -> dict[str, Any]:
    """Returns all settings by dotted key, as plain JSON values."""
    return flatten(settings.model_dump(mode="json"))


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Turns nested tables into dotted keys: {"tpm": {"topics": 5}} gives {"tpm.topics": 5}."""
    flat: dict[str, Any] = {}
    for key, value in _leaves(tree, prefix=""):
        table = next((table for table in _BY_NAME if key.startswith(f"{table}.")), None)
        if table:
            flat[table] = {**flat.get(table, {}), key.removeprefix(f"{table}."): value}
        else:
            flat[key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Turns dotted keys into nested tables. It is the reverse of `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        table = tree.setdefault(section, {}) if section else tree
        table[name] = value
    return tree


def _leaves(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in _TABLE_VALUED:
            yield from _leaves(value, f"{key}.")
        else:
            yield key, value


def _declarations(section: type[Section], prefix: str) -> Iterator[tuple[str, str, Role]]:
    """Yields the key, description and role of each setting in the section and below it."""
    for name, field in section.model_fields.items():
        key = f"{prefix}{name}"
        if isinstance(field.default, Section):
            yield from _declarations(type(field.default), f"{key}.")
        elif isinstance(field.default, Hyperparameters):
            for option in field.default.options():
                yield f"{key}.{option.name}", option.metadata["description"], Role(Affects.TRAIN)
        elif not field.exclude:
            yield key, field.description or "", _role(field)


def _fields_affecting(section: type[Section], affects: Affects) -> set[str]:
    declared = _declarations(section, prefix="")
    return {name for name, _, role in declared if role.affects & affects}


def _role(field: FieldInfo) -> Role:
    for item in field.metadata:
        if isinstance(item, Role):
            return item
    raise TypeError("Declare every setting with schemas.roles.setting, so that it has a role.")
