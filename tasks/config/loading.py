"""Builds the settings from a TOML file and overrides, with all paths made absolute."""

import glob
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from clintopics.schemas.errors import SettingsError, did_you_mean
from clintopics.schemas.settings import BUILT_IN_STOP_LISTS, Settings
from clintopics.tasks.config.options import flatten, is_path, is_private, nest, options
from clintopics.tasks.config.privacy import is_address, split_password

DEFAULT_FILE = "clintopics.toml"
PRIVATE_SETTINGS_VARIABLE = "CLINTOPICS_PRIVATE_SETTINGS"  # set by `serve` for its worker


def load_settings(
    config: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    overrides_folder: Path | None = None,
    new_notes: bool = False,
) -> Settings:
    """Reads the settings file, applies the overrides, and validates the result.

    Args:
        config: The settings file. Relative paths in it resolve against its folder.
        overrides: Values that win over the file's, by dotted key or as nested tables.
        overrides_folder: What relative paths in the overrides resolve against. By default it is
            the working directory.
        new_notes: Ignore the file's `input`, which describes the training notes.
    """
    given = flatten(overrides or {})
    in_file = {"workspace": "workspace", "tracking.folder": "."} | read_file(config)
    if new_notes:
        in_file = without_input(in_file)
    # A path that is overridden is not even looked at: it may hold another password.
    in_file = {key: value for key, value in in_file.items() if not (key in given and is_path(key))}

    passwords: set[str] = set()
    file_folder = config.absolute().parent if config else Path.cwd()
    values = _resolve_paths(in_file, file_folder, passwords)
    for key, value in _resolve_paths(given, overrides_folder or Path.cwd(), passwords).items():
        if isinstance(value, dict) and isinstance(values.get(key), dict):
            value = values[key] | value
        values[key] = value
    _refuse_unknown(values)

    if len(passwords) > 1:
        raise SettingsError("The databases have different passwords. Put them in ~/.pgpass.")
    if passwords:
        values["input.password"] = passwords.pop()
    try:
        return Settings.model_validate(nest(values))
    except ValidationError as error:
        raise SettingsError(" ".join(map(_explain, error.errors()))) from None


def read_file(config: Path | None) -> dict[str, Any]:
    """Returns the values in a settings file by dotted key, as they are written there."""
    if config is None:
        return {}
    try:
        return flatten(tomllib.loads(config.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SettingsError(
            f"Cannot read the settings file {config}: {error.strerror}. "
            "Check the path, or write one with `clintopics init`."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"{config} is not valid TOML: {error}. Mend that line.") from None


def without_input(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values, by dotted key, without those of the section `input`."""
    return {key: value for key, value in values.items() if not key.startswith("input.")}


def parse_override(assignment: str) -> tuple[str, Any]:
    """Reads KEY=VALUE, where the value is TOML or else a plain string."""
    key, equals, text = assignment.partition("=")
    key = key.strip()
    if not equals or not key:
        raise SettingsError(
            "--set takes KEY=VALUE, such as tpm.topics=30, and one has no = or no key."
        )
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text


def _resolve_paths(values: Mapping[str, Any], folder: Path, passwords: set[str]) -> dict[str, Any]:
    """Makes all paths absolute, and moves the passwords of addresses into `passwords`."""
    return {
        key: _resolve(key, value, folder, passwords) if is_path(key) else value
        for key, value in values.items()
    }


def _resolve(key: str, value: Any, folder: Path, passwords: set[str]) -> Any:
    """Resolves one setting's value. One of a wrong type is left for validation to refuse."""
    if isinstance(value, list | tuple):
        return [_resolve(key, item, folder, passwords) for item in value]
    if key == "input.joins":
        if isinstance(value, Mapping) and "path" in value:
            return {**value, "path": _resolve("input.paths", value["path"], folder, passwords)}
        return value
    if not isinstance(value, str | os.PathLike):
        return value
    if key == "input.paths":
        return _resolve_input(str(value), folder, passwords)
    if key == "clean.stopwords" and value in BUILT_IN_STOP_LISTS:
        return value
    path = folder / _expand_home(value)
    if key == "phrases.model" and not path.exists() and "/" not in str(value):
        return value  # the name of an installed pipeline
    return os.path.normpath(path)


def _resolve_input(given: str, folder: Path, passwords: set[str]) -> str:
    """Resolves a file, folder, glob or database address."""
    # Path.exists would raise on a long name, such as an address with a token, and quote it.
    if not os.path.lexists(folder / given):
        address, password = split_password(given)
        if password:
            passwords.add(password)
        if is_address(address):
            return address
    relative = _expand_home(given)
    if not (folder / relative).exists() and glob.has_magic(str(relative)):
        folder = Path(glob.escape(str(folder)))
    return os.path.normpath(folder / relative)


def _expand_home(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path's own raises on ~$notes.xlsx)


def _refuse_unknown(values: Mapping[str, Any]) -> None:
    known = options()
    for key in values:
        if key in known:
            continue
        related = [name for name in known if name.endswith(f".{key}")]
        related += [name for name in known if name.startswith(f"{key}.")]
        hint = f" Did you mean {related[0]!r}?" if related else did_you_mean(key, known)
        # What is no name at all may be a note or a query that was typed in the wrong place.
        is_name = key.replace(".", "_").replace("-", "_").isidentifier()
        shown = key if is_name else "..."
        raise SettingsError(f"Unknown setting {shown!r}.{hint or ' See docs/settings.md.'}")


def _explain(error: ErrorDetails) -> str:
    """Words one of pydantic's errors. The value of a private setting is not repeated."""
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] == "missing":
        return f"The setting {key} is missing."
    if is_private(key):
        return f"The setting {key} is wrong: {reason}."
    return f"The setting {key} cannot be {error['input']!r}: {reason}."
