"""The Python API. The command line goes through it too."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

from clintopics.frames import Frame, Input, PathLike, hand_over, paths_or_frame
from clintopics.results import Run
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings, TextStage
from clintopics.tasks.config.loading import DEFAULT_FILE, load_settings
from clintopics.tasks.config.options import flatten
from clintopics.tasks.execution.redaction import redact_errors
from clintopics.tasks.monitoring.watching import load_settings_for_attempt, watched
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
    given = all_overrides(paths, settings, workspace)
    resolved = load_settings_for_attempt(settings_file(config), given, trial=bool(until))
    return run_flow(resolved, until, cold=cold, purge=purge, frame=frame)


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
    given = all_overrides(paths, overrides, workspace)
    return load_settings(settings_file(config), given, new_notes=new_notes)


def all_overrides(
    paths: Sequence[PathLike], overrides: Mapping[str, Any] | None, workspace: PathLike | None
) -> dict[str, Any]:
    """Returns the overrides by dotted key, with the input paths and the workspace, if given."""
    given = flatten(overrides or {})
    if paths:
        given["input.paths"] = list(paths)
    if workspace is not None:
        given["workspace"] = workspace
    return given


def run_flow(
    settings: Settings,
    until: TextStage | None = None,
    *,
    cold: bool = False,
    purge: bool = False,
    frame: "Frame | None" = None,
) -> Run:
    """Runs the Prefect flow in this process, and returns the run that it published.

    A `frame` is read in place of `input.paths`.
    """
    from clintopics.launch import launched  # reading results needs none of this
    from clintopics.tasks.checks import check_purge

    if until is not None and until not in get_args(TextStage):
        raise SettingsError(f"until takes one of {', '.join(get_args(TextStage))}, not {until!r}.")
    check_purge(until, cold=cold, purge=purge)

    def work() -> Run:
        with ExitStack() as on_exit:
            for_the_flow = settings
            if frame is not None:
                folder = on_exit.enter_context(scratch_folder(settings.workspace))
                for_the_flow = hand_over(frame, settings, folder)
            config = on_exit.enter_context(launched(for_the_flow))
            from clintopics.flows.pipeline import pipeline  # only now, as it imports Prefect

            ended = pipeline(config=config, until=until, cold=cold, purge=purge)
        return Run(Path(ended["path"]), status=ended["status"])

    with watched(settings, trial=bool(until), purge=purge):
        return redact_errors("run", work, settings.workspace)
