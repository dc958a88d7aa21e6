"""Tells a text file's encoding, and opens it with its line ends as they are."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from clintopics.tasks.ingest.files import InputFile

_BLOCK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    """Windows-1252 leaves five bytes undefined, which Windows itself reads as Latin-1."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("clintopics-latin-1", _as_latin_1)


def detect_encoding(file: InputFile) -> str:
    with file.open() as stream:
        return encoding_of(stream)


def encoding_of(stream: IO[bytes]) -> str:
    """By byte-order mark or zero bytes; else UTF-8 if the whole of it is; else Windows-1252."""
    block = stream.read(_BLOCK)
    if marked := next((name for mark, name in _MARKS.items() if block.startswith(mark)), None):
        return marked
    even, odd = block[:64:2], block[1:64:2]
    for zeros, letters, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 and 0 not in letters:
            return name
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    valid = invalid = 0
    while block:
        following = stream.read(_BLOCK)
        text = decoder.decode(block, final=not following)
        if not text.isascii():
            replaced = text.count("\ufffd") - block.count("\ufffd".encode())
            invalid += max(replaced, 0)
            valid += len(text) - len(text.encode("ascii", "ignore")) - replaced
        block = following
    # Broken UTF-8 must fail as UTF-8: as Windows-1252 every accent in it would be garbled.
    return "cp1252" if invalid > valid else "utf-8"


def decoded(content: bytes, encoding: str | None) -> str:
    """Raises UnicodeError, or LookupError for an unknown encoding."""
    codec, errors = _codec(encoding or encoding_of(io.BytesIO(content)))
    return content.decode(codec, errors)


@contextmanager
def open_text(file: InputFile, encoding: str) -> Iterator[IO[str]]:
    with file.open() as stream, io.TextIOWrapper(stream, *_codec(encoding), newline="") as text:
        yield text


def _codec(encoding: str) -> tuple[str, str]:
    name = codecs.lookup(encoding).name
    errors = "clintopics-latin-1" if name == "cp1252" else "strict"
    return "utf-8-sig" if name == "utf-8" else name, errors
