"""Hashes that stay the same on every machine and every night."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def digest(*parts: str) -> str:
    """Sixteen hexadecimal digits."""
    return hashlib.blake2b("\x1f".join(parts).encode(), digest_size=8).hexdigest()


def text_digest(text: str) -> str:
    """Texts that differ only in white space are the same text."""
    return digest(" ".join(text.split()))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_digest(paths: Iterable[Path]) -> str:
    """Of the content of files, and of whole folders."""
    files = (file for path in paths for file in [path, *sorted(path.rglob("*"))] if file.is_file())
    return digest(*(file_digest(file) for file in files if "__pycache__" not in file.parts))
