"""One run's folder, where the stages meet.

    notes/, mentions/, topics/, ...   the tables, each a folder of Parquet parts
    manifest.json, report.html
    checksums.json                    by which damage is found
    models/                           the weights, and all else that was fitted to the corpus
    recipe/                           the preprocessing: settings, stop lists and lexicons
    ledger/identities/                the note index
    ledger/sides/                     the split assignments
    ledger/signals/, ledger/cases/    all that has been a signal, and the notes behind tonight's
    work/                             what only later stages need; removed on publishing

The notes are cut into shards, and part 00003 of each text table covers the same shard.
"""

import io
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from clintopics.schemas.errors import DamagedError, StageError
from clintopics.schemas.manifest import Manifest, ManifestUpdate, TrainingStatus
from clintopics.schemas.metadata import MetadataEncoding
from clintopics.schemas.tables import TABLES
from clintopics.tasks.workspace.checksums import damaged_files
from clintopics.tasks.workspace.files import atomic_write, read_versioned

Rows = pl.DataFrame | Sequence[Mapping[str, Any]]

TIME_FORMAT = "%Y%m%dT%H%M%SZ"  # a run's id starts with the time at which it began

# Whose a note of the note index is. Without a patient's id, each distinct text counts as a patient.
PATIENT = pl.coalesce("patient_id", "text_digest")

RESTORE_OR_REPLACE = (
    "Restore the run's folder from a backup, or make a new run with `clintopics run --cold`."
)

_UPDATES_LOCK = threading.Lock()  # only the flow's own process updates the manifest
_ROW_GROUP = 50_000  # small, so that a range of a sorted column is cheap to read
_ZSTD_LEVEL = 6
# The values of these columns hardly repeat, or only in runs, so a dictionary would not pay.
_DISTINCT_COLUMNS = {
    "notes": ("note_id", "record", "text"),
    "mentions": ("note_id",),
    "corpus": ("note_id",),
    "note_scores": ("note_id", "log_likelihood", "perplexity"),
}


@dataclass(frozen=True)
class Parts:
    """A folder of tables for the product's own use. They have no declared schema."""

    path: Path
    compression: Literal["lz4", "zstd"] = "lz4"  # the quicker, or the smaller

    def file(self, name: str, part: str) -> Path:
        """Returns the path of one part of a table."""
        return self.path / name / f"{part}.parquet"

    def write(self, name: str, part: str, frame: pl.DataFrame) -> None:
        """Writes one part of a table."""
        with atomic_write(self.file(name, part)) as file:
            frame.write_parquet(file, compression=self.compression, row_group_size=_ROW_GROUP)

    def read(self, name: str, part: str, columns: list[str] | None = None) -> pl.DataFrame:
        """Reads one part of a table."""
        return pl.read_parquet(self.file(name, part), columns=columns, glob=False)

    def scan(self, name: str, part: str = "*") -> pl.LazyFrame:
        """Returns one part of a table, or by default all parts in order, as a lazy frame."""
        files = sorted((self.path / name).glob(f"{part}.parquet"))
        return pl.scan_parquet(files, glob=False)


