"""Writes, shares, locks and versions the workspace's files."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel

from clintopics.schemas.errors import DamagedError, InputError, StageError

PRIVATE = 0o700  # the mode of a folder that only its user can enter

Stored = TypeVar("Stored", bound=BaseModel)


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
def exclusive_lock(file: Path, refusal: str, *, wait_seconds: float = 0) -> Iterator[None]:
    """Holds a lock, or raises `refusal` after the wait. The system frees it if the process dies."""
    try:
        held = FileLock(file).acquire(timeout=wait_seconds)
    except Timeout:
        raise StageError(refusal) from None
    with held:
        yield


def read_versioned(file: Path, kind: type[Stored], remedy: str) -> Stored:
    """Reads a JSON file as a `kind`, whose field `format_version` has the newest known version.

    Raises InputError if a later clintopics wrote it, and DamagedError with the `remedy` if it is
    missing or cannot be understood.
    """
    known_version = kind.model_fields["format_version"].default
    try:
        stored = json.loads(file.read_bytes())
        if stored["format_version"] > known_version:
            raise InputError(
                f"{file} has format version {stored['format_version']}, and this clintopics reads "
                f"up to {known_version}. Upgrade clintopics."
            )
        return kind.model_validate(stored)
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        raise DamagedError(f"{file} is missing or damaged. {remedy}") from None


def remove(path: Path) -> None:
    """Removes a file, a link or a whole folder as far as it can. The caller may check the rest."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
        return
    with suppress(OSError):
        path.unlink()
