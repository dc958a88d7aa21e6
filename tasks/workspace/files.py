"""Writes, shares, locks and versions the workspace's files."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from clintopics.schemas.errors import InputError, StageError

PRIVATE = 0o700  # the mode of a folder that only its user can enter


@contextmanager
def atomic_write(file: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `file` at the end, so that it is whole or absent.

    The new file has the permissions of the one that it replaces.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_name(f".{secrets.token_hex(8)}.unfinished")
    try:
        yield unfinished
        if file.exists():
            unfinished.chmod(file.stat().st_mode)
        if file.suffix == ".json":  # after a power cut, an empty one would stop every run
            with unfinished.open("rb") as written:
                os.fsync(written.fileno())
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Makes a hard link, or else a copy. Use it only for files that are replaced, never edited."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


@contextmanager
def exclusive_lock(file: Path, refusal: str) -> Iterator[None]:
    """Holds a lock, or raises `refusal` at once. The system frees it if the process dies."""
    try:
        held = FileLock(file).acquire(blocking=False)
    except Timeout:
        raise StageError(refusal) from None
    with held:
        yield


def read_versioned(file: Path, what: str, known_version: int) -> dict[str, Any]:
    """Reads a JSON file, and refuses it if a later clintopics wrote it. `what` names it."""
    stored: dict[str, Any] = json.loads(file.read_bytes())
    if stored["format_version"] > known_version:
        raise InputError(
            f"{what} has format version {stored['format_version']}, and this clintopics reads up "
            f"to {known_version}. Upgrade clintopics."
        )
    return stored
