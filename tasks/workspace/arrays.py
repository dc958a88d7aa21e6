"""Reads a run's corpus as the arrays that the models take."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import sparse

from clintopics.models.notes import Ids, Ints, Notes, starts_of
from clintopics.schemas.metadata import FieldEncoding, MetadataEncoding
from clintopics.tasks.workspace.run_folder import Parts, RunFolder
from clintopics.schemas.tables import METADATA_PREFIX, METADATA_TYPES, UNKNOWN_WORD

UNKNOWN_ID = 0
HAS_KNOWN_WORD = pl.col("words").list.eval(pl.element() != UNKNOWN_WORD).list.any()
_LARGEST_DEVIATION = 4.0


class Corpus:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self.vocabulary = run.scan("vocabulary").collect()
        self.encoding = MetadataEncoding.load(run.models)

    def part(self, part: str, split: str | None = None) -> tuple[pl.DataFrame, Notes]:
        """A part's rows of `corpus` with their notes' other columns, and the same as arrays."""
        rows = rows_of(self._run, part)
        if split:
            # A held-out note without a known word has no score.
            rows = rows.filter(pl.col("split") == split, HAS_KNOWN_WORD | (split == "train"))
        return rows, self.arrays(rows)

    def arrays(self, rows: pl.DataFrame) -> Notes:
        """The rows may be another run's. A field that they lack is missing."""
        words, _ = self.word_ids(rows["words"])
        lengths, note_starts = _flattened(rows["phrase_lengths"])
        blocks = [_features(field, _values(field, rows)) for field in self.encoding.fields]
        features = sparse.hstack([sparse.csr_array((len(rows), 0)), *blocks], "csr", np.float32)
        phrase_starts = starts_of(lengths.to_numpy().astype(np.int64))
        owner = pl.coalesce("patient_id", pl.col("words").list.join(" "))
        patients = rows.select(owner.hash().reinterpret(signed=True)).to_series().to_numpy()
        size = len(self.vocabulary)
        return Notes(words, phrase_starts, note_starts, features, size, patients)

    def split(self, split: str) -> Notes:
        return _joined([self.part(part, split)[1] for part in self._run.parts()])

    def word_ids(self, words: pl.Series) -> tuple[Ids, Ints]:
        """A column of word lists as ids end to end, and where each list starts."""
        flat, starts = _flattened(words)
        known, ids = self.vocabulary["word"], self.vocabulary["word_id"]
        numbers = flat.replace_strict(known, ids, default=UNKNOWN_ID, return_dtype=pl.Int32)
        return np.array(numbers.to_numpy(), np.int32), starts


def rows_of(run: RunFolder, part: str) -> pl.DataFrame:
    notes = pl.scan_parquet(Parts(run.path).file("notes", part), glob=False)
    known = notes.select("patient_id", "date", pl.selectors.starts_with(METADATA_PREFIX))
    return run.read("corpus", part).hstack(known.collect())


def digests(run: RunFolder, split: str | None = None) -> pl.DataFrame:
    """`note_id, split, content, text_digest`, in order. The last ignores white space."""
    rows = run.scan("corpus").select("note_id", "split").collect()
    rows = rows.hstack(run.ledger.scan("identities").select("content", "text_digest").collect())
    return rows.filter(split=split) if split else rows


def _values(field: FieldEncoding, rows: pl.DataFrame) -> pl.Series:
    missing = pl.Series(pa.nulls(len(rows), METADATA_TYPES[field.kind]))
    values = rows.get_column(METADATA_PREFIX + field.name, default=missing)
    if values.dtype != missing.dtype:
        return missing
    if field.kind == "vector" and field.centre:
        return pl.select(pl.when(values.list.len() == len(field.centre)).then(values)).to_series()
    return values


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
