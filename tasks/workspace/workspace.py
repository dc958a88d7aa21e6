"""The workspace: the folder that holds all runs, and what lasts from one to the next.

runs/           the published runs
latest          a link to the current run
state.json      rollbacks, topic names and the MLflow outbox; state.copy.json is a spare of it
attempts/       a record of each attempt to make a run
staging/        the run that is being built
cache/          each note's words and mentions, for the next run
checkpoints/    models that are being trained
comparisons/    the results of `clintopics compare`
errors/         the tracebacks of unexpected errors
handover/       temporary files that hold notes or private settings
example/        the notes and settings of `clintopics demo`
serve/          the logs and settings of `clintopics serve`
prefect/        Prefect's database, where the account's own cannot be used
"""

import errno
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock

from clintopics.schemas.errors import DamagedError, InputError, SettingsError
from clintopics.schemas.state import State
from clintopics.tasks.workspace.files import (
    PRIVATE,
    atomic_write,
    exclusive_lock,
    read_versioned,
    remove,
)
from clintopics.tasks.workspace.run_folder import TIME_FORMAT, RunFolder

FRAME_FILE = "the data frame.parquet"  # the file in which a data frame travels to the flow

# Only folders named like this are ours, as the user may have a `staging` folder too.
_RUN_ID = "[0-9]" * 8 + "T" + "[0-9]" * 6 + "Z-??????"
_SCRATCH_PREFIX = "clintopics-scratch-"
_SECONDS_TO_LOCK = 60  # a temporary folder gets its lock a moment after it is made
_STATE_FILES = ("state.json", "state.copy.json")
_STATE_LOCK_SECONDS = 120  # it is held only for moments
_OWN_ENTRIES = {
    "runs",
    "latest",
    "state.json",
    "state.copy.json",
    "attempts",
    "prefect",
    "staging",
    "cache",
    "checkpoints",
    "comparisons",
    "errors",
    "handover",
    "example",
    "serve",
    ".lock",
    ".state.lock",
}


