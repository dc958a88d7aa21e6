"""Finds the input files, in folders and zip archives too, and opens them unpacked."""

import glob
import gzip
import hashlib
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest import limits

DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile)
LOCK = "~$"  # begins the name of the file that Excel keeps beside an open workbook

# Hidden files, Spark's markers, Excel's locks, and what macOS and Windows add to a folder.
_LITTER = re.compile(
    r"\.(?!\.$)|~\$|_(?:SUCCESS|started|committed|metadata|common_metadata|temporary|_MACOSX)"
    r"|Thumbs\.db|desktop\.ini"
)
_GZIP = b"\x1f\x8b"
_VERSIONED_TABLES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/snap-*": "Iceberg"}
_PACKED_SAMPLE = 1 << 13


@dataclass(slots=True)
class InputFile:
    """A file on disk, or in a zip archive.

    Attributes:
        path: Its path. That of an archive's member begins with the archive's.
        root: The folder that the user gave, or in which the file lies.
        named: Whether the user named it, and it was not merely found in a folder or an archive.
        member: The archive and its entry, if it is in one.
        sha256: The hash of its unpacked content, once that has been read to the end.
    """

    path: Path
    root: Path
    named: bool
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None
    sha256: str | None = None

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @property
    def size(self) -> int:
        return self.member[1].file_size if self.member else self.path.stat().st_size

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive's folders stand for, as in year=2024/unit=ICU/part-0.parquet."""
        folders = takewhile(lambda name: "=" in name, reversed(self.path.parent.parts))
        pairs = [map(unquote, folder.split("=", 1)) for folder in folders]
        return {key: None if text == "__HIVE_DEFAULT_PARTITION__" else text for key, text in pairs}

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens the unpacked content, which is hashed as it is read."""
        with self._open_packed() as packed:
            start = packed.read(_PACKED_SAMPLE)
            packed.seek(0)
            is_gzipped = start.startswith(_GZIP)
            if is_gzipped and _expands_hugely(start):  # then refuse it before its rows fill memory
                hashlib.file_digest(io.BufferedReader(_Content(self, packed, True)), "sha256")
                packed.seek(0)
            yield io.BufferedReader(_Content(self, packed, is_gzipped))

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Opens a format that has an index at its end. A packed file is read into memory."""
        is_packed = self.member or self.path.suffix.lower() == ".gz"
        with self.open() if is_packed else self._open_packed() as stream:
            yield io.BytesIO(stream.read()) if is_packed else stream

    def fingerprint(self) -> str:
        """Returns `sha256`, and reads the file if that is not known yet."""
        if not self.sha256:
            with self.open() as stream:
                while stream.read(1 << 20):
                    pass
        return str(self.sha256)

    def _open_packed(self) -> IO[bytes]:
        return self.member[0].open(self.member[1]) if self.member else self.path.open("rb")


class _Content(io.RawIOBase):
    def __init__(self, file: InputFile, packed: IO[bytes], is_gzipped: bool) -> None:
        self._file = file
        self._packed = packed
        self._unpacked: Any = gzip.GzipFile(fileobj=packed) if is_gzipped else packed
        self._hash = hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._unpacked.readinto(buffer)
        self._hash.update(buffer[:count])
        if not count:
            self._file.sha256 = self._hash.hexdigest()
        packed = self._packed.tell()
        if self._file.member:  # or the two compressions would multiply
            packed = min(packed, self._file.member[1].compress_size)
        limits.check_expansion(str(self._file.path), packed=packed, unpacked=self._unpacked.tell())
        return count


def _expands_hugely(start: bytes) -> bool:
    most = limits.EXPANSION * _PACKED_SAMPLE
    with suppress(*DAMAGE):
        return len(gzip.GzipFile(fileobj=io.BytesIO(start)).read(most)) == most
    return False


def find_files(given: str, *, outside: Path | None = None) -> list[InputFile]:
    """Returns the files of a path or glob, in order of name, less the folder `outside`."""
    path = Path(given)
    if os.path.exists(path):  # noqa: PTH110  (Path's raises on a long name)
        matches, root = [path], path if path.is_dir() else path.parent
    else:
        matches = [Path(match) for match in sorted(glob.glob(given, recursive=True))]  # noqa: PTH207
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
    passed = {outside.resolve()} if outside else set()
    try:
        files = [file for match in matches for file in _files(match, root, passed, named=True)]
    except OSError as error:
        raise InputError(f"Cannot read all of {given}: {error.strerror}. Check it.") from None
    if not files:
        found = "holds no files" if matches else "does not exist"
        raise InputError(f"The input {given} {found}. Check the path.")
    _refuse_versioned_tables(files)
    return files


def _refuse_versioned_tables(files: list[InputFile]) -> None:
    """Raises InputError for Delta Lake and the like, whose files still hold deleted rows."""
    folders = {
        folder for file in files if file.suffix == ".parquet" for folder in file.path.parents
    }
    for folder in sorted(folders):
        for marker, kind in _VERSIONED_TABLES.items():
            if any(folder.glob(marker)):
                raise _versioned_table(folder, kind)


def _versioned_table(folder: Path, kind: str) -> InputError:
    return InputError(
        f"{folder} is a {kind} table, whose files still hold deleted and changed notes. "
        "Export the table as it now stands to plain Parquet, and name that."
    )


def open_zip(file: Path | IO[bytes], place: str) -> zipfile.ZipFile:
    """Opens an archive within the limits. zipfile unpacks no more than the sizes it declares."""
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        raise InputError(f"{place} is cut short or damaged. Export or copy it again.") from None
    members = archive.infolist()
    size = file.stat().st_size if isinstance(file, Path) else file.seek(0, io.SEEK_END)
    limits.check_expansion(place, packed=size, unpacked=sum(m.file_size for m in members))
    usual = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if any(member.flag_bits & 1 or member.compress_type not in usual for member in members):
        raise InputError(f"{place} is encrypted, or not packed with Deflate. Unpack it first.")
    return archive


def _files(path: Path, root: Path, passed: set[Path], *, named: bool) -> Iterator[InputFile]:
    if path.is_dir():
        if path.resolve() not in passed:  # a link may lead back
            passed.add(path.resolve())
            for entry in sorted(path.iterdir()):
                if not _LITTER.match(entry.name):
                    yield from _files(entry, root, passed, named=False)
    elif path.suffix.lower() == ".zip":
        yield from _members(path)
    elif path.is_file() or not path.exists():
        yield InputFile(path, root, named)
    elif named:
        raise InputError(f"{path} is a pipe or device. Save the notes to a file.")


def _members(path: Path) -> Iterator[InputFile]:
    archive = open_zip(path, str(path))
    found = [
        (PurePosixPath(member.filename.replace("\\", "/").lstrip("/")).parts, member)
        for member in archive.infolist()
        if not member.is_dir()
    ]
    if markers := _VERSIONED_TABLES.keys() & {part for parts, _ in found for part in parts}:
        raise _versioned_table(path, _VERSIONED_TABLES[markers.pop()])
    found = [(parts, m) for parts, m in found if parts and not any(map(_LITTER.match, parts))]
    if any(parts[-1].lower().endswith(".zip") for parts, _ in found):
        raise limits.LimitError(f"{path} holds another zip archive. Unpack the outer one first.")
    tops = {parts[:-1][:1] for parts, _ in found}
    root = path.joinpath(*tops.pop()) if len(tops) == 1 else path  # a zipped folder
    for parts, member in sorted(found, key=lambda entry: entry[0]):
        yield InputFile(path.joinpath(*parts), root, named=False, member=(archive, member))
