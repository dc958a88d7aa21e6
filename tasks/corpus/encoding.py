"""Fits the metadata's levels and scalers to the training split."""

import numpy as np
import polars as pl

from clintopics.schemas.features import FieldEncoding
from clintopics.schemas.settings import FieldKind

_QUARTILES_PER_DEVIATION = 1.349  # of a normal distribution


def fit_field(name: str, kind: FieldKind, train: pl.DataFrame, min_patients: int) -> FieldEncoding:
    """`train` has the columns `value` and `patient`."""
    present = train.drop_nulls("value")
    if kind in ("categorical", "multi-label"):
        labels = present.explode("value") if kind == "multi-label" else present
        counts = labels.group_by("value").agg(pl.col("patient").n_unique())
        levels = counts.filter(pl.col("patient") >= min_patients)["value"].sort().to_list()
        return FieldEncoding(name=name, kind=kind, levels=levels)
    if present["patient"].n_unique() < min_patients:
        return FieldEncoding(name=name, kind=kind)
    numbers = (
        np.vstack(list(present["value"].to_numpy()))
        if kind == "vector"
        else present[["value"]].to_numpy()
    )
    # Quantiles, so that an age of 300 does not set the scale.
    low, first, median, third, high = np.quantile(numbers, [0.01, 0.25, 0.5, 0.75, 0.99], axis=0)
    scale = np.where(third > first, (third - first) / _QUARTILES_PER_DEVIATION, high - low)
    scale = np.where(scale > 0, scale, 1.0)
    return FieldEncoding(name=name, kind=kind, centre=median.tolist(), scale=scale.tolist())
