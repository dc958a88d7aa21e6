"""Writes settings as TOML: for a flow to read back, or as a short file for users to edit."""

import os
import textwrap
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from clintopics.schemas.settings import Settings
from clintopics.tasks.config.loading import load_settings
from clintopics.tasks.config.options import flat_values, is_path, nest, options

_HEADER = """\
# Settings of clintopics. docs/settings.md lists them all.
# Relative paths resolve against this file's folder. A commented setting is only an example.
"""
# The settings that most teams change, each with an example.
_COMMON = {
    "models": ["tpm"],
    "input.paths": ["notes.csv"],
    "input.metadata": ["a_column", "another_column"],
    "corpus.min_patients": 10,
    "tpm.topics": 50,
}
_WIDTH = 100


def to_toml(settings: Settings, only: Collection[str] | None = None) -> str:
    """Returns TOML that `load_settings` reads back as these settings, but for the password.

    With `only`, it has just those keys.
    """
    values = flat_values(settings)
    if only is not None:
        values = {key: value for key, value in values.items() if key in only}
    return tomlkit.dumps(nest(_without_none(values)))


def commented_file(chosen: Mapping[str, Any], folder: Path) -> str:
    """Returns a settings file for `folder`: the chosen settings, and a few common ones commented.

    `chosen` holds dotted keys, with paths relative to the working directory.
    """
    values = flat_values(load_settings(None, chosen))
    lines = [_HEADER]
    current_section = ""
    for key, option in options().items():
        is_chosen = key in chosen and values[key] is not None
        if not is_chosen and key not in _COMMON:
            continue
        section, _, name = key.rpartition(".")
        if section != current_section:
            lines.append(f"[{section}]")
            current_section = section
        lines += [f"# {line}" for line in textwrap.wrap(option.description, _WIDTH - 2)]
        if not is_chosen:
            lines.append(f"# {name} = {_inline(_COMMON[key])}")
        elif is_path(key):
            lines.append(f"{name} = {_inline(_relative(values[key], folder))}")
        else:
            lines.append(f"{name} = {_inline(values[key])}")
        lines.append("")
    return "\n".join(lines)


def _without_none(value: Any) -> Any:
    """Drops the keys whose value is None, which TOML cannot write. None is always a default."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_none(item) for item in value]
    return value


def _relative(value: Any, folder: Path) -> Any:
    """Makes the paths that lie inside `folder` relative to it."""
    if isinstance(value, list):
        return [_relative(item, folder) for item in value]
    if isinstance(value, dict):  # a join
        join = {key: item for key, item in value.items() if item}
        if "path" in join:
            join["path"] = _relative(join["path"], folder)
        return join
    if Path(value).is_relative_to(folder):
        return os.path.relpath(value, folder)
    return value


def _inline(value: Any) -> str:
    """Returns a value as TOML on one line. Inside an array, tomlkit writes tables inline."""
    array = tomlkit.array()
    array.append(value)
    return array.as_string().removeprefix("[").removesuffix("]")
