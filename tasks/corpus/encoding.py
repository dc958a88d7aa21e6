"""Fits the metadata's encoding to the training split: each field's levels, or centre and scale."""

from decimal import Decimal

import numpy as np
import polars as pl

from clintopics.schemas.metadata import FieldEncoding, MetadataEncoding
from clintopics.schemas.settings import CorpusSettings, FieldKind
from clintopics.schemas.tables import METADATA_PREFIX
from clintopics.tasks.context import RunContext

_QUARTILE_RANGE = 1.349  # of a normal distribution, in standard deviations
_LARGEST = 1e300  # beyond it, differences would overflow
_MOST_CONFLICTING = 0.1  # of the texts, before it is worth a warning


def fit_encoding(context: RunContext, notes: pl.DataFrame) -> MetadataEncoding:
    """Fits every field. `notes` has each note's `split`, `patient` and `text_digest`."""
    settings = context.settings.corpus
    fields = []
    for name, kind in context.run.draft_manifest().metadata.items():
        column = pl.selectors.by_name(METADATA_PREFIX + name)
        values = notes.hstack(context.run.scan("notes").select(value=column).collect())
        train = values.filter(split="train").drop_nulls("value")
        if kind in ("categorical", "multi-label"):
            fields.append(_fit_levels(name, kind, train, settings))
            if settings.deduplicate:
                _warn_of_lost_labels(context, name, values)
        else:
            fields.append(_fit_scale(name, kind, train, settings))
    return MetadataEncoding(fields=fields)


def _fit_levels(
    name: str, kind: FieldKind, train: pl.DataFrame, settings: CorpusSettings
) -> FieldEncoding:
    """Makes levels of the labels that most patients have, if they pass the privacy threshold."""
    labels = train.explode("value") if kind == "multi-label" else train
    counts = labels.group_by("value").agg(patients=pl.col("patient").n_unique())
    common = counts.filter(pl.col("patients") >= settings.min_patients)
    common = common.sort("patients", "value", descending=[True, False])
    levels = common["value"].head(settings.max_levels).sort().to_list()
    return FieldEncoding(name=name, kind=kind, levels=levels)


def _fit_scale(
    name: str, kind: FieldKind, train: pl.DataFrame, settings: CorpusSettings
) -> FieldEncoding:
    """Fits a centre and a scale by quantiles, so that an age of 300 does not set them.

    A field of too few patients, or with a constant value, gets none and is not modelled.
    """
    not_modelled = FieldEncoding(name=name, kind=kind)
    if train["patient"].n_unique() < settings.min_patients:
        return not_modelled
    if kind == "vector":
        numbers = np.vstack(list(train["value"].to_numpy()))
    else:
        numbers = train[["value"]].to_numpy()
    if np.abs(numbers).max() > _LARGEST or (numbers == numbers[0]).all():
        return not_modelled

    low, first, median, third, high = np.quantile(numbers, [0.01, 0.25, 0.5, 0.75, 0.99], axis=0)
    scale = np.where(third > first, (third - first) / _QUARTILE_RANGE, high - low)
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


def _warn_of_lost_labels(context: RunContext, name: str, values: pl.DataFrame) -> None:
    texts = values.group_by("text_digest").agg(labels=pl.col("value").n_unique())
    conflicting = int((texts["labels"] > 1).sum())
    if conflicting > _MOST_CONFLICTING * len(texts):
        context.warn(
            f"{conflicting:,} texts appear under several values of {name!r}, and only the "
            "first is modelled. Set input.merge_labels=true to give each text all of them."
        )
