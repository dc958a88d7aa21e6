"""Chooses the reader for each input."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.settings import InputSettings, Join
from clintopics.tasks.config.privacy import is_address
from clintopics.tasks.ingest.documents import cda, hl7v2
from clintopics.tasks.ingest.encodings import decoded
from clintopics.tasks.ingest.files import DAMAGE, LOCK, InputFile, find_files
from clintopics.tasks.ingest.names import key_of, text_keys
from clintopics.tasks.ingest.sources.base import Source
from clintopics.tasks.ingest.sources.databases import (
    SQLITE_SIDE_FILES,
    DatabaseSource,
    open_postgres,
    open_sqlite,
)
from clintopics.tasks.ingest.sources.delimited import SEPARATORS, CsvSource
from clintopics.tasks.ingest.sources.grids import find_header
from clintopics.tasks.ingest.sources.hl7_files import Hl7Source
from clintopics.tasks.ingest.sources.json_files import JsonSource
from clintopics.tasks.ingest.sources.note_files import CdaFiles, TextFiles, XmlFiles
from clintopics.tasks.ingest.sources.parquet import ParquetSource
from clintopics.tasks.ingest.sources.workbooks import open_workbook
from clintopics.tasks.ingest.sources.xml_files import XmlSource, record_id, xml_events

_SUFFIXES = {
    "csv": ".csv .tsv .tab .psv",
    "json": ".json",
    "jsonl": ".jsonl .ndjson",
    "parquet": ".parquet .pq",
    "excel": ".xlsx .xlsm .xls",
    "sqlite": ".sqlite .sqlite3 .db",
    "xml": ".xml .cda .ccda .ccd",
    "hl7": ".hl7",
    "text": ".txt .text .md .dat .rtf .html .htm .xhtml",
}
_FORMATS = {suffix: name for name, listed in _SUFFIXES.items() for suffix in listed.split()}
_TABLES: dict[str, Callable[[InputFile, InputSettings], Source]] = {
    "csv": CsvSource,
    "json": JsonSource,
    "jsonl": JsonSource,
    "parquet": ParquetSource,
    "xml": XmlSource,
    "hl7": Hl7Source,
}
_SETS_OF_TABLES = {"excel": open_workbook, "sqlite": open_sqlite}
_NOTE_FILES = {"text": TextFiles, "xml note": XmlFiles, "cda": CdaFiles}

# What clintopics leaves beside its settings, which may be in the folder of the notes.
_OWN_FILES = {"clintopics.toml", "mlflow.db", "mlflow.db.lock"}
_START = 4096  # the bytes that tell a text file's format


class Inputs(NamedTuple):
    sources: list[Source]
    strays: list[InputFile]  # files of no known format


def open_inputs(settings: InputSettings, workspace: Path | None = None) -> Inputs:
    """Finds the tables and folders of notes. The workspace is passed over if it lies among them."""
    if not settings.paths:
        raise InputError(
            "No input. Name your files, as in `clintopics run notes.csv`, or set input.paths. "
            "`clintopics demo` runs on a built-in example."
        )
    sources = [open_postgres(path, settings) for path in settings.paths if is_address(path)]
    others: dict[str, list[InputFile]] = defaultdict(list)
    for file in _distinct_files(settings, workspace):
        kind = _format(file, settings)
        if kind in _TABLES:
            sources.append(_TABLES[kind](file, settings))
        elif kind in _SETS_OF_TABLES:
            sources += _SETS_OF_TABLES[kind](file, settings)
        else:
            others[kind].append(file)
    sources += [read(others[kind], settings) for kind, read in _NOTE_FILES.items() if others[kind]]
    if not sources:
        raise _no_notes(settings, others["other"])
    return Inputs(sources, others["other"])


def open_join(join: Join, notes: Source, settings: InputSettings) -> list[Source]:
    """Opens a side table. Without a path, it is in the notes' own database or workbook."""
    path = join.path
    if path is None and isinstance(notes, DatabaseSource):
        path = notes.address
    elif path is None and notes.format == "excel" and notes.file:
        path = str(notes.file.path)
    elif path is None:
        raise SettingsError("The notes are in no database, so input.joins needs a `path`.")
    own = {"paths": [path], "table": join.table, "query": join.query, "format": None}
    sources = open_inputs(settings.model_copy(update=own | {"text": join.columns[0]})).sources
    for source in sources if join.query else []:
        source.name = f"a query of {source.name}"  # which the notes' own query is not
    return sources


