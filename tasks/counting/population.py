"""A run's notes as arrays: whose each is, when it was written, and which values it has.

A note is known by its row in the table `notes`. Without a patient's id, each distinct text counts
as a patient.
"""

from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.notes import Ids, Ints
from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.workspace.run_folder import PATIENT, RunFolder

DAYS_OF_A_MONTH = 31

# The numbers of this many fields are cut into bands, by the number of fields.
_BANDS = {1: 8, 2: 5, 3: 3}


class Value(NamedTuple):
    """One value of a categorical or multi-label field."""

    field: str
    name: str
    notes: Ints  # those that have it


class Population:
    """The notes, and their patients.

    Attributes:
        note_ids: Each note's id.
        patients: Each note's patient, numbered from 0.
        dates: Each note's date, which is null if the dates are shifted.
        lengths: The number of each note's modelled terms.
        last_day: The day on which the notes end, or None without dates.
        values: Each field's commonest values that pass the privacy threshold.
        bands: For each note, a number that notes with similar numeric metadata share.
    """

    def __init__(self, run: RunFolder, manifest: ManifestUpdate, settings: Settings) -> None:
        patient = PATIENT.rank("dense") - 1
        index = run.note_index().select("note_id", "date", patient=patient).collect()
        if has_shifted_dates(manifest, settings):
            index = index.with_columns(date=pl.lit(None, pl.Date))
        self.min_patients = settings.corpus.min_patients
        self.note_ids = index["note_id"]
        self.patients: Ints = index["patient"].to_numpy().astype(np.int64)
        self.dates = index["date"]
        lengths = run.scan("corpus").select(pl.col("phrase_lengths").list.len()).collect()
        self.lengths: Ints = lengths.to_series().to_numpy().astype(np.int64)
        self.last_day = _last_day(index, run.started.date(), self.min_patients)

        self.values: list[Value] = []
        numbers = []
        for field, kind in manifest.metadata.items():
            if kind == "vector":
                continue
            column = pl.selectors.by_name(METADATA_PREFIX + field).alias("value")
            cells = run.scan("notes").select(column).collect()
            if kind == "numeric":
                numbers.append(cells["value"])
            else:
                self.values += _values(field, cells.hstack([index["patient"]]), settings)
        self.bands = _bands(numbers[: max(_BANDS)], len(index))

    def __len__(self) -> int:
        return len(self.note_ids)

    def first_of_last(self, days: int) -> date:
        """Returns the first of the last so many days of the notes."""
        assert self.last_day is not None
        return self.last_day - timedelta(days - 1)

    def since(self, first: date | None) -> Ints:
        """Returns the notes from that day to the last, or all notes for None."""
        if first is None:
            return np.arange(len(self))
        assert self.last_day is not None
        return self.dates.is_between(first, self.last_day).arg_true().to_numpy().astype(np.int64)

    def by_patient(self, has: sparse.csr_array, notes: Ints) -> tuple[Ints, sparse.csr_array]:
        """Returns these notes' patients, and `has` [notes, events] with a row for each of them."""
        patients, rows = np.unique(self.patients[notes], return_inverse=True)
        return patients, incidence(rows, notes, (len(patients), len(self))) @ has


def incidence(rows: Ints, columns: Ints | Ids, shape: tuple[int, int]) -> sparse.csr_array:
    """Returns a Boolean matrix that is true at those places."""
    places = (rows.astype(np.int32), columns.astype(np.int32))
    return sparse.csr_array((np.ones(len(rows), bool), places), shape)


def common_notes(first: Ints | Ids, second: Ints | Ids) -> Ints:
    """Returns the notes that are in both sorted lists, in a time that follows the shorter list."""
    shorter, longer = sorted([first, second], key=len)
    places = np.searchsorted(longer, shorter.astype(longer.dtype)).clip(max=len(longer) - 1)
    return np.asarray(shorter[longer[places] == shorter], np.int64)


def sum_by_group(has: sparse.csr_array, groups: Ints, group_count: int) -> sparse.csr_array:
    """Counts the true entries of `has` in each group of its rows: [groups, events]."""
    members = incidence(groups, np.arange(len(groups)), (group_count, len(groups)))
    return members.astype(np.int32) @ has


def has_shifted_dates(manifest: ManifestUpdate, settings: Settings) -> bool:
    """Returns whether each patient's dates are shifted, so that the calendar means nothing."""
    given = settings.insights.shifted_dates
    return bool(manifest.shifted_dates if given is None else given)


def _last_day(index: pl.DataFrame, today: date, min_patients: int) -> date | None:
    """Returns the latest date that ends a month with enough patients.

    So a mistyped year does not pass for the present. Tomorrow is allowed, for the time zones.
    """
    dated = index.filter(pl.col("date") <= today + timedelta(1))
    for day in dated["date"].unique().sort(descending=True):
        month = dated.filter(pl.col("date").is_between(day - timedelta(DAYS_OF_A_MONTH - 1), day))
        if month["patient"].n_unique() >= min_patients:
            last: date = day
            return last
    return None


def _values(field: str, cells: pl.DataFrame, settings: Settings) -> list[Value]:
    labels = cells.with_row_index("note")
    if labels.schema["value"] == pl.List:
        labels = labels.explode("value")
    values = (
        labels.drop_nulls("value")
        .group_by("value")
        .agg(pl.col("note").unique().sort(), patients=pl.col("patient").n_unique())
        .filter(pl.col("patients") >= settings.corpus.min_patients)
        .sort("patients", "value", descending=[True, False])
        .head(settings.corpus.max_levels)
    )
    return [
        Value(field, name, notes.to_numpy().astype(np.int64))
        for name, notes in zip(values["value"], values["note"], strict=True)
    ]


def _bands(numbers: list[pl.Series], note_count: int) -> Ints:
    """Cuts each field at its quantiles, with one more band for the notes that lack it."""
    bands = np.zeros(note_count, np.int64)
    for column in numbers:
        count = _BANDS[len(numbers)]
        share_below = (column.rank("min") - 1) / max(column.count(), 1)
        own = (share_below * count).floor().fill_null(count).to_numpy().astype(np.int64)
        bands = bands * (count + 1) + own
    return bands
