"""Chooses the reader for each input."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from xml.parsers.expat import ExpatError

from clintopics.schemas.errors import InputError, SettingsError
from clintopics.schemas.settings import InputSettings, Join
from clintopics.tasks.config.privacy import is_address
from clintopics.tasks.ingest.files import DAMAGE, LOCK, InputFile, find_files
from clintopics.tasks.ingest.limits import LimitError
from clintopics.tasks.ingest.names import are_names, key_of, text_keys
from clintopics.tasks.ingest.sources.base import Source
from clintopics.tasks.ingest.sources.databases import DatabaseSource, open_postgres, open_sqlite
from clintopics.tasks.ingest.sources.delimited import CsvSource
from clintopics.tasks.ingest.sources.grids import find_header
from clintopics.tasks.ingest.sources.json_files import JsonSource
from clintopics.tasks.ingest.sources.note_files import Strays, TextFiles, XmlFiles
from clintopics.tasks.ingest.sources.parquet import ParquetSource
from clintopics.tasks.ingest.sources.workbooks import open_workbook
from clintopics.tasks.ingest.sources.xml_files import XmlSource, xml_notes

_SUFFIXES = {
    "csv": ".csv .tsv .tab .psv",
    "json": ".json",
    "jsonl": ".jsonl .ndjson",
    "parquet": ".parquet .pq",
    "excel": ".xlsx .xlsm .xls",
    "sqlite": ".sqlite .sqlite3 .db",
    "xml": ".xml",
    "text": ".txt .text .md .dat",
}
_FORMATS = {suffix: name for name, listed in _SUFFIXES.items() for suffix in listed.split()}
_TABLES: dict[str, Callable[[InputFile, InputSettings], Source]] = {
    "xml": XmlSource,
    "csv": CsvSource,
    "json": JsonSource,
    "jsonl": JsonSource,
    "parquet": ParquetSource,
}
# What clintopics leaves beside its settings, which may be in the folder of the notes.
_OWN_FILES = {"clintopics.toml", "mlflow.db", "mlflow.db.lock"}


def open_sources(
    settings: InputSettings, workspace: Path | None
) -> tuple[list[Source], list[Source]]:
    """The tables and folders of notes; and the stray files."""
    if not settings.paths:
        raise InputError(
            "No input. Name your files, as in `clintopics run notes.csv`, or set input.paths. "
            "`clintopics demo` runs on a built-in example."
        )
    sources = [
        s for path in settings.paths if is_address(path) for s in open_postgres(path, settings)
    ]
    singles: dict[str, list[InputFile]] = defaultdict(list)
    for file in _distinct_files(settings, workspace):
        kind = _format(file, settings)
        if kind in ("text", "xml files", "other"):
            singles[kind].append(file)
        else:
            sources += _open(file, kind, settings)
    for kind, reader in (("text", TextFiles), ("xml files", XmlFiles)):
        sources += [reader(singles[kind], settings)] if singles[kind] else []
    if not sources:
        raise _unknown_format(singles["other"])
    strays = singles["other"]
    return sources, [Strays(strays, settings, "unknown_format")] if strays else []


def open_join(join: Join, notes: list[Source], settings: InputSettings) -> list[Source]:
    """Without a path, the side table is in the notes' own database or workbook."""
    path = join.path
    if path is None:
        first = notes[0]
        file = getattr(first, "file", None)
        path = first.address if isinstance(first, DatabaseSource) else file and str(file.path)
        if not path or first.format not in ("sqlite", "postgresql", "excel"):
            raise SettingsError("The notes are in no database, so input.joins needs a `path`.")
    own = {"paths": [path], "table": join.table, "query": join.query, "format": None}
    chosen = settings.model_copy(update=own | {"text": join.columns[0]})
    sources = open_sources(chosen, None)[0]
    for source in sources if join.query else []:
        source.name = f"a query of {source.name}"  # which the notes' own query is not
    return sources


def _distinct_files(settings: InputSettings, workspace: Path | None) -> list[InputFile]:
    files: dict[Path, InputFile] = {}
    for given in settings.paths:
        for file in [] if is_address(given) else find_files(given, outside=workspace):
            ours = (
                file.path.name in _OWN_FILES or "mlruns" in file.path.relative_to(file.root).parts
            )
            # *.xlsx matches the lock of a workbook that is open.
            if (file.named or not ours) and not file.path.name.startswith(LOCK):
                files.setdefault(file.path.resolve(), file)
    if not files and not any(map(is_address, settings.paths)):
        raise InputError(f"The input {settings.paths[0]} holds no notes. Check the path.")
    return list(files.values())


def _format(file: InputFile, settings: InputSettings) -> str:
    plain = not file.suffix or file.suffix[1:].isdigit()
    kind = settings.format or ("text" if plain else _FORMATS.get(file.suffix, "other"))
    if kind == "text" and not settings.format and _has_header(file, settings):
        return "csv"
    if kind == "xml" and not _has_records(file):
        return "xml files"
    return kind


def _has_header(file: InputFile, settings: InputSettings) -> bool:
    """Databases export tables as .txt too. A note's first line does not name known columns."""
    try:
        with file.open() as stream:
            start = stream.read(4096).replace(b"\0", b"").decode("latin-1")
        first_line = re.split(r"[,;|\t]", start.partition("\n")[0])
        names_text = any(key in key_of(start) for key in text_keys(settings))
        if not names_text and find_header([first_line], settings).known < 2:
            return False
        source = CsvSource(file, settings)
        columns = source.columns
        faults = [record.fault for record in islice(source.records([]), 2)]
    except (InputError, OSError, *DAMAGE):
        return False
    named = find_header([columns], settings).known > 1
    tabular = len(columns) > 1 and None in faults
    return named and tabular and "column_1" not in columns and are_names(columns)


def _has_records(file: InputFile) -> bool:
    try:
        with file.open() as stream:
            return next(xml_notes(stream, f"An XML file of {file.root}"), (None,))[0] is not None
    except LimitError:
        if not file.named:
            raise
        return True  # its own reader says so again, with the name that the user gave
    except (ExpatError, OSError, *DAMAGE):
        return False


def _open(file: InputFile, kind: str, settings: InputSettings) -> list[Source]:
    if kind == "excel":
        return open_workbook(file, settings)
    if kind == "sqlite":
        return open_sqlite(file, settings)
    return [_TABLES[kind](file, settings)]


def _unknown_format(files: list[InputFile]) -> InputError:
    file = files[0]
    place = file.path if file.named and len(files) == 1 else f"the files in {file.root}"
    return InputError(
        f"Cannot tell the format of {place} by name. Convert to one of {', '.join(_SUFFIXES)}; "
        "or, if it is one of them, say which with --set input.format=FORMAT."
    )
