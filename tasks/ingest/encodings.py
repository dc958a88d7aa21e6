"""Turns bytes into text, whichever of the usual encodings they are in."""

import codecs
import math
from collections.abc import Iterator
from typing import IO

from charset_normalizer import from_bytes

_NARROW = ["utf_8", "latin_1"]
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_FIRST_BLOCK = 1 << 16  # small, as a header is all that some callers want
_LARGEST_BLOCK = 1 << 22


def encoding_of(content: bytes) -> str:
    """Returns the encoding of some text.

    Left to choose, charset_normalizer takes about one short UTF-8 note in fifteen for something
    else. So it is offered wide encodings only for zero bytes, and UTF-8 wins if it fits.
    """
    start = content[:64]
    is_wide = start[:2] in (b"\xff\xfe", b"\xfe\xff") or start.count(0) > len(start) / 2.2
    matches = from_bytes(content, cp_isolation=_WIDE if is_wide else _NARROW, threshold=math.inf)
    names = [match.encoding for match in matches]
    if is_wide and names:
        return names[0]
    # Damaged UTF-8 must fail as UTF-8, since Windows-1252 would garble every accent in it.
    return "utf_8" if "utf_8" in names or _is_mostly_utf_8(content) else "cp1252"


def _is_mostly_utf_8(content: bytes) -> bool:
    intact = content.decode(errors="ignore")
    size = len(intact.encode())
    return size - len(intact) >= max(1, len(content) - size)


def decoded(content: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """Returns the text. Raises UnicodeError, or LookupError for an unknown encoding."""
    if not encoding:
        encoding = "utf_8" if _is_plain(content) else encoding_of(content)
    return _decoder(encoding, errors).decode(content, final=True)


def decoded_blocks(stream: IO[bytes], encoding: str | None) -> Iterator[str]:
    """Yields a stream's text. Its first block that is not plain ASCII tells the encoding."""
    decoder = _decoder(encoding) if encoding else None
    detected = None
    size = _FIRST_BLOCK
    while block := stream.read(size):
        if not decoder and not _is_plain(block):
            block += stream.read(_FIRST_BLOCK)  # so that one cut character is not all it has
            detected = encoding_of(block)
            decoder = _decoder(detected)
        elif detected == "cp1252" and not block.isascii() and _is_mostly_utf_8(block):
            raise UnicodeError
        yield decoder.decode(block) if decoder else block.decode()
        size = min(2 * size, _LARGEST_BLOCK)
    if decoder:
        yield decoder.decode(b"", final=True)


def _is_plain(content: bytes) -> bool:
    return content.isascii() and 0 not in content[:4]


def _decoder(encoding: str, errors: str = "strict") -> codecs.IncrementalDecoder:
    name = codecs.lookup(encoding).name
    if name == "cp1252":
        errors = "clintopics-latin-1"
    return codecs.getincrementaldecoder("utf-8-sig" if name == "utf-8" else name)(errors)


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    """Reads the five bytes that Windows-1252 leaves undefined as Windows itself does."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("clintopics-latin-1", _as_latin_1)
