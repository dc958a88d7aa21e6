"""Keeps the record of attempts: one small file for each, in the workspace's folder `attempts`.

A process that is killed cannot say so. So it holds a lock while its attempt runs, which the system
frees however the process ends. An attempt that says it is running, but holds no lock, was killed.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clintopics.schemas.attempt import Attempt
from clintopics.schemas.errors import ClintopicsError
from clintopics.tasks.workspace.files import atomic_write, read_versioned, remove
from clintopics.tasks.workspace.workspace import Workspace

_ATTEMPTS_KEPT = 500
_KILLED = (
    "Its process ended without a word, as after a reboot, a kill, or running out of memory. The "
    "next run resumes any training that it had begun."
)


def read_attempts(workspace: Workspace) -> list[Attempt]:
    """Returns the attempts in the order in which they ended. A damaged record is passed over."""
    attempts = []
    for file in workspace.path.glob("attempts/*.json"):
        with suppress(ClintopicsError):
            attempts.append(_read(file))
    return sorted(attempts, key=lambda attempt: attempt.last_seen)


def ended_nights(workspace: Workspace) -> list[Attempt]:
    """Returns the attempts at a whole run that have ended, the latest last."""
    attempts = read_attempts(workspace)
    return [attempt for attempt in attempts if not attempt.trial and attempt.status != "running"]


def save_attempt(workspace: Workspace, attempt: Attempt) -> None:
    """Writes the record if it can. A full disk must not hide the error that is being recorded."""
    if not workspace.is_writable():
        return
    with suppress(OSError, ClintopicsError):
        folder = workspace.private_folder("attempts")
        with atomic_write(folder / f"{attempt.attempt_id}.json") as file:
            file.write_text(attempt.model_dump_json(indent=1), encoding="utf-8")


@contextmanager
def marked_as_running(workspace: Workspace, attempt: Attempt) -> Iterator[None]:
    """Records that the attempt has begun, and holds its lock. Save its end inside the block."""
    folder = workspace.private_folder("attempts")
    lock = folder / f"{attempt.attempt_id}.lock"
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        try:
            save_attempt(workspace, attempt)
            _tidy(folder)
            yield
        finally:
            remove(lock)


def _read(file: Path) -> Attempt:
    # The lock is asked first, since an attempt writes its end before it lets go.
    is_alive = _is_locked(file.with_suffix(".lock"))
    attempt = read_versioned(file, Attempt, remedy="")
    if attempt.status == "running" and not is_alive:
        return attempt.model_copy(update={"status": "killed", "reason": _KILLED})
    return attempt


def _is_locked(lock: Path) -> bool:
    """Asks without writing, so that it works in a read-only workspace."""
    try:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _tidy(folder: Path) -> None:
    """Removes the oldest records, and the locks of killed attempts."""
    records = sorted(folder.glob("*.json"))
    for record in records[:-_ATTEMPTS_KEPT]:
        remove(record)
    for lock in folder.glob("*.lock"):
        if lock.with_suffix(".json") in records and not _is_locked(lock):
            remove(lock)
