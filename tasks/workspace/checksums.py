"""Tells whether the files of a folder are still as they were written.

A finished folder, such as a run or a cache, gets the file checksums.json. Where that is missing, as
in the first release's folders, the files can only be checked for whether they still open.
"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError, safe_open

from clintopics.tasks.workspace.digests import file_digest
from clintopics.tasks.workspace.files import atomic_write

CHECKSUMS_FILE = "checksums.json"

# How each kind of file is opened. One that is empty or cut short raises an error.
_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".parquet": lambda file: pq.ParquetFile(file).read(),
    ".json": lambda file: json.loads(file.read_bytes()),
    ".safetensors": lambda file: safe_open(file, "np"),
    ".npy": np.load,
    ".html": lambda file: file.read_bytes().index(b"</html>"),
}


def write_checksums(folder: Path, *, changing: Iterable[Path] = ()) -> None:
    """Lists the folder's files with their SHA-256. The `changing` ones are listed without."""
    changing = set(changing)
    checksums = {
        str(file.relative_to(folder)): None if file in changing else file_digest(file)
        for file in _files_in(folder)
    }
    with atomic_write(folder / CHECKSUMS_FILE) as file:
        file.write_text(json.dumps(checksums, indent=1), encoding="utf-8")


def damaged_files(folder: Path, *, expected: Iterable[str] = ()) -> list[Path]:
    """Returns the folder's files that are missing or damaged.

    `expected` names files that it must have, and matters only if it has no checksums.
    """
    checksums: dict[str, str | None]
    try:
        checksums = dict(json.loads((folder / CHECKSUMS_FILE).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
        present = [str(file.relative_to(folder)) for file in _files_in(folder)]
        checksums = dict.fromkeys([*expected, *present])
    return [
        folder / name for name, known in checksums.items() if not _is_whole(folder / name, known)
    ]


def describe_damage(files: list[Path]) -> str:
    """Returns a sentence that names the first of some damaged files."""
    others = f", and so are {len(files) - 1:,} more" if files[1:] else ""
    return f"{files[0]} is missing or damaged{others}."


def _files_in(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(file for file in files if file.name != CHECKSUMS_FILE)


def _is_whole(file: Path, checksum: str | None) -> bool:
    if not file.is_file():
        return False
    if checksum:
        return file_digest(file) == checksum
    try:
        _OPENERS.get(file.suffix, Path.stat)(file)
    except PermissionError:
        raise
    except (OSError, EOFError, ValueError, pa.ArrowException, SafetensorError):
        return False
    return True
