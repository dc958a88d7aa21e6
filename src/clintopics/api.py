"""The Python API. The command line goes through it too."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from clintopics.frames import Input, PathLike, hand_over, paths_or_frame
from clintopics.results import Run
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings, TextStage
from clintopics.tasks.config.loading import DEFAULT_FILE, load_settings
from clintopics.tasks.config.options import flatten
from clintopics.tasks.workspace.workspace import Workspace, scratch_folder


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
    paths, frame = paths_or_frame(notes)
    resolved = resolve_settings(paths, settings, config, workspace)
    if frame is None:
        return run_flow(resolved, until, cold=cold, purge=purge)
    with scratch_folder(resolved.workspace) as folder:
        return run_flow(hand_over(frame, resolved, folder), until, cold=cold, purge=purge)


def load(workspace: PathLike = "workspace", *, run_id: str | None = None) -> Run:
    """Returns the workspace's current run, or the one named."""
    return Run(Workspace(Path(workspace)).run(run_id).path)


def settings_file(config: PathLike | None) -> Path | None:
    """Returns the settings file to use: the one given, or else clintopics.toml if it exists."""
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
    """Loads the settings file, and applies the overrides, input paths and workspace, if given."""
    given = flatten(overrides or {})
    if paths:
        given["input.paths"] = list(paths)
    if workspace is not None:
        given["workspace"] = workspace
    return load_settings(settings_file(config), given, new_notes=new_notes)


def run_flow(
    settings: Settings, until: TextStage | None = None, *, cold: bool = False, purge: bool = False
) -> Run:
    """Runs the Prefect flow in this process, and returns the run that it published."""
    from clintopics.launch import launched  # reading results needs none of this
    from clintopics.tasks.checks import check_purge

    if until is not None and until not in get_args(TextStage):
        raise SettingsError(f"until takes one of {', '.join(get_args(TextStage))}, not {until!r}.")
    check_purge(until, cold=cold, purge=purge)
    with launched(settings) as config:
        from clintopics.flows.pipeline import pipeline  # only now, as it imports Prefect

        ended = pipeline(config=config, until=until, cold=cold, purge=purge)
    return Run(Path(ended["path"]), status=ended["status"])
