"""The workspace: finished runs, the current one, and the run being built."""

import json
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock, Timeout

from clintopics.schemas.errors import InputError, SettingsError, StageError, check_format
from clintopics.tasks.workspace.run_folder import RunFolder, whole_file
from clintopics.schemas.state import FORMAT_VERSION, State

PRIVATE = 0o700
FRAME_FILE = "the data frame.parquet"  # in which a frame travels to the flow
_STAMP = "%Y%m%dT%H%M%SZ"
_RUN_NAMES = "[0-9]" * 8 + "T" + "[0-9]" * 6 + "Z-??????"  # the user may have a staging folder too
_OWN_ENTRIES = {
    *("runs", "staging", "latest", "cache", "checkpoints", "comparisons", "example", "handover"),
    *("serve", "state.json", ".lock", ".state.lock"),
}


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
        if all(e.name in _OWN_ENTRIES or e.suffix == ".unfinished" for e in self.path.iterdir()):
            self.path.chmod(mode)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One writer at a time. The system frees the lock when its process dies."""
        self.private_folder("staging")
        with exclusive(
            self.path / ".lock",
            f"Another run is writing to {self.path}. Wait for it, or use another --workspace.",
        ):
            yield

    @contextmanager
    def new_run(self) -> Iterator[RunFolder]:
        """A folder out of readers' sight, removed at the end unless it was published."""
        with self.writing():
            staging = self.path / "staging"
            for left_by_a_kill in staging.glob(_RUN_NAMES):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
            run = RunFolder(staging / f"{datetime.now(UTC):{_STAMP}}-{secrets.token_hex(3)}")
            run.path.mkdir(mode=PRIVATE)
            try:
                yield run
            finally:
                shutil.rmtree(run.path, ignore_errors=True)

    def state(self) -> State:
        file = self.path / "state.json"
        if not file.exists():
            return State()
        stored = json.loads(file.read_bytes())
        check_format(f"The workspace {self.path}", stored["format_version"], FORMAT_VERSION)
        return State.model_validate(stored)

    @contextmanager
    def changing_state(self) -> Iterator[State]:
        """It has a lock of its own, so that a topic can be named while a run is under way."""
        with FileLock(self.path / ".state.lock"):
            state = self.state()
            yield state
            with whole_file(self.path / "state.json") as file:
                file.touch(0o600)
                file.write_text(state.model_dump_json(indent=1), encoding="utf-8")

    def published(self) -> list[RunFolder]:
        """The oldest first."""
        runs = [RunFolder(file.parent) for file in self.runs.glob(f"{_RUN_NAMES}/manifest.json")]
        return sorted(runs, key=lambda run: run.manifest().finished)

    def current(self) -> RunFolder | None:
        """A copy of the workspace may have made a folder of the link."""
        found = RunFolder(self.latest)
        return self.run(found.manifest().run_id) if found.manifest_file.is_file() else None

    def parent_of(self, run: RunFolder) -> RunFolder | None:
        """Of a run that is being built."""
        parent = run.draft_manifest().parent_run_id
        return RunFolder(self.runs / parent) if parent else None

    def run(self, run_id: str | None = None) -> RunFolder:
        """A published run; by default the current one. The path may be a run's own."""
        if run_id is None and RunFolder(self.path).manifest_file.is_file():
            return RunFolder(self.path.resolve())
        run = RunFolder(self.runs / run_id if run_id else self.latest.resolve())
        if run.manifest_file.is_file() and (not run_id or fnmatch(run_id, _RUN_NAMES)):
            return run
        if run_id:
            raise InputError(f"There is no run {run_id!r}. `clintopics runs` lists them.")
        raise InputError(
            f"There is no finished run in {self.path}. Make one with `clintopics run`, or name "
            "another folder with --workspace (the example's is demo-workspace)."
        )


@contextmanager
def scratch_folder(workspace: Path | None) -> Iterator[Path]:
    """A private folder for a while: in the workspace, whose next one clears up after a kill."""
    private = Workspace(workspace).private_folder("handover") if workspace else None
    for lock in private.glob("*/.in-use") if private else []:
        with suppress(OSError), FileLock(lock, blocking=False):  # so its process was killed
            shutil.rmtree(lock.parent)
    with (
        tempfile.TemporaryDirectory(dir=private, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, ".in-use")),
    ):
        yield Path(folder)


@contextmanager
def exclusive(file: Path, refusal: str) -> Iterator[None]:
    try:
        held = FileLock(file).acquire(blocking=False)
    except Timeout:
        raise StageError(refusal) from None
    with held:
        yield


def start_time(run: RunFolder) -> datetime:
    return datetime.strptime(run.run_id.partition("-")[0], _STAMP).replace(tzinfo=UTC)
