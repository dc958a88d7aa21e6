"""The table `topic_effects`: a regression of each topic's proportions on all the metadata."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.analysis.regression import crediting_ties, estimate, q_values
from clintopics.models.notes import Ints, Mask, Reals
from clintopics.schemas.metadata import FieldEncoding, MetadataEncoding


class _Contrast(NamedTuple):
    field: str
    value: str
    weights: Reals  # on the field's columns
    notes: Mask  # those that have the value
    rest: Mask  # those that they are compared with


def topic_effects(
    encoding: MetadataEncoding,
    metadata: sparse.csr_array,
    theta: Reals,
    patients: Ints,
    *,
    min_patients: int,
) -> pl.DataFrame:
    """Its column `topic` counts among θ's."""
    rows, weights = [], []
    for field, columns in encoding.spans():
        for contrast in _contrasts(field, metadata[:, columns].tocsc()):
            count, rest = (len(np.unique(patients[n])) for n in (contrast.notes, contrast.rest))
            if min(count, rest) >= min_patients:
                rows.append((contrast.field, contrast.value, int(contrast.notes.sum()), count))
                margins = 1 + columns.start, encoding.width - columns.stop  # 1 for the intercept
                weights.append(np.pad(contrast.weights, margins))
    design = sparse.hstack([sparse.csr_array(np.ones((len(theta), 1))), metadata], "csr")
    widths = [1, *(field.width for field in encoding.fields)]
    fields = np.repeat(np.arange(len(widths)), widths)
    contrasts = crediting_ties(design, np.reshape(weights, (len(rows), len(fields))), fields)
    found = estimate(design, theta, contrasts, patients)
    schema = {"field": pl.String, "value": pl.String, "notes": pl.Int64, "patients": pl.Int64}
    topics = pl.DataFrame({"topic": range(theta.shape[1])})
    figures = dict(zip(("effect", "low", "high", "p_value"), found, strict=True))
    figures["q_value"] = q_values(found.p_value)
    return (
        pl.DataFrame(rows, schema, orient="row")
        .join(topics, how="cross", maintain_order="left_right")
        .with_columns(pl.Series(name, values.ravel()) for name, values in figures.items())
        .drop_nans("effect")
    )


def _contrasts(field: FieldEncoding, x: sparse.csc_array) -> Iterator[_Contrast]:
    """A level against the field's others; a label against its absence; a step of a number."""
    uses, present = np.asarray(x.sum(axis=0), np.float64), x[:, [-1]].toarray().ravel() == 0
    for column, level in enumerate(field.levels):
        weights, has = np.zeros(field.width), x[:, [column]].toarray().ravel() > 0
        if field.kind == "categorical":
            weights[:-1] = -uses[:-1] / max(uses[:-1].sum() - uses[column], 1)
        weights[column] = 1
        rest = ~has & present if field.kind == "categorical" else ~has
        yield _Contrast(field.name, level, weights, has, rest)
    if field.kind == "numeric" and field.scale:
        step = 10 ** np.floor(np.log10(field.scale[0]))
        weights = np.array([step / field.scale[0], 0])
        yield _Contrast(field.name, f"+{step:g}", weights, present, present)
