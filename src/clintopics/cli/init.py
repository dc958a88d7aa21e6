"""`clintopics init`."""

from pathlib import Path
from typing import Any

from clintopics.cli.output import near, print_json, program, say
from clintopics.cli.preview import read_through, show_detected
from clintopics.schemas.errors import SettingsError
from clintopics.tasks.config.loading import DEFAULT_FILE, load_settings
from clintopics.tasks.config.options import flatten
from clintopics.tasks.config.writing import commented_file
from clintopics.tasks.ingest.reading import Reading

_REPORTED = ("format", "export", "columns", "note_count", "rejected_count", "warnings")


def write_settings(
    inputs: list[str],
    overrides: dict[str, Any],
    config: Path | None,
    workspace: Path | None,
    *,
    force: bool,
    as_json: bool,
) -> None:
    path = (config or Path(DEFAULT_FILE)).absolute()
    if path.exists() and not force:
        raise SettingsError(f"{near(path)} exists. Edit it, or replace it with --force.")
    chosen = flatten(overrides)
    chosen |= {"input.paths": inputs} if inputs else {}
    chosen |= {"workspace": workspace} if workspace else {}
    settings = load_settings(None, chosen)
    reading, found = read_through(settings, 0) if settings.input.paths else (None, {})
    chosen = (_detected(reading) if reading else {}) | chosen
    try:
        path.write_text(commented_file(chosen, path.parent), encoding="utf-8")
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}. Check --config.") from None

    if as_json:
        print_json({"path": path} | {key: found[key] for key in _REPORTED if found})
        return
    if reading:
        show_detected(reading, found, synthetic=settings.input.synthetic)
        say()
    say(f"Wrote {near(path)}.")
    if settings.input.password:
        say("The password is not in it. Give that in PGPASSWORD or ~/.pgpass.")
    option = f" --config {near(path)}" if config else ""
    first = "" if settings.input.paths else "set input.paths, then "
    command = program("clintopics")
    say(f"Next: {first}`{command} preview{option}`, then `{command} run{option}`.")


def _detected(reading: Reading) -> dict[str, Any]:
    """The roles and fields on which all tables agree."""
    tables = reading.layout.tables
    chosen: dict[str, Any] = {
        f"input.{role}": name
        for role, name in reading.roles.items()
        if name and all(table.roles[role] == name for table in tables)
    }
    if reading.kinds and all(table.fields.keys() == tables[0].fields.keys() for table in tables):
        chosen["input.metadata"] = list(reading.kinds)
    return chosen
