"""Hashes that stay the same on every machine and every night."""

import hashlib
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
