"""`clintopics init`."""

from pathlib import Path
from typing import Any

from clintopics import settings_file
from clintopics.cli.output import near, print_json, program, say
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.loading import DEFAULT_FILE, flatten, load_settings
from clintopics.tasks.ingest.reading import open_input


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
    roles: dict[str, str | None] = {}
    unused: list[str] = []
    if settings.input.paths:
        sources = open_input(settings.input)
        source, columns = sources[0]
        roles = {r: n for r, n in columns.roles.items() if all(c.roles[r] == n for _, c in sources)}
        chosen = {f"input.{role}": name for role, name in roles.items() if name} | chosen
        unused = [name for name in source.columns if name not in columns.used]
    try:
        path.write_text(settings_file.render(chosen, path.parent), encoding="utf-8")
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}. Check --config.") from None

    if as_json:
        print_json({"path": path, "columns": roles})
        return
    say(f"Wrote {near(path)}.")
    if found := ", ".join(f"{role} = {name}" for role, name in roles.items() if name):
        say(f"Columns: {found}.")
    if unused:
        say(f"To condition on any of {', '.join(unused)}, list them in input.metadata.")
    option = f" --config {near(path)}" if config else ""
    first = "" if settings.input.paths else "set input.paths, then "
    command = program("clintopics")
    say(f"Next: {first}`{command} preview{option}`, then `{command} run{option}`.")
