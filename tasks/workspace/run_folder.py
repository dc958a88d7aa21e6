"""One run's folder: where the stages meet."""

import json
import os
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from clintopics.schemas.errors import StageError, check_format
from clintopics.schemas.manifest import FORMAT_VERSION, ManifestUpdate, Manifest
from clintopics.schemas.tables import TABLES

Rows = pl.DataFrame | Sequence[Mapping[str, Any]]

_REPORTING = threading.Lock()  # only the flow's own process reports
_WORK_ROWS = 50_000  # in a row group, so that a range of a sorted column is cheap to read


@dataclass(frozen=True)
class Parts:
    """Tables for the product's own use, without a schema."""

    path: Path

    def write(self, name: str, part: str, frame: pl.DataFrame) -> None:
        with whole_file(self.file(name, part)) as file:
            frame.write_parquet(file, compression="lz4", row_group_size=_WORK_ROWS)

    def read(self, name: str, part: str) -> pl.DataFrame:
        return pl.read_parquet(self.file(name, part), glob=False)

    def scan(self, name: str) -> pl.LazyFrame:
        return pl.scan_parquet(sorted((self.path / name).glob("*.parquet")), glob=False)

    def file(self, name: str, part: str) -> Path:
        return self.path / name / f"{part}.parquet"


@dataclass(frozen=True)
class RunFolder:
    """The tables of text stages share their parts: part 00003 of each covers the same notes."""

    path: Path

    @property
    def run_id(self) -> str:
        return self.path.name

    @property
    def manifest_file(self) -> Path:
        return self.path / "manifest.json"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def work(self) -> Path:
        """What only later stages need; removed on publishing."""
        return self.path / "work"

    @property
    def ledger(self) -> Parts:
        """What the next run must know of this one's notes."""
        return Parts(self.path / "ledger")

    @property
    def recipe(self) -> Path:
        """The settings and files that turn new notes into this run's words."""
        return self.path / "recipe"

    def write(self, table: str, part: str, rows: Rows, *, schema: pa.Schema | None = None) -> None:
        """Adds `run_id`, and refuses columns, types or nulls that the schema does not allow."""
        schema = schema or TABLES[table]
        given = schema.remove(schema.get_field_index("run_id"))
        if isinstance(rows, pl.DataFrame):
            _check_columns(table, rows.columns, given)
            arrow = rows.select(given.names).to_arrow()
        else:
            _check_columns(table, list(rows[0]) if rows else given.names, given)
            arrow = pa.Table.from_pylist(rows, schema=given)
        for field in given:
            if not field.nullable and arrow[field.name].null_count:
                raise StageError(f"The column {table}.{field.name} may not hold nulls.")
        arrow = arrow.append_column("run_id", pa.repeat(self.run_id, len(arrow))).cast(schema)
        with whole_file(Parts(self.path).file(table, part)) as file:
            pq.write_table(arrow, file, compression="zstd")

    def read(self, table: str, part: str, columns: list[str] | None = None) -> pl.DataFrame:
        return pl.read_parquet(self.path / table / f"{part}.parquet", columns=columns, glob=False)

    def scan(self, table: str) -> pl.LazyFrame:
        return Parts(self.path).scan(table)

    def has(self, table: str) -> bool:
        return (self.path / table).is_dir()

    def parts(self) -> list[str]:
        return sorted(file.stem for file in (self.path / "notes").glob("*.parquet"))

    def holds_all(self, notes: pl.LazyFrame, by: str) -> bool:
        """Whether it has each of those notes, as told by that column of its identities."""
        own = self.ledger.scan("identities").select(by)
        return notes.join(own, on=by, how="anti").head(1).collect().is_empty()

    def write_work(self, name: str, part: str, frame: pl.DataFrame) -> None:
        Parts(self.work).write(name, part, frame)

    def read_work(self, name: str, part: str) -> pl.DataFrame:
        return Parts(self.work).read(name, part)

    def scan_work(self, name: str) -> pl.LazyFrame:
        return Parts(self.work).scan(name)

    def update_manifest(self, facts: ManifestUpdate) -> None:
        """Adds to what the manifest will say."""
        self.work.mkdir(exist_ok=True)
        with _REPORTING, (self.work / "facts.jsonl").open("a", encoding="utf-8") as file:
            file.write(facts.model_dump_json() + "\n")

    def draft_manifest(self) -> ManifestUpdate:
        merged = ManifestUpdate()
        for facts in self._reports():
            merged = merged.merged(facts)
        return merged

    def manifest(self) -> Manifest:
        stored = json.loads(self.manifest_file.read_text(encoding="utf-8"))
        check_format(f"The run in {self.path}", stored["format_version"], FORMAT_VERSION)
        return Manifest.model_validate(stored)

    def write_manifest(self, manifest: Manifest) -> None:
        with whole_file(self.manifest_file) as file:
            file.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")

    def borrow(self, other: "RunFolder", *names: str) -> None:
        """Makes those folders or files of another run appear in this one."""
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).symlink_to((other.path / name).absolute())

    def _reports(self) -> Iterator[ManifestUpdate]:
        with _REPORTING:
            file = self.work / "facts.jsonl"
            lines = file.read_bytes().splitlines() if file.exists() else []
        return map(ManifestUpdate.model_validate_json, lines)


@contextmanager
def whole_file(file: Path) -> Iterator[Path]:
    """Appears whole or not at all, with the permissions of the file that it replaces."""
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_name(f".{secrets.token_hex(8)}.unfinished")
    try:
        yield unfinished
        if file.exists():
            unfinished.chmod(file.stat().st_mode)
        if file.suffix == ".json":  # after a power cut, an empty one would stop every run
            with unfinished.open("rb") as written:
                os.fsync(written.fileno())
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)


def _check_columns(table: str, columns: list[str], schema: pa.Schema) -> None:
    if odd := set(columns) ^ set(schema.names):
        raise StageError(f"The table {table} and its schema differ in the columns {sorted(odd)}.")
