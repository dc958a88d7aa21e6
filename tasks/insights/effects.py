"""Computes the table `topic_effects`: how a topic's proportion differs with each metadata value.

Each topic's proportion is regressed on all fields at once, so an effect is adjusted for the other
fields. What is compared depends on the field's kind:

    categorical   a level against the field's other levels, each weighted by its number of notes;
                  or against the blanks, if the field has no other level
    multi-label   the notes with a label against those without it
    numeric       a round step, such as +10, along a straight line
    vector        nothing; the field is only adjusted for

models/analysis/regression.py has the formulas of the estimates and their intervals.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.analysis.regression import (
    Outcomes,
    credit_shared_effects,
    estimate,
    q_values,
)
from clintopics.models.notes import Ints, Mask, Reals
from clintopics.schemas.metadata import FieldEncoding, MetadataEncoding

_VALUE_SCHEMA = {"field": pl.String, "value": pl.String, "notes": pl.Int64, "patients": pl.Int64}


class _Comparison(NamedTuple):
    """What the effect of one value of a field compares."""

    value: str
    weights: Reals  # the contrast, on the field's own columns
    notes: Mask  # those that have the value
    other_notes: Mask  # those that they are compared with


def topic_effects(
    encoding: MetadataEncoding,
    metadata: sparse.csr_array,
    theta: Outcomes,
    patients: Ints,
    *,
    min_patients: int,
) -> pl.DataFrame:
    """Estimates the effect of each metadata value on each topic.

    `metadata` [notes, M] is laid out as `encoding` says, `theta` [notes, K] holds the topics'
    proportions, and `patients` [notes] numbers each note's patient.

    Returns a row for each value and topic, whose column `topic` is the topic's column in `theta`.
    A value is left out if either side of its comparison has under `min_patients` patients, or if
    the data cannot tell its effect from another's.
    """
    # The design is an intercept, which counts as field 0, and then the metadata.
    intercept = sparse.csr_array(np.ones((len(patients), 1)))
    design = sparse.hstack([intercept, metadata], "csr")
    widths = [1, *(field.width for field in encoding.fields)]
    field_of_column = np.repeat(np.arange(len(widths)), widths)

    _, numbers = np.unique(patients, return_inverse=True)
    values = []
    contrast_rows = []
    for field, columns in encoding.spans():
        for comparison in _comparisons(field, metadata[:, columns].tocsc()):
            patient_count = np.count_nonzero(np.bincount(numbers[comparison.notes]))
            other_patient_count = np.count_nonzero(np.bincount(numbers[comparison.other_notes]))
            if min(patient_count, other_patient_count) < min_patients:
                continue
            note_count = int(comparison.notes.sum())
            values.append((field.name, comparison.value, note_count, patient_count))
            contrast = np.zeros(design.shape[1])
            contrast[1 + columns.start : 1 + columns.stop] = comparison.weights
            contrast_rows.append(contrast)

    contrasts = np.reshape(contrast_rows, (len(values), design.shape[1]))
    contrasts = credit_shared_effects(design, contrasts, field_of_column)
    estimates = estimate(design, theta, contrasts, patients)

    topics = pl.DataFrame({"topic": range(theta.shape[1])})
    return (
        pl.DataFrame(values, _VALUE_SCHEMA, orient="row")
        .join(topics, how="cross", maintain_order="left_right")
        .with_columns(
            effect=estimates.value.ravel(),
            low=estimates.low.ravel(),
            high=estimates.high.ravel(),
            p_value=estimates.p_value.ravel(),
            q_value=q_values(estimates.p_value).ravel(),
        )
        .drop_nans("effect")
    )


def _comparisons(field: FieldEncoding, columns: sparse.csc_array) -> Iterator[_Comparison]:
    """Yields a field's comparisons. The last of its `columns` marks the notes that lack it."""
    has_field = ~_is_set(columns, -1)

    if field.kind == "categorical":
        notes_by_level = np.asarray(columns.sum(axis=0), np.float64)[:-1]
        for column, level in enumerate(field.levels):
            notes_of_others = max(notes_by_level.sum() - notes_by_level[column], 1)
            weights = np.zeros(field.width)
            weights[:-1] = -notes_by_level / notes_of_others
            weights[column] = 1
            has_level = _is_set(columns, column)
            others = has_field & ~has_level
            if not others.any():  # a flag, which is either set or blank
                weights[-1] = -1
                others = ~has_field
            yield _Comparison(level, weights, has_level, others)

    elif field.kind == "multi-label":
        for column, label in enumerate(field.levels):
            weights = np.zeros(field.width)
            weights[column] = 1
            has_label = _is_set(columns, column)
            yield _Comparison(label, weights, has_label, ~has_label)

    elif field.kind == "numeric" and field.scale:
        # The column counts in units of `scale`. The step is the power of ten at or below that.
        scale = field.scale[0]
        step = 10 ** np.floor(np.log10(scale))
        weights = np.array([step / scale, 0])
        yield _Comparison(f"+{step:g}", weights, has_field, has_field)


def _is_set(columns: sparse.csc_array, column: int) -> Mask:
    return np.asarray(columns[:, [column]].toarray().ravel() > 0)
