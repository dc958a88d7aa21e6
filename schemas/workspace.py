"""The workspace: finished runs, the current one, and the run being built."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from clintopics.schemas.errors import InputError, SettingsError, StageError
from clintopics.schemas.run_folder import RunFolder

PRIVATE = 0o700
FRAME_FILE = "the data frame.parquet"  # in which a frame travels to the flow
_STAMP = "%Y%m%dT%H%M%SZ"
_RUN_NAMES = "[0-9]" * 8 + "T" + "[0-9]" * 6 + "Z-??????"  # the user may have a staging folder too
_OWN_ENTRIES = {"runs", "staging", "latest", "example", "handover", "serve", ".lock"}


@dataclass(frozen=True)
class Workspace:
    path: Path

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def latest(self) -> Path:
        return self.path / "latest"

    def private_folder(self, name: str) -> Path:
        """A folder of the workspace that only the owner can enter, made if need be."""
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

    def set_mode(self, mode: int) -> None:
        """A folder that also holds the user's other files keeps its own permissions."""
        if all(entry.name in _OWN_ENTRIES for entry in self.path.iterdir()):
            self.path.chmod(mode)

    @contextmanager
    def new_run(self) -> Iterator[RunFolder]:
        """A folder out of readers' sight, removed at the end unless it was published."""
        staging = self.private_folder("staging")
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise StageError(
                f"Another run is writing to {self.path}. Wait for it, or use another --workspace."
            ) from None
        try:
            for left_by_a_kill in staging.glob(_RUN_NAMES):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
            run = RunFolder(staging / f"{datetime.now(UTC):{_STAMP}}-{secrets.token_hex(3)}")
            run.path.mkdir(mode=PRIVATE)
            try:
                yield run
            finally:
                shutil.rmtree(run.path, ignore_errors=True)
        finally:
            lock.release()

    def run(self, run_id: str | None = None) -> RunFolder:
        """A published run; by default the current one. The path may be a run's own."""
        if run_id is None and RunFolder(self.path).manifest_file.is_file():
            return RunFolder(self.path.resolve())
        run = RunFolder(self.runs / run_id if run_id else self.latest.resolve())
        if run.manifest_file.is_file():
            return run
        if run_id:
            raise InputError(
                f"There is no run {run_id!r}. The runs are the folders in {self.runs}."
            )
        raise InputError(
            f"There is no finished run in {self.path}. Make one with `clintopics run`, or name "
            "another folder with --workspace (the example's is demo-workspace)."
        )


def start_time(run: RunFolder) -> datetime:
    return datetime.strptime(run.run_id.partition("-")[0], _STAMP).replace(tzinfo=UTC)