@dataclass(frozen=True)
class RunFolder:
    """A run that is being built or has been published."""

    path: Path

    @property
    def run_id(self) -> str:
        """The run's id, such as 20250131T020000Z-3fa9c1."""
        return self.path.name

    @property
    def started(self) -> datetime:
        """When the run began."""
        return time_of(self.run_id)

    @property
    def manifest_file(self) -> Path:
        """The path of manifest.json, which only a published run has."""
        return self.path / "manifest.json"

    @property
    def report_file(self) -> Path:
        """The path of report.html."""
        return self.path / "report.html"

    @property
    def models(self) -> Path:
        """The folder of the weights, templates, modelled terms and metadata encoding."""
        return self.path / "models"

    @property
    def preprocessing(self) -> Path:
        """The folder of the settings and files that turn new notes into this run's words."""
        return self.path / "recipe"

    @property
    def work(self) -> Parts:
        """The tables that only later stages of this run need."""
        return Parts(self.path / "work")

    # The published tables

    def write(self, table: str, part: str, rows: Rows, *, schema: pa.Schema | None = None) -> None:
        """Checks the rows against the table's schema, and writes them as one part."""
        arrow = conform(table, rows, self.run_id, schema)
        with atomic_write(Parts(self.path).file(table, part)) as file:
            pq.write_table(arrow, file, compression="zstd", **_encodings(table, arrow))

    def read(self, table: str, part: str, columns: list[str] | None = None) -> pl.DataFrame:
        """Reads one part of a table."""
        return Parts(self.path).read(table, part, columns)

    def scan(self, table: str, part: str = "*") -> pl.LazyFrame:
        """Returns a whole table, or one part of it, as a lazy frame."""
        return Parts(self.path).scan(table, part)

    def has(self, table: str) -> bool:
        """Returns whether the run has that table."""
        return (self.path / table).is_dir()

    def parts(self) -> list[str]:
        """Returns the name of each shard's part, in order."""
        return sorted(file.stem for file in (self.path / "notes").glob("*.parquet"))

    # What the next run must know of this one's notes

    @property
    def _ledger(self) -> Parts:
        return Parts(self.path / "ledger", "zstd")

    def note_index(self, part: str = "*") -> pl.LazyFrame:
        """Returns the ids and digests of the notes, in order. See `schemas.tables.NOTE_INDEX`."""
        return self._ledger.scan("identities", part)

    def write_note_index(self, part: str, index: pl.DataFrame) -> None:
        """Writes one shard's part of the note index."""
        self._ledger.write("identities", part, index)

    def has_all(self, notes: pl.LazyFrame, by: str) -> bool:
        """Returns whether the run has each of those notes, by that column of the note index."""
        lacking = notes.join(self.note_index().select(by), on=by, how="anti")
        return lacking.head(1).collect().is_empty()

    def split_assignments(self) -> pl.DataFrame:
        """Returns the split of every patient, note and text that the workspace has seen."""
        return self._ledger.read("sides", "all")

    def write_split_assignments(self, assignments: pl.DataFrame) -> None:
        """Writes the split assignments."""
        self._ledger.write("sides", "all", assignments)

    def known_signals(self) -> pl.DataFrame | None:
        """Returns what this run and those before it have found, or None if that is not stored."""
        file = self._ledger.file("signals", "known")
        if damaged_files(file.parent, expected=[file.name]):
            return None
        return self._ledger.read("signals", "known")

    def write_known_signals(self, known: pl.DataFrame) -> None:
        """Writes what this run and those before it have found."""
        self._ledger.write("signals", "known", known)

    def signal_notes(self) -> pl.LazyFrame:
        """Returns the `rank` of each signal with the `note_id` of each note behind it."""
        return self._ledger.scan("cases")

    def write_signal_notes(self, notes: pl.DataFrame) -> None:
        """Writes the notes behind the signals."""
        self._ledger.write("cases", "all", notes)

    # The metadata's encoding

    @property
    def encoding_file(self) -> Path:
        """The path of the metadata's encoding, which the corpus stage writes last."""
        return self.models / "metadata.json"

    def encoding(self) -> MetadataEncoding:
        """Reads the metadata's encoding."""
        return MetadataEncoding.model_validate_json(self.encoding_file.read_bytes())

    def write_encoding(self, encoding: MetadataEncoding) -> None:
        """Writes the metadata's encoding."""
        with atomic_write(self.encoding_file) as file:
            file.write_text(encoding.model_dump_json(indent=1), encoding="utf-8")

    # The manifest

    def update_manifest(self, update: ManifestUpdate) -> None:
        """Adds to what the manifest will say when the run is published."""
        self.work.path.mkdir(exist_ok=True)
        with _UPDATES_LOCK, self._updates_file.open("a", encoding="utf-8") as file:
            file.write(update.model_dump_json() + "\n")

    def draft_manifest(self) -> ManifestUpdate:
        """Returns all that the stages have added to the manifest so far."""
        with _UPDATES_LOCK:
            content = self._updates_file.read_bytes() if self._updates_file.exists() else b""
        draft = dict(ManifestUpdate())
        for line in content.splitlines():
            for name, value in ManifestUpdate.model_validate_json(line):
                if isinstance(value, dict):
                    draft[name] |= value
                elif isinstance(value, list):
                    draft[name] += value
                elif value is not None:
                    draft[name] = value
        return ManifestUpdate(**draft)

    def manifest(self) -> Manifest:
        """Reads the manifest of a published run."""
        return read_versioned(self.manifest_file, Manifest, RESTORE_OR_REPLACE)

    def write_manifest(self, manifest: Manifest) -> None:
        """Writes or replaces manifest.json."""
        with atomic_write(self.manifest_file) as file:
            file.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")

    @property
    def _updates_file(self) -> Path:
        return self.work.path / "facts.jsonl"

    # Training under way, which may be in another process or on another machine

    def write_training_status(self, model: str, status: TrainingStatus) -> None:
        """Says how far the model's training has come."""
        with atomic_write(self.work.path / f"training/{model}.status") as file:
            file.write_text(status.model_dump_json(), encoding="utf-8")

    def training_statuses(self) -> dict[str, TrainingStatus]:
        """Returns the status of each model whose training has begun."""
        files = self.work.path.glob("training/*.status")
        return {file.stem: TrainingStatus.model_validate_json(file.read_bytes()) for file in files}

    # Damage

    def damaged_files(self) -> list[Path]:
        """Returns the files of a published run with models that are missing or damaged."""
        try:
            models = self.manifest().models
        except DamagedError:
            return [self.manifest_file]
        return damaged_files(self.path, expected=self._first_release_files(list(models)))

    def _first_release_files(self, models: list[str]) -> list[str]:
        """Lists the main files of a run that has no checksums to list them."""
        sharded = ("notes", "rejected", "mentions", "corpus", "ledger/identities")
        parts = {file.stem for table in sharded for file in self.path.glob(f"{table}/*.parquet")}
        tables = [f"{table}/{part}" for table in sharded for part in sorted(parts | {"00000"})]
        tables += ["vocabulary/00000", "phrases/00000", "ledger/sides/all"]
        files = ["report.html", "recipe/settings.json"]
        files += ["models/metadata.json", "models/terms.json", "models/templates.npy"]
        for model in models:
            tables += [f"{table}/{model}" for table in ("topics", "topic_terms", "metrics")]
            for table in ("note_scores", "note_topics"):
                tables += [f"{table}/{model}-{part}" for part in sorted(parts)]
            files += [f"models/{model}/model.json", f"models/{model}/weights.safetensors"]
        return files + [f"{table}.parquet" for table in tables]


