"""Finds the input files, in folders and zip archives too, and opens them unpacked."""

import glob
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO, Any

from clintopics.schemas.errors import InputError
from clintopics.tasks.ingest import limits

DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile)

# Hidden files, Spark's markers, Excel's locks, and what macOS and Windows add to a folder.
_LITTER = (".", "_SUCCESS", "_started", "_committed", "_metadata", "_common_metadata")
LOCK = "~$"
_LITTER_TOO = ("_temporary", "_delta_log", LOCK, "__MACOSX", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True, slots=True)
class InputFile:
    path: Path  # a member's is its archive's, followed by its own
    root: Path  # the folder that the user gave, or in which the file lies
    named: bool  # and not merely found in a folder or an archive
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.member[0].open(self.member[1]) if self.member else self.path.open("rb") as file:
            gzipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield io.BufferedReader(_Gunzipped(file, self)) if gzipped else file

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Formats with an index at their end are read into memory if they are packed."""
        with self.open() as file:
            yield file if file.seekable() and not self.member else io.BytesIO(file.read())


class _Gunzipped(io.RawIOBase):
    def __init__(self, packed: IO[bytes], file: InputFile) -> None:
        self._packed, self._file = packed, file
        self._unpacked = gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto(buffer)
        packed = self._packed.tell()
        if self._file.member:  # or the two compressions would multiply
            packed = min(packed, self._file.member[1].compress_size)
        limits.check_expansion(str(self._file.path), packed=packed, unpacked=self._unpacked.tell())
        return count


def find_files(given: str, *, outside: Path | None = None) -> list[InputFile]:
    """Folders are read whole, in order of name, less the folder `outside`."""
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
    return files


def open_zip(file: Path | IO[bytes], place: str) -> zipfile.ZipFile:
    """zipfile unpacks no more than the sizes that the archive declares, so those decide."""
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
                if not _is_litter(entry.name):
                    yield from _files(entry, root, passed, named=False)
    elif path.suffix.lower() == ".zip":
        yield from _members(path)
    elif path.is_file() or not path.exists():
        yield InputFile(path, root, named)
    elif named:
        raise InputError(f"{path} is a pipe or device, and input is read twice. Save it to a file.")


def _members(path: Path) -> Iterator[InputFile]:
    archive = open_zip(path, str(path))
    found = [
        (PurePosixPath(member.filename.replace("\\", "/").lstrip("/")).parts, member)
        for member in archive.infolist()
        if not member.is_dir()
    ]
    found = [(parts, m) for parts, m in found if parts and not any(map(_is_litter, parts))]
    if any(parts[-1].lower().endswith(".zip") for parts, _ in found):
        raise limits.LimitError(f"{path} holds another zip archive. Unpack the outer one first.")
    tops = {parts[:-1][:1] for parts, _ in found}
    root = path.joinpath(*tops.pop()) if len(tops) == 1 else path  # a zipped folder
    for parts, member in sorted(found, key=lambda entry: entry[0]):
        yield InputFile(path.joinpath(*parts), root, named=False, member=(archive, member))


def _is_litter(name: str) -> bool:
    return name != ".." and name.startswith(_LITTER + _LITTER_TOO)