def _distinct_files(settings: InputSettings, workspace: Path | None) -> list[InputFile]:
    files: dict[Path, InputFile] = {}
    for given in settings.paths:
        for file in [] if is_address(given) else find_files(given, outside=workspace):
            name = file.path.name
            is_ours = name in _OWN_FILES or "mlruns" in file.path.relative_to(file.root).parts
            is_of_an_open_file = name.startswith(LOCK) or name.endswith(SQLITE_SIDE_FILES)
            if (file.named or not is_ours) and not is_of_an_open_file:
                files.setdefault(file.path.resolve(), file)
    return list(files.values())


def _format(file: InputFile, settings: InputSettings) -> str:
    """Tells a file's format by its name, and by its start where that name says little."""
    has_suffix = file.suffix and not file.suffix[1:].isdigit()
    kind = settings.format or (_FORMATS.get(file.suffix, "other") if has_suffix else "text")
    with suppress(ParseError, OSError, *DAMAGE):  # its reader will say what is wrong
        if kind == "xml":
            kind = "xml note"  # stays if the file is broken, so that it is only rejected
            return _xml_format(file)
        if kind == "text" and not settings.format:
            return _text_format(file, settings)
    return kind


def _xml_format(file: InputFile) -> str:
    place = str(file.path) if file.named else f"An XML file of {file.root}"
    with file.open() as stream:
        for _, element in xml_events(stream, place):
            if element.tag == cda.ROOT:
                return "cda"
            if record_id(element) is not None:
                return "xml"
            if element.tag == "text":
                break
    return "xml note"


def _text_format(file: InputFile, settings: InputSettings) -> str:
    """Databases and interfaces export their tables and messages as .txt too."""
    with file.open() as stream:
        start = decoded(stream.read(_START), settings.encoding, errors="replace")
    if hl7v2.is_message(start):
        return "hl7"
    if cda.is_document(start):
        return "cda"
    lines = list(filter(str.strip, start.splitlines()))[:20]
    is_regular = any(_is_regular(lines, separator) for separator in SEPARATORS)
    first_cells = re.split(f"[{SEPARATORS}]", lines[0]) if lines else []
    names_text = any(key in key_of(start) for key in text_keys(settings))
    if not (is_regular or names_text or find_header([first_cells], settings).known > 1):
        return "text"
    with suppress(InputError):
        table = CsvSource(file, settings)
        header = table.header
        has_names = len(header) > 1 and "column_1" not in header and table.has_names
        is_known = find_header([header], settings).known > 1
        if has_names and (is_regular or is_known) and (None,) in islice(table.rows([]), 2):
            return "csv"
    return "text"


def _is_regular(lines: list[str], separator: str) -> bool:
    """Returns whether the lines are as a table's, under names that no sentence would have."""
    counts = {line.count(separator) for line in lines[:-1] + lines[:3]}  # the last may be cut
    fewest = 1 if separator in "\t|" else 2
    is_prose = bool(lines) and bool(re.search(r"[ :]", lines[0].strip()))
    return len(lines) > 2 and len(counts) == 1 and min(counts) >= fewest and not is_prose


def _no_notes(settings: InputSettings, files: list[InputFile]) -> InputError:
    if not files:
        return InputError(f"The input {settings.paths[0]} holds no notes. Check the path.")
    file = files[0]
    place = file.path if file.named and len(files) == 1 else f"the files in {file.root}"
    return InputError(
        f"Cannot tell the format of {place} by name. Convert to one of {', '.join(_SUFFIXES)}; "
        "or, if it is one of them, say which with --set input.format=FORMAT."
    )
