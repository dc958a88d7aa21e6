"""The Python API. The command line goes through it too."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from clintopics.frames import Input, PathLike, paths_of, reading_frame
from clintopics.results import Run
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings, TextStage
from clintopics.tasks.config.loading import DEFAULT_FILE, flatten, load_settings
from clintopics.tasks.workspace.layout import Workspace, scratch_folder


def run(
    notes: "Input | None" = None,
    *,
    settings: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    workspace: PathLike | None = None,
    until: TextStage | None = None,
    cold: bool = False,
    purge: bool = False,
) -> Run:
    """Runs the pipeline on paths or a Polars or pandas frame, and returns the published run.

    `settings`, such as `{"tpm.topics": 30}`, win over the `config` file, which by default is
    clintopics.toml if there is one. `cold` and `purge` are as on the command line.
    Raises SettingsError or InputError before any training.
    """
    paths = paths_of(notes)
    resolved = resolve_settings(paths or [], settings, config, workspace)
    if paths is not None:
        return run_flow(resolved, until, cold=cold, purge=purge)
    with scratch_folder(resolved.workspace) as folder:
        return run_flow(reading_frame(resolved, notes, folder), until, cold=cold, purge=purge)


def load(workspace: PathLike = "workspace", *, run_id: str | None = None) -> Run:
    """The workspace's current run, or the one named."""
    return Run(Workspace(Path(workspace)).run(run_id).path)


def settings_file(config: PathLike | None) -> Path | None:
    if config is not None:
        return Path(config)
    return Path(DEFAULT_FILE) if Path(DEFAULT_FILE).is_file() else None


def resolve_settings(
    paths: Sequence[PathLike],
    overrides: Mapping[str, Any] | None,
    config: PathLike | None,
    workspace: PathLike | None,
    *,
    new_notes: bool = False,
) -> Settings:
    given = flatten(overrides or {})
    given |= {"input.paths": list(paths)} if paths else {}
    given |= {"workspace": workspace} if workspace is not None else {}
    return load_settings(settings_file(config), given, new_notes=new_notes)


def run_flow(
    settings: Settings, until: TextStage | None = None, *, cold: bool = False, purge: bool = False
) -> Run:
    from clintopics.launch import launched
    from clintopics.tasks.checks import check_purge

    if until is not None and until not in get_args(TextStage):
        raise SettingsError(f"until takes one of {', '.join(get_args(TextStage))}, not {until!r}.")
    check_purge(until, cold=cold, purge=purge)
    with launched(settings) as config:
        from clintopics.flows.pipeline import pipeline

        ended = pipeline(config=config, until=until, cold=cold, purge=purge)
    return Run(Path(ended["path"]), status=ended["status"])
