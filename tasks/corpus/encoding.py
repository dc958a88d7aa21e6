"""Fits the metadata's levels and scalers to the training split."""

from decimal import Decimal

import numpy as np
import polars as pl

from clintopics.schemas.metadata import FieldEncoding
from clintopics.schemas.settings import CorpusSettings, FieldKind

_QUARTILES_PER_DEVIATION = 1.349  # of a normal distribution
_LARGEST = 1e300  # differences would overflow


def fit_field(
    name: str, kind: FieldKind, train: pl.DataFrame, settings: CorpusSettings
) -> FieldEncoding:
    """`train` has the columns `value` and `patient`."""
    present = train.drop_nulls("value")
    if kind in ("categorical", "multi-label"):
        labels = present.explode("value") if kind == "multi-label" else present
        counts = labels.group_by("value").agg(pl.col("patient").n_unique())
        common = counts.filter(pl.col("patient") >= settings.min_patients)
        common = common.sort("patient", "value", descending=[True, False])
        levels = common["value"].head(settings.max_levels).sort().to_list()
        return FieldEncoding(name=name, kind=kind, levels=levels)
    if present["patient"].n_unique() < settings.min_patients:
        return FieldEncoding(name=name, kind=kind)
    numbers = (
        np.vstack(list(present["value"].to_numpy()))
        if kind == "vector"
        else present[["value"]].to_numpy()
    )
    # Quantiles, so that an age of 300 does not set the scale.
    low, first, median, third, high = np.quantile(numbers, [0.01, 0.25, 0.5, 0.75, 0.99], axis=0)
    scale = np.where(third > first, (third - first) / _QUARTILES_PER_DEVIATION, high - low)
    if np.abs(numbers).max() > _LARGEST or (numbers == numbers[0]).all():
        return FieldEncoding(name=name, kind=kind)
    scale = np.where(scale > 0, scale, 1.0)
    # A median is one patient's own value, so it is rounded to the scale's first digit.
    # Python rounds in decimal, where NumPy's powers of ten differ between processors.
    digits = [-Decimal(str(one)).adjusted() for one in scale]
    return FieldEncoding(
        name=name,
        kind=kind,
        centre=[round(float(one), n) for one, n in zip(median, digits, strict=True)],
        scale=[round(float(one), n + 1) for one, n in zip(scale, digits, strict=True)],
    )
