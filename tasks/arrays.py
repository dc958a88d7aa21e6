"""Reads a run's corpus as the arrays that the models take."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy import sparse

from clintopics.models.notes import Ids, Ints, Notes, starts_of
from clintopics.schemas.features import FieldEncoding, MetadataEncoding
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.tables import METADATA_PREFIX, UNKNOWN_WORD

UNKNOWN_ID = 0
HAS_KNOWN_WORD = pl.col("words").list.eval(pl.element() != UNKNOWN_WORD).list.any()
_LARGEST_DEVIATION = 4.0


class Corpus:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self.vocabulary = run.scan("vocabulary").collect()
        self.encoding = MetadataEncoding.load(run.models)

    def part(self, part: str, split: str | None = None) -> tuple[pl.DataFrame, Notes]:
        """A part's rows of `corpus`, and the same notes as arrays."""
        columns = [METADATA_PREFIX + field.name for field in self.encoding.fields]
        metadata = self._run.read("notes", part, ["patient_id", *columns])
        rows = self._run.read("corpus", part).hstack(metadata.get_columns())
        if split:
            # A held-out note without a known word has no score.
            rows = rows.filter(pl.col("split") == split, HAS_KNOWN_WORD | (split == "train"))
        words, _ = self.word_ids(rows["words"])
        lengths, note_starts = _flattened(rows["phrase_lengths"])
        blocks = [
            _features(field, rows.get_column(column))
            for field, column in zip(self.encoding.fields, columns, strict=True)
        ]
        features = sparse.hstack([sparse.csr_array((len(rows), 0)), *blocks], "csr", np.float32)
        phrase_starts = starts_of(lengths.to_numpy().astype(np.int64))
        owner = pl.coalesce("patient_id", pl.col("words").list.join(" "))
        patients = rows.select(owner.hash().reinterpret(signed=True)).to_series().to_numpy()
        size = len(self.vocabulary)
        return rows, Notes(words, phrase_starts, note_starts, features, size, patients)

    def split(self, split: str) -> Notes:
        return _joined([self.part(part, split)[1] for part in self._run.parts()])

    def word_ids(self, words: pl.Series) -> tuple[Ids, Ints]:
        """A column of word lists as ids end to end, and where each list starts."""
        flat, starts = _flattened(words)
        known, ids = self.vocabulary["word"], self.vocabulary["word_id"]
        numbers = flat.replace_strict(known, ids, default=UNKNOWN_ID, return_dtype=pl.Int32)
        return np.array(numbers.to_numpy(), np.int32), starts


def _flattened(lists: pl.Series) -> tuple[pl.Series, Ints]:
    sizes = lists.list.len().fill_null(0)
    return lists.filter(sizes > 0).explode(), starts_of(sizes.to_numpy().astype(np.int64))


def _features(field: FieldEncoding, values: pl.Series) -> sparse.csr_array:
    missing = values.is_null().to_numpy()
    if field.labelled:
        if field.kind == "multi-label":
            labels, starts = _flattened(values)
        else:
            labels, starts = values.drop_nulls(), starts_of((~missing).astype(np.int64))
        columns = {level: column for column, level in enumerate(field.levels)}
        found = [columns.get(label, len(columns)) for label in labels]
        block = sparse.csr_array(
            (np.ones(len(found)), found, starts), (len(values), field.width - 1)
        )
        block.sum_duplicates()
        block.data[:] = 1
    else:
        scaled = np.zeros((len(values), len(field.centre)))
        if field.centre and not missing.all():
            numbers = np.array(values.drop_nulls().to_list()).reshape(-1, len(field.centre))
            scaled[~missing] = (numbers - field.centre) / field.scale
        block = sparse.csr_array(scaled.clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION))
    return sparse.hstack([block, sparse.csr_array(missing[:, None].astype(float))], "csr")


def _joined(parts: Sequence[Notes]) -> Notes:
    return Notes(
        np.concatenate([part.words for part in parts]),
        starts_of(np.concatenate([np.diff(part.phrase_starts) for part in parts])),
        starts_of(np.concatenate([np.diff(part.note_starts) for part in parts])),
        sparse.vstack([part.metadata for part in parts], "csr"),
        parts[0].vocabulary_size,
        np.concatenate([part.patients for part in parts if part.patients is not None]),
    )
