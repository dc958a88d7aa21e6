"""Hashes that stay the same on every machine and every night.

Note ids, splits and cache keys are made of them, so stored workspaces depend on every detail.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def digest(*parts: str) -> str:
    """Returns a hash of the strings, as sixteen hexadecimal digits."""
    return hashlib.blake2b("\x1f".join(parts).encode(), digest_size=8).hexdigest()


def text_digest(text: str) -> str:
    """Returns a digest that is equal for texts that differ only in white space."""
    return digest(" ".join(text.split()))


def file_digest(path: Path) -> str:
    """Returns the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_digest(paths: Iterable[Path]) -> str:
    """Returns one digest of the content of files and of whole folders."""
    digests = []
    for path in paths:
        for file in [path, *sorted(path.rglob("*"))]:
            if file.is_file() and "__pycache__" not in file.parts:
                digests.append(file_digest(file))
    return digest(*digests)
