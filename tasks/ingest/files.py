"""Finds the input files, and opens them as text whatever their compression and encoding."""

import codecs
import glob
import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import InputFormat, InputSettings

_FORMATS: dict[str, InputFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_READABLE = "CSV or TSV, JSON Lines (each also gzipped) and Parquet"


def find_files(settings: InputSettings) -> list[Path]:
    if not settings.paths:
        raise InputError(
            "No input. Name your files, as in `clintopics run notes.csv`, or set input.paths. "
            "`clintopics demo` runs on a built-in example."
        )
    files = {file.resolve(): file for given in settings.paths for file in _expand(given)}
    return list(files.values())


def file_format(path: Path, settings: InputSettings) -> InputFormat:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if known := settings.format or _FORMATS.get(suffix):
        return known
    raise InputError(
        f"Cannot tell the format of {path} from its name. clintopics reads {_READABLE}. "
        "Convert or move the file, or set input.format to csv, jsonl or parquet."
    )


def open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(_open_bytes(path), encoding=encoding, newline="")


def detect_encoding(path: Path) -> str:
    """By byte-order mark; else UTF-8 if the whole file is; else Windows-1252."""
    with _open_bytes(path) as file:
        block = file.read(1 << 20)
        if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if b"\0" in block[:8]:
            raise InputError(
                f"{path} is not UTF-8 text. If it is text, set input.encoding, as to utf-16-le."
            )
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        valid = invalid = 0
        while block:
            text = decoder.decode(block)
            replaced = text.count("\ufffd") - block.count("\ufffd".encode())
            invalid += max(replaced, 0)
            valid += len(text) - len(text.encode("ascii", "ignore")) - replaced
            block = file.read(1 << 20)
    # Broken UTF-8 must fail as UTF-8: as Windows-1252 every accent in it would be garbled.
    return "cp1252" if invalid > valid else "utf-8-sig"


def _open_bytes(path: Path) -> io.BufferedReader:
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return cast(io.BufferedReader, gzip.open(path) if gzipped else path.open("rb"))


def _expand(given: str) -> list[Path]:
    path = Path(given)
    matches = [path] if path.exists() else sorted(glob.glob(given, recursive=True))  # noqa: PTH207
    files = [file for match in matches for file in _files_under(Path(match))]
    if not files:
        found = "holds no files" if matches else "does not exist"
        raise InputError(f"The input {given} {found}. Check the path.")
    return files


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        if not entry.name.startswith((".", "_")):  # hidden files, and Spark's markers
            yield from _files_under(entry)
