"""The table `topic_effects`: a regression of each topic's proportions on all the metadata."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.notes import Ints, Reals
from clintopics.models.regression import estimate, q_values
from clintopics.schemas.features import FieldEncoding, MetadataEncoding


class _Contrast(NamedTuple):
    field: str
    value: str
    weights: Reals  # on the field's columns
    notes: Ints  # those that have the value


def topic_effects(
    encoding: MetadataEncoding,
    metadata: sparse.csr_array,
    theta: Reals,
    patients: Ints,
    *,
    min_patients: int,
) -> pl.DataFrame:
    """Its column `topic` counts among θ's."""
    rows, weights, first = [], [], 1  # after the intercept
    for field in encoding.fields:
        for contrast in _contrasts(field, metadata[:, first - 1 : first - 1 + field.width].tocsc()):
            count = len(np.unique(patients[contrast.notes]))
            if count >= min_patients:
                rows.append((contrast.field, contrast.value, len(contrast.notes), count))
                weights.append(
                    np.pad(contrast.weights, (first, encoding.width + 1 - first - field.width))
                )
        first += field.width
    design = sparse.hstack([sparse.csr_array(np.ones((len(theta), 1))), metadata], "csr")
    found = estimate(design, theta, np.reshape(weights, (len(rows), encoding.width + 1)), patients)
    schema = {"field": pl.String, "value": pl.String, "notes": pl.Int64, "patients": pl.Int64}
    topics = pl.DataFrame({"topic": range(theta.shape[1])})
    columns = dict(zip(("effect", "low", "high", "p_value"), found, strict=True))
    columns["q_value"] = q_values(found.p_value)
    return (
        pl.DataFrame(rows, schema, orient="row")
        .join(topics, how="cross", maintain_order="left_right")
        .with_columns(pl.Series(name, values.ravel()) for name, values in columns.items())
        .drop_nans("effect")
    )


def _contrasts(field: FieldEncoding, x: sparse.csc_array) -> Iterator[_Contrast]:
    """A level against the field's others; a label against its absence; a step of a number."""
    uses = np.asarray(x.sum(axis=0), np.float64)
    for column, level in enumerate(field.levels):
        weights = np.zeros(field.width)
        if field.kind == "categorical":
            if not (others := uses[:-1].sum() - uses[column]):
                continue
            weights[:-1] = -uses[:-1] / others
        weights[column] = 1
        yield _Contrast(field.name, level, weights, x[:, [column]].nonzero()[0])
    if field.kind == "numeric" and field.scale:
        step = 10 ** np.floor(np.log10(field.scale[0]))
        present = np.flatnonzero(x[:, [1]].toarray() == 0)
        yield _Contrast(field.name, f"+{step:g}", np.array([step / field.scale[0], 0]), present)
