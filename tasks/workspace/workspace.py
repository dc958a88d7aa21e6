"""The workspace: the folder that holds all runs, and what lasts from one to the next.

runs/           the published runs
latest          a link to the current run
state.json      rollbacks, topic names and the MLflow outbox
staging/        the run that is being built
cache/          each note's words and mentions, for the next run
checkpoints/    models that are being trained
comparisons/    the results of `clintopics compare`
errors/         the tracebacks of unexpected errors
handover/       temporary files that hold notes or private settings
example/        the notes and settings of `clintopics demo`
serve/          the logs and settings of `clintopics serve`
"""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock

from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.state import FORMAT_VERSION, State
from clintopics.tasks.workspace.files import PRIVATE, atomic_write, exclusive_lock, read_versioned
from clintopics.tasks.workspace.run_folder import TIME_FORMAT, RunFolder

FRAME_FILE = "the data frame.parquet"  # the file in which a data frame travels to the flow

# Only folders named like this are ours, as the user may have a `staging` folder too.
_RUN_ID = "[0-9]" * 8 + "T" + "[0-9]" * 6 + "Z-??????"
_OWN_ENTRIES = {
    "runs",
    "latest",
    "state.json",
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
            raise SettingsError(
                f"Cannot use {self.path} as the workspace: {error.strerror}. "
                "Choose another folder with --workspace."
            ) from None
        return self.path / name

    def remove_folder(self, name: str) -> None:
        """Removes a folder of the workspace, if it is there."""
        shutil.rmtree(self.path / name, ignore_errors=True)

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
            staging = self.path / "staging"
            for left_by_a_kill in staging.glob(_RUN_ID):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
            run = RunFolder(staging / new_id())
            run.path.mkdir(mode=PRIVATE)
            try:
                yield run
            finally:
                shutil.rmtree(run.path, ignore_errors=True)

    def state(self) -> State:
        """Reads state.json."""
        file = self.path / "state.json"
        if not file.exists():
            return State()
        stored = read_versioned(file, f"The workspace {self.path}", FORMAT_VERSION)
        return State.model_validate(stored)

    @contextmanager
    def changing_state(self) -> Iterator[State]:
        """Yields the state, and writes it back with the caller's changes.

        It has a lock of its own, so that a topic can be named while a run is under way.
        """
        with FileLock(self.path / ".state.lock"):
            state = self.state()
            yield state
            with atomic_write(self.path / "state.json") as file:
                file.touch(0o600)
                file.write_text(state.model_dump_json(indent=1), encoding="utf-8")

    def published(self) -> list[RunFolder]:
        """Returns all published runs, the oldest first."""
        runs = [RunFolder(file.parent) for file in self.runs.glob(f"{_RUN_ID}/manifest.json")]
        return sorted(runs, key=lambda run: run.manifest().finished)

    def current(self) -> RunFolder | None:
        """Returns the current run, or None if there is none yet."""
        latest = RunFolder(self.latest)
        if not latest.manifest_file.is_file():
            return None
        # By its id, since copying the workspace may have made a folder of the link.
        return self.run(latest.manifest().run_id)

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

    In a workspace, it first removes those that killed processes have left.
    """
    parent = None
    if workspace:
        parent = Workspace(workspace).private_folder("handover")
        for lock in parent.glob("*/.in-use"):
            with suppress(OSError), FileLock(lock, blocking=False):  # free, so its process is gone
                shutil.rmtree(lock.parent)
    with (
        tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, ".in-use")),
    ):
        yield Path(folder)