def time_of(run_id: str) -> datetime:
    """Returns the time with which the id of a run or an attempt starts."""
    return datetime.strptime(run_id.partition("-")[0], TIME_FORMAT).replace(tzinfo=UTC)


def readable_name(run_id: str) -> str:
    """Returns a run's name in MLflow and Prefect, such as "2025-01-31 02:00 3fa9c1"."""
    return f"{time_of(run_id):%Y-%m-%d %H:%M} {run_id.partition('-')[2]}"


def conform(table: str, rows: Rows, run_id: str, schema: pa.Schema | None = None) -> pa.Table:
    """Returns the rows with `run_id` added, in the table's schema.

    Raises StageError for columns or nulls that the schema does not allow. `schema` is needed only
    for a table whose columns are not all in `TABLES`.
    """
    schema = schema or TABLES[table]
    expected = schema.remove(schema.get_field_index("run_id"))
    if isinstance(rows, pl.DataFrame):
        _check_columns(table, rows.columns, expected)
        arrow = rows.to_arrow().select(expected.names)
    else:
        _check_columns(table, list(rows[0]) if rows else expected.names, expected)
        arrow = pa.Table.from_pylist(rows, schema=expected)
    for field in expected:
        if not field.nullable and arrow[field.name].null_count:
            raise StageError(f"The column {table}.{field.name} may not hold nulls.")
    return arrow.append_column("run_id", pa.repeat(run_id, len(arrow))).cast(schema)


def _encodings(table: str, arrow: pa.Table) -> dict[str, Any]:
    """Returns the options of Parquet that suit the columns. Any reader of Parquet knows them."""
    columns = pq.ParquetFile(_empty_parquet(arrow.schema)).schema
    paths = [column.path for column in columns]  # a list's is that of its items
    distinct = _DISTINCT_COLUMNS.get(table, ())
    return {
        "use_dictionary": [path for path in paths if path not in distinct],
        "write_statistics": [path for path in paths if path != "text"],  # nobody filters by it
        "compression_level": _ZSTD_LEVEL,
    }


def _empty_parquet(schema: pa.Schema) -> io.BytesIO:
    file = io.BytesIO()
    pq.write_table(schema.empty_table(), file)
    return file


def _check_columns(table: str, columns: list[str], schema: pa.Schema) -> None:
    differing = sorted(set(columns) ^ set(schema.names))
    if differing:
        raise StageError(f"The table {table} and its schema differ in the columns {differing}.")
