"""Recognises the exports of data/exports.toml, and their side tables, by their columns."""

from datetime import date
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from clintopics.schemas.settings import FieldKind
from clintopics.tasks.ingest.names import key_of, read_data
from clintopics.tasks.ingest.sources.base import Source


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Withdrawal(_Entry):
    column: str
    values: list[str]
    reason: str


class KnownJoin(_Entry):
    named: str = ""
    columns: list[str]
    on: str
    version: str | None = None
    fields: dict[str, list[str]]


class Export(_Entry):
    """With its defaults, it stands for a table that is no known export."""

    name: str = ""
    format: str | None = None
    columns: list[str] = []
    roles: dict[str, list[str]] = {}
    extras: list[str] = []
    metadata: dict[str, str] = {}
    kinds: dict[str, FieldKind] = {}
    withdrawn: list[Withdrawal] = []
    joins: list[KnownJoin] = []
    day_zero: dict[str, date] = {}  # of the date columns that count days
    month_first: bool = False
    shifted_dates: bool = False
    merge_labels: bool = False
    oldest_age: float | None = None

    def join_for(self, source: Source) -> KnownJoin | None:
        """Returns the side table of this export that the source is, if any."""
        name = Path(source.name).name.lower()
        for join in self.joins:
            if join.named in name and _has(source, [join.on, *join.columns]):
                return join
        return None

    def lacks_little(self, source: Source) -> bool:
        """Returns whether the source has all of this export's columns but one."""
        return sum(not _has(source, [column]) for column in self.columns) <= 1


def recognise(source: Source) -> Export:
    """Returns the first export whose columns the source has."""
    for export in _exports():
        if export.format in (None, source.format) and _has(source, export.columns):
            return export
    return Export()


@cache
def _exports() -> list[Export]:
    return [Export(name=name, **entry) for name, entry in read_data("exports").items()]


def _has(source: Source, names: list[str]) -> bool:
    return set(map(key_of, names)) <= set(map(key_of, source.columns))