@dataclass(frozen=True)
class Workspace:
    """A workspace, which need not exist yet."""

    path: Path

    @property
    def runs(self) -> Path:
        """The folder of the published runs."""
        return self.path / "runs"

    @property
    def latest(self) -> Path:
        """The link to the current run."""
        return self.path / "latest"

    def private_folder(self, name: str) -> Path:
        """Returns a folder of the workspace that only its user can enter, made if need be."""
        try:
            self.path.mkdir(mode=PRIVATE, parents=True, exist_ok=True)
            if not self.runs.exists():
                self.set_mode(PRIVATE)
            (self.path / name).mkdir(mode=PRIVATE, exist_ok=True)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise SettingsError(
                f"Cannot use {self.path} as the workspace: {error.strerror}. "
                "Make it writable, or choose another folder with --workspace."
            ) from None
        return self.path / name

    def remove_folder(self, name: str) -> None:
        """Removes a folder of the workspace, if it is there."""
        remove(self.path / name)

    def is_writable(self) -> bool:
        """Returns whether the workspace exists and this user may write to it."""
        return self.path.is_dir() and os.access(self.path, os.W_OK)

    def set_mode(self, mode: int) -> None:
        """Sets the workspace's permissions, unless its folder also holds other files."""
        entries = self.path.iterdir()
        if all(entry.name in _OWN_ENTRIES or entry.suffix == ".unfinished" for entry in entries):
            self.path.chmod(mode)

    @contextmanager
    def write_lock(self) -> Iterator[None]:
        """Holds the lock that lets only one run or promotion write at a time."""
        self.private_folder("staging")
        refusal = f"Another run is writing to {self.path}. Wait for it, or use another --workspace."
        with exclusive_lock(self.path / ".lock", refusal):
            yield

    @contextmanager
    def new_run(self) -> Iterator[RunFolder]:
        """Takes the write lock, and yields an empty run in `staging`, out of readers' sight.

        The folder is removed at the end, unless it was published.
        """
        with self.write_lock():
            self.clear_temporary_files()
            run = RunFolder(self.path / "staging" / new_id())
            run.path.mkdir(mode=PRIVATE)
            try:
                yield run
            finally:
                shutil.rmtree(run.path, ignore_errors=True)

    def staged_runs(self) -> list[Path]:
        """Returns the folders of the runs that are being built or removed."""
        return list(self.path.glob(f"staging/{_RUN_ID}"))

    def clear_temporary_files(self) -> None:
        """Removes what killed processes have left. The caller holds the write lock."""
        for run in self.staged_runs():
            remove(run)
        _clear_unused_scratch(self.path / "handover")
        with self._state_lock():  # whoever holds it may be writing one of these
            for place in (".", "runs/*", "runs/*/topics"):
                for unfinished in self.path.glob(f"{place}/.*.unfinished"):
                    remove(unfinished)

    def state(self) -> State:
        """Reads state.json, or its spare if that is missing or damaged.

        Without either, it is what the runs show of it.
        """
        files = [self.path / name for name in _STATE_FILES if (self.path / name).exists()]
        remedy = (
            f"Restore it from a backup, or else delete {' and '.join(map(str, files))}. Topics "
            "then keep their ids and names, but a rollback or an unfinished purge must be asked "
            "for again."
        )
        errors = []
        for file in files:
            try:
                return read_versioned(file, State, remedy)
            except DamagedError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return self._state_from_runs()

    @contextmanager
    def changing_state(self) -> Iterator[State]:
        """Yields the state, and writes it back with the caller's changes.

        It has a lock of its own, so that a topic can be named while a run is under way.
        """
        with self._state_lock():
            state = self.state()
            yield state
            for name in _STATE_FILES:
                with atomic_write(self.path / name) as file:
                    file.touch(0o600)
                    file.write_text(state.model_dump_json(indent=1), encoding="utf-8")

    def ask_for_purge(self) -> None:
        """Notes that a purge is owed, so that it is not forgotten if this attempt fails."""
        if self.is_writable():
            with self.changing_state() as state:
                state.purge_asked = datetime.now(UTC)

    def _state_lock(self) -> AbstractContextManager[None]:
        lock = self.path / ".state.lock"
        refusal = f"Another process has held {lock} for minutes. Stop it, and try again."
        return exclusive_lock(lock, refusal, wait_seconds=_STATE_LOCK_SECONDS)

    def _state_from_runs(self) -> State:
        state = State()
        for run in self.published():
            for name, summary in run.manifest().models.items():
                next_id = max(summary.next_topic_id, state.next_topic_ids.get(name, 0))
                state.next_topic_ids[name] = next_id
        current = self.current()
        if current and not current.damaged_files():
            for topic in current.scan("topics").collect().iter_rows(named=True):
                model, topic_id = topic["model"], topic["topic_id"]
                if topic["name"] and topic["name"] not in current.manifest().models[model].seeded:
                    state.topic_names.setdefault(model, {})[topic_id] = topic["name"]
                if topic.get("merged_into") is not None:
                    state.merged_topics.setdefault(model, {})[topic_id] = topic["merged_into"]
                elif topic.get("hidden"):
                    state.hidden_topics.setdefault(model, set()).add(topic_id)
        return state

    def run_folders(self) -> list[RunFolder]:
        """Returns every folder in `runs` that is named like a run, even if it is damaged."""
        return [RunFolder(path) for path in sorted(self.runs.glob(_RUN_ID))]

    def published(self) -> list[RunFolder]:
        """Returns the published runs whose manifest can be read, the oldest first."""
        finished = {}
        for run in self.run_folders():
            with suppress(DamagedError):
                finished[run] = run.manifest().finished
        return sorted(finished, key=finished.__getitem__)

    def current(self) -> RunFolder | None:
        """Returns the run that `latest` names, which may be damaged, or None if there is none."""
        run_id = ""
        if self.latest.is_symlink():
            run_id = self.latest.readlink().name
        else:
            with suppress(DamagedError):  # copying the workspace may have made a folder of it
                run_id = RunFolder(self.latest).manifest().run_id
        run = RunFolder(self.runs / run_id)
        return run if fnmatch(run_id, _RUN_ID) and run.path.is_dir() else None

    def run(self, run_id: str | None = None) -> RunFolder:
        """Returns the published run with that id, or by default the current one.

        If the workspace's path is that of a run, as in an MLflow model, that run is the current.
        """
        if run_id:
            run = RunFolder(self.runs / run_id)
            if not fnmatch(run_id, _RUN_ID) or not run.manifest_file.is_file():
                raise InputError(f"There is no run {run_id!r}. `clintopics runs` lists them.")
            return run
        for path in (self.path, self.latest):
            if RunFolder(path).manifest_file.is_file():
                return RunFolder(path.resolve())
        if self.latest.is_symlink():
            raise DamagedError(
                f"{self.latest} leads to no whole run. `clintopics status` says what to do."
            )
        raise InputError(
            f"There is no finished run in {self.path}. Make one with `clintopics run`, or name "
            "another folder with --workspace (the example's is demo-workspace)."
        )


def new_id() -> str:
    """Returns a unique name that sorts by time, such as 20250131T020000Z-3fa9c1."""
    return f"{datetime.now(UTC):{TIME_FORMAT}}-{secrets.token_hex(3)}"


@contextmanager
def scratch_folder(workspace: Path | None) -> Iterator[Path]:
    """Yields a private temporary folder: in the workspace, or else the system's.

    It first removes those that killed processes have left there.
    """
    parent = Workspace(workspace).private_folder("handover") if workspace else None
    _clear_unused_scratch(parent)
    with (
        tempfile.TemporaryDirectory(
            prefix=_SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True
        ) as folder,
        FileLock(Path(folder, ".in-use")),
    ):
        yield Path(folder)


def unused_scratch(parent: Path | None) -> list[Path]:
    """Returns the temporary folders whose process has gone, in `parent` or else the system's."""
    if parent is None:
        folders = Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*")
    else:
        folders = parent.glob("*")
    unused = []
    for folder in folders:
        lock = folder / ".in-use"
        with suppress(OSError):  # it is in use, or another user's
            if lock.exists():
                with FileLock(lock, blocking=False):
                    unused.append(folder)
            elif time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK:
                unused.append(folder)
    return unused


def _clear_unused_scratch(parent: Path | None) -> None:
    for folder in unused_scratch(parent):
        remove(folder)
