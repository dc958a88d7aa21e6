"""A finished run, as users read it."""

from pathlib import Path
from typing import Any

import polars as pl

from clintopics.schemas.errors import InputError, suggest
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.tables import TABLES


class Run:
    """Each table is an attribute that reads it as a Polars frame: `run.topics`, `run.notes`."""

    def __init__(self, path: Path) -> None:
        self._folder = RunFolder(path)
        self._manifest = self._folder.manifest()

    @property
    def run_id(self) -> str:
        return self._manifest.run_id

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def status(self) -> str:
        """`promoted`, or `partial` for a run that was told to stop early."""
        return self._manifest.status

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of manifest.json."""
        return self._manifest.model_dump(mode="json")

    @property
    def tables(self) -> list[str]:
        """The names of the tables that this run has."""
        return [name for name in TABLES if self._folder.has(name)]

    def scan(self, table: str) -> pl.LazyFrame:
        """A table as a lazy frame, for one too large to read whole."""
        if table not in self.tables:
            raise InputError(
                f"The run {self.run_id} has no table {table!r}.{suggest(table, self.tables)} "
                f"It has: {', '.join(self.tables)}."
            )
        return self._folder.scan(table)

    def __getattr__(self, table: str) -> pl.DataFrame:
        if table not in TABLES:
            raise AttributeError(f"A run has no attribute {table!r}.{suggest(table, TABLES)}")
        return self.scan(table).collect()

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        data = ", synthetic notes" if self._manifest.synthetic else ""
        return f"<Run {self.run_id}: {self.status}{data}, tables {', '.join(self.tables)}>"
