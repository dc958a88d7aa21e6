"""Writes a commented clintopics.toml."""

import os
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import tomli_w

from clintopics.tasks.config.loading import PATH_KEYS, Option, flatten, load_settings, options

_HEADER = """\
# Settings of clintopics. Commented lines show defaults; remove the # to change one.
# Relative paths resolve against this file's folder.
"""


def render(chosen: Mapping[str, Any], folder: Path) -> str:
    """`chosen` holds dotted keys, with paths relative to the working directory."""
    effective = flatten(load_settings(None, chosen).model_dump(mode="json"))
    lines = [_HEADER]
    for section, listed in groupby(options(), lambda option: option.key.rpartition(".")[0]):
        lines += [f"[{section}]"] if section else []
        for option in listed:
            lines += [f"# {option.description}", _line(option, chosen, effective, folder), ""]
    return "\n".join(lines)


def _line(
    option: Option, chosen: Mapping[str, Any], effective: Mapping[str, Any], folder: Path
) -> str:
    name, value = option.key.rpartition(".")[2], effective[option.key]
    if option.key in chosen:
        return f"{name} = {_toml(_relative(value, folder) if option.key in PATH_KEYS else value)}"
    value = option.default if option.key in PATH_KEYS else value
    return f"# {name} =" if value is None else f"# {name} = {_toml(value)}"


def _relative(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_relative(item, folder) for item in value]
    if isinstance(value, dict):  # a join
        given = {key: item for key, item in value.items() if item}
        return given | ({"path": _relative(value["path"], folder)} if value["path"] else {})
    inside = Path(value).is_absolute() and Path(value).is_relative_to(folder)
    return os.path.relpath(value, folder) if inside else value


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").strip()
