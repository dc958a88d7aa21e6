"""Checks the dates and the metadata: those of the old notes, and those of the new."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl

from clintopics.schemas.settings import FieldKind
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.input_check.changes import Changes, Objection, unusual, widely_changed

_YEAR = timedelta(days=365)
_YEARS_BACK = 25  # a backfill may reach this far beyond the current run's dates
_YEARS_AHEAD = 10  # and a feed that is replayed from an archive this far
_MOST_RELABELLED = 0.5  # of the old notes; codes are often completed some days after a note


def check_dates(changes: Changes) -> Iterator[Objection]:
    """Yields the objections to dates that are lost, have moved, or cannot be right."""
    usual = changes.before["date"]
    if not usual.count():
        return
    yield from _check_missing(changes, "date", "date")
    moved = changes.old["date"] != changes.old_before["date"]
    yield from widely_changed(moved, "have another date")

    # The quantiles leave out the few mistyped dates that every feed has.
    known = usual.drop_nulls().sort()
    first: date = known[len(known) // 100]
    last: date = known[-1 - len(known) // 100]
    tomorrow = datetime.now(UTC).date() + timedelta(days=1)
    day = pl.col("date")
    traits = {
        "are dated in the future": day > tomorrow,
        f"are dated over {_YEARS_AHEAD} years after the others": day - last > _YEARS_AHEAD * _YEAR,
        f"are dated over {_YEARS_BACK} years before the others": first - day > _YEARS_BACK * _YEAR,
        "share one date, years before the others": (first - day > 2 * _YEAR)
        & (day == day.mode().min()),
    }
    objections: list[Objection] = []
    for trait, has_trait in traits.items():
        found = changes.new.select(has_trait).to_series()
        objections += unusual(found, changes.before.select(has_trait).to_series(), trait)
    yield from objections[:1]


def check_metadata(changes: Changes, fields: dict[str, FieldKind]) -> Iterator[Objection]:
    """Yields the objections to the values of these fields, which both runs have."""
    with_unknown_values: list[Objection] = []
    for name, kind in fields.items():
        column = METADATA_PREFIX + name
        yield from _check_missing(changes, column, repr(name))
        if kind == "numeric":
            yield from _check_numbers(changes, name)
        elif kind != "vector":
            relabelled = _labels(changes.old[column]) != _labels(changes.old_before[column])
            yield from widely_changed(relabelled, f"have another {name!r}", most=_MOST_RELABELLED)
            with_unknown_values += _check_unknown_labels(changes, name)
    # A new value of one field may be a new ward or drug. In several, the columns have shifted.
    if len(with_unknown_values) > 1:
        yield from with_unknown_values


def _check_missing(changes: Changes, column: str, what: str) -> Iterator[Objection]:
    had_value = changes.old_before[column].is_not_null()
    lost = changes.old[column].filter(had_value).is_null()
    yield from widely_changed(lost, f"have lost their {what}")
    usually = changes.before[column].is_null()
    yield from unusual(changes.new[column].is_null(), usually, f"have no {what}", margin=0.5)


def _check_numbers(changes: Changes, name: str) -> Iterator[Objection]:
    """Objects to another unit, or to a code such as -1 or 999 in place of the numbers."""
    column = METADATA_PREFIX + name
    usual = changes.before[column].drop_nulls()
    if usual.is_empty():
        return
    low, high = np.quantile(usual.to_numpy(), [0.01, 0.99])
    span = high - low
    moved = (changes.old[column] - changes.old_before[column]).abs() > span / 10
    change = f"have another {name!r}, by over a tenth of its usual range"
    yield from widely_changed(moved, change, most=_MOST_RELABELLED)

    def is_far(values: pl.Series) -> pl.Series:
        return ~values.is_between(low - span, high + span) | ((values < 0) & bool(low >= 0))

    trait = f"have a value of {name!r} far from the usual ones"
    yield from unusual(is_far(changes.new[column].drop_nulls()), is_far(usual), trait, margin=0.5)


def _check_unknown_labels(changes: Changes, name: str) -> Iterator[Objection]:
    column = METADATA_PREFIX + name
    usual = _labels(changes.before[column]).drop_nulls()
    unknown = ~_labels(changes.new[column]).drop_nulls().is_in(usual.implode())
    # A value that only one note has was unknown when that note came.
    trait = f"have a value of {name!r} that was never seen"
    yield from unusual(unknown, usual.is_unique(), trait, margin=0.8)


def _labels(values: pl.Series) -> pl.Series:
    """Returns each note's label, or all its labels as one string, whatever their case and order."""
    if values.dtype == pl.String:
        return values.str.to_lowercase()
    joined = values.list.join("|").str.to_lowercase()
    distinct = joined.unique()
    return joined.replace_strict(distinct, distinct.str.split("|").list.sort().list.join("|"))
