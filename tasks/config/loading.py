"""Builds the settings from a TOML file and overrides, with paths made absolute."""

import dataclasses
import glob
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from clintopics.models.hyperparameters import Hyperparameters
from clintopics.schemas.errors import SettingsError, suggest
from clintopics.schemas.settings import BUILT_IN_STOP_LISTS, Settings
from clintopics.tasks.config.privacy import is_address, split_password

DEFAULT_FILE = "clintopics.toml"

# Maps a column's name, which may hold dots, to a value.
_FREE_TABLES = ("input.kinds",)
_WHOLE_VALUES = (*_FREE_TABLES, "input.joins")
PATH_KEYS = (
    "workspace",
    "input.paths",
    "input.joins",
    "clean.stopwords",
    "phrases.model",
    "phrases.lexicons",
    "evaluate.reference",
    "tracking.folder",
)


@dataclasses.dataclass(frozen=True)
class Option:
    key: str
    default: Any
    description: str


def options() -> list[Option]:
    """Every setting, by its dotted key."""
    defaults = flatten(Settings().model_dump(mode="json"))
    descriptions: dict[str, str | None] = {}
    for name, field in Settings.model_fields.items():
        section = field.default
        if isinstance(section, BaseModel):
            inner = {
                key: f.description for key, f in type(section).model_fields.items() if not f.exclude
            }
        elif isinstance(section, Hyperparameters):
            inner = {f.name: f.metadata["description"] for f in section.options()}
        else:
            descriptions[name] = field.description
            continue
        descriptions |= {f"{name}.{key}": text for key, text in inner.items()}
    return [Option(key, defaults[key], text or "") for key, text in descriptions.items()]


def load_settings(
    config: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    overrides_folder: Path | None = None,
    new_notes: bool = False,
) -> Settings:
    """Relative paths resolve against the file's folder, or `overrides_folder` for overrides.

    How `new_notes` are read is up to the run that scores them and the overrides, not the file.
    """
    folder = config.absolute().parent if config else Path.cwd()
    stored = {"workspace": "workspace", "tracking.folder": "."}
    stored |= flatten(_read_file(config)) if config else {}
    stored = {k: value for k, value in stored.items() if not (new_notes and k.startswith("input."))}
    given = flatten(overrides or {})
    passwords: list[str] = []
    values = _anchored(
        {k: v for k, v in stored.items() if k not in given or k not in PATH_KEYS}, folder, passwords
    )
    for key, value in _anchored(given, overrides_folder or Path.cwd(), passwords).items():
        known = values.get(key)
        both_tables = isinstance(known, dict) and isinstance(value, dict)
        values[key] = {**known, **value} if both_tables else value  # type: ignore[dict-item]
    _refuse_unknown(values)
    if len(set(passwords)) > 1:
        raise SettingsError("The databases have different passwords. Put them in ~/.pgpass.")
    values |= {"input.password": passwords[0]} if passwords else {}
    try:
        return Settings.model_validate(_nested(values))
    except ValidationError as error:
        raise SettingsError(" ".join(map(_explain, error.errors()))) from None


def as_toml(settings: Settings, only: Collection[str] | None = None) -> str:
    """What `load_settings` reads back, but for the password. It may be limited to some keys."""
    values = flatten(settings.model_dump(mode="json", exclude_none=True))
    keys = values if only is None else {*only, "workspace", "tracking.folder"}
    return tomli_w.dumps(_nested({k: v for k, v in values.items() if k in keys and v is not None}))


def given_keys(config: Path | None, overrides: Mapping[str, Any]) -> set[str]:
    return {*flatten(_read_file(config) if config else {}), *flatten(overrides)}


def parse_override(assignment: str) -> tuple[str, Any]:
    """Reads KEY=VALUE, where the value is TOML or else a plain string."""
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise SettingsError(
            "--set takes KEY=VALUE, such as tpm.topics=30, and one has no = or no key."
        )
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), text


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Nested tables as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in _leaves(tree, ""):
        table = next((name for name in _FREE_TABLES if key.startswith(f"{name}.")), None)
        if table:
            flat[table] = {**flat.get(table, {}), key.removeprefix(f"{table}."): value}
        else:
            flat[key] = value
    return flat


def _leaves(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in _WHOLE_VALUES:
            yield from _leaves(value, f"{key}.")
        else:
            yield key, value


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return tree


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(
            f"Cannot read the settings file {path}: {error.strerror}. "
            "Check the path, or write one with `clintopics init`."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}. Mend that line.") from None


def _anchored(flat: Mapping[str, Any], folder: Path, passwords: list[str]) -> dict[str, Any]:
    """Also moves the passwords out of addresses, into `passwords`."""

    def anchor(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [anchor(key, item) for item in value]
        if key == "input.joins":
            has_path = isinstance(value, Mapping) and "path" in value
            return {**value, "path": anchor("input.paths", value["path"])} if has_path else value
        if not isinstance(value, str | os.PathLike):
            return value
        # Path.exists raises on a long name, such as an address with a token, and quotes it.
        if key == "input.paths" and not os.path.lexists(Path(folder, value)):
            address, password = split_password(str(value))
            passwords.extend([password] if password else [])
            if is_address(address):
                return address
        given = Path(os.path.expanduser(value))  # noqa: PTH111  (Path's raises on ~$notes.xlsx)
        path = folder / given
        if key == "clean.stopwords" and value in BUILT_IN_STOP_LISTS:
            return value
        if key == "phrases.model" and not path.exists() and "/" not in str(value):
            return value  # an installed pipeline's name
        if key == "input.paths" and not path.exists() and glob.has_magic(str(given)):
            path = Path(glob.escape(str(folder))) / given
        return os.path.normpath(path)

    return {key: anchor(key, value) if key in PATH_KEYS else value for key, value in flat.items()}


def _refuse_unknown(values: Mapping[str, Any]) -> None:
    known = [option.key for option in options()]
    for key in values:
        if key not in known:
            near = [name for name in known if name.endswith(f".{key}")]
            near = near or [name for name in known if name.startswith(f"{key}.")]
            hint = f" Did you mean {near[0]!r}?" if near else suggest(key, known)
            shown = key if key.replace(".", "_").replace("-", "_").isidentifier() else "..."
            raise SettingsError(f"Unknown setting {shown!r}.{hint or ' See `clintopics init`.'}")


def _explain(error: ErrorDetails) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] == "missing":
        return f"The setting {key} is missing."
    if key.startswith(("input.joins", "input.paths", "input.query")):  # may hold what is private
        return f"The setting {key} is wrong: {reason}."
    return f"The setting {key} cannot be {error['input']!r}: {reason}."
