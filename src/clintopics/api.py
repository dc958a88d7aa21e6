"""The Python API. The command line goes through it too."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

import polars as pl
from filelock import FileLock

from clintopics.results import Run
from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.loading import DEFAULT_FILE, as_toml, flatten, load_settings
from clintopics.schemas.settings import Settings, TextStage
from clintopics.schemas.workspace import FRAME_FILE, Workspace

if TYPE_CHECKING:
    import pandas as pd

PathLike: TypeAlias = str | os.PathLike[str]
Input: TypeAlias = "PathLike | Sequence[PathLike] | pl.DataFrame | pl.LazyFrame | pd.DataFrame"


def run(
    notes: "Input | None" = None,
    *,
    settings: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    workspace: PathLike | None = None,
    until: TextStage | None = None,
) -> Run:
    """Runs the pipeline on paths or a Polars or pandas frame, and returns the published run.

    `settings`, such as `{"tpm.topics": 30}`, win over the `config` file, which by default is
    clintopics.toml if there is one. Raises SettingsError or InputError before any training.
    """
    if isinstance(notes, str | os.PathLike):
        notes = [notes]
    if notes is None or isinstance(notes, Sequence):
        return run_flow(resolve_settings(notes or [], settings, config, workspace), until)
    resolved = resolve_settings([], settings, config, workspace)
    with _handover(resolved) as folder:
        file = _as_file(notes, folder)
        from_file = resolved.input.model_copy(update={"paths": [str(file)], "format": "parquet"})
        return run_flow(resolved.model_copy(update={"input": from_file}), until)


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
) -> Settings:
    given = flatten(overrides or {})
    given |= {"input.paths": list(paths)} if paths else {}
    given |= {"workspace": workspace} if workspace is not None else {}
    return load_settings(settings_file(config), given)


def run_flow(settings: Settings, until: TextStage | None = None) -> Run:
    from clintopics.tasks.checks import check_quickly
    from clintopics.tasks.guard import guarded
    from clintopics.tasks.progress import log

    if until is not None and until not in get_args(TextStage):
        raise SettingsError(f"until takes one of {', '.join(get_args(TextStage))}, not {until!r}.")
    guarded("check", partial(check_quickly, settings))
    log.info("starting Prefect")
    # Without a server of the user's, Prefect starts a temporary one, which can take half a minute.
    os.environ.setdefault("PREFECT_SERVER_ALLOW_EPHEMERAL_MODE", "true")
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
    from clintopics.flows.pipeline import pipeline
    from clintopics.flows.server import connect

    connect()
    with _handover(settings) as folder, _password_for_libpq(settings):
        config = folder / DEFAULT_FILE
        config.write_text(as_toml(settings), encoding="utf-8")
        return Run(Path(pipeline(config=str(config), until=until)))


@contextmanager
def _handover(settings: Settings) -> Iterator[Path]:
    """Prefect stores a flow's parameters, so frames, queries and file names travel by file."""
    private = Workspace(settings.workspace).private_folder("handover")
    for lock in private.glob("*/.in-use"):
        with suppress(OSError), FileLock(lock, blocking=False):  # so its process was killed
            shutil.rmtree(lock.parent)
    with (
        tempfile.TemporaryDirectory(dir=private, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, ".in-use")),
    ):
        yield Path(folder)


@contextmanager
def _password_for_libpq(settings: Settings) -> Iterator[None]:
    before = os.environ.get("PGPASSWORD")
    os.environ.update(settings.input.environment())
    try:
        yield
    finally:
        os.environ.pop("PGPASSWORD", None)
        os.environ.update({} if before is None else {"PGPASSWORD": before})


def _as_file(frame: Any, folder: Path) -> Path:
    file = folder / FRAME_FILE
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame.lazy().sink_parquet(file)
    elif not hasattr(frame, "to_parquet"):
        raise InputError(f"Give paths, or a Polars or pandas frame, not {type(frame).__name__}.")
    else:
        try:
            frame.to_parquet(file)
        except (TypeError, ValueError):
            raise InputError(
                "The frame has a column of mixed types, or two columns of one name. "
                "Convert such a column with .astype('string'), or drop it."
            ) from None
    return file
