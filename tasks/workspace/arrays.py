"""Reads a run's corpus as the arrays that the models take."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import sparse

from clintopics.models.notes import Ids, Ints, Notes, Reals, starts_of
from clintopics.schemas.metadata import FieldEncoding
from clintopics.schemas.tables import METADATA_PREFIX, METADATA_TYPES, UNKNOWN_WORD
from clintopics.tasks.workspace.run_folder import RunFolder

UNKNOWN_ID = 0  # the id of <unk>
HAS_KNOWN_WORD = pl.col("words").list.eval(pl.element() != UNKNOWN_WORD).list.any()

_LARGEST_DEVIATION = 4.0  # scaled numbers are clipped to this


class _Entries(NamedTuple):
    """Entries of the sparse matrix x: for each, its note, its column and its value."""

    notes: Ints
    columns: Ints
    values: Reals


class Corpus:
    """A run's vocabulary and metadata encoding, which turn any notes into its models' input."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self.vocabulary = run.scan("vocabulary").collect()
        self.encoding = run.encoding()
        self._word_ids = dict(self.vocabulary.select("word", "word_id").iter_rows())

    def split(self, split: str, threads: int = 1) -> Notes:
        """Returns all of the run's notes in one split."""
        with ThreadPoolExecutor(threads) as pool:
            shards = list(pool.map(lambda part: self.part(part, split)[1], self._run.parts()))
        return _concatenate(shards)

    def part(self, part: str, split: str | None = None) -> tuple[pl.DataFrame, Notes]:
        """Returns one shard of the run's notes, as `corpus_rows` and as arrays.

        With `split`, it has only that split. A held-out note without a known word has no score, and
        is then left out.
        """
        rows = corpus_rows(self._run, part)
        if split:
            rows = rows.filter(split=split)
        if split and split != "train":
            rows = rows.filter(HAS_KNOWN_WORD)
        return rows, self.arrays(rows)

    def arrays(self, rows: pl.DataFrame) -> Notes:
        """Turns `corpus_rows` into arrays. They may be another run's, or new notes."""
        words, _ = self.word_ids(rows["words"])
        phrase_lengths, note_starts = _flatten(rows["phrase_lengths"])
        # A note without a patient id counts as a patient of its own.
        patient = pl.coalesce("patient_id", pl.col("words").list.join(" "))
        patients = rows.select(patient.hash().reinterpret(signed=True)).to_series()
        return Notes(
            words=words,
            phrase_starts=starts_of(phrase_lengths.to_numpy().astype(np.int64)),
            note_starts=note_starts,
            metadata=self._metadata_matrix(rows),
            vocabulary_size=len(self.vocabulary),
            patients=patients.to_numpy(),
        )

    def word_ids(self, word_lists: pl.Series) -> tuple[Ids, Ints]:
        """Returns the ids of all words in the lists, end to end, and where each list starts."""
        words, starts = _flatten(word_lists)
        distinct = words.dictionary_encode(null_encoding="encode")
        ids = [self._word_ids.get(word, UNKNOWN_ID) for word in distinct.dictionary.to_pylist()]
        return np.array(ids, np.int32)[distinct.indices.to_numpy()], starts

    def _metadata_matrix(self, rows: pl.DataFrame) -> sparse.csr_array:
        """Returns x for each note: [notes, M]. A field that the rows lack counts as missing."""
        entries = [_Entries(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
        for field, span in self.encoding.spans():
            values = field_values(field, rows)
            own = (
                _label_entries(field, values) if field.labelled else _number_entries(field, values)
            )
            entries.append(own._replace(columns=own.columns + span.start))
            missing = np.flatnonzero(values.is_null().to_numpy())
            last_column = np.full(len(missing), span.stop - 1)
            entries.append(_Entries(missing, last_column, np.ones(len(missing))))
        notes, columns, numbers = map(np.concatenate, zip(*entries, strict=True))
        shape = (len(rows), self.encoding.width)
        return sparse.csr_array((numbers, (notes, columns)), shape, np.float32)


def corpus_rows(run: RunFolder, part: str) -> pl.DataFrame:
    """Returns one part of `corpus`, with each note's patient, date and metadata."""
    metadata = pl.selectors.starts_with(METADATA_PREFIX)
    notes = run.scan("notes", part).select("patient_id", "date", metadata)
    return run.read("corpus", part).hstack(notes.collect())


def note_digests(run: RunFolder, split: str | None = None) -> pl.DataFrame:
    """Returns `note_id, split, content, text_digest` of the notes in that split, or of all."""
    notes = run.scan("corpus").select("note_id", "split").collect()
    notes = notes.hstack(run.note_index().select("content", "text_digest").collect())
    return notes.filter(split=split) if split else notes


def field_values(field: FieldEncoding, rows: pl.DataFrame) -> pl.Series:
    """Returns a field's column of the rows. A value of another kind or length becomes null."""
    missing = pl.Series(pa.nulls(len(rows), METADATA_TYPES[field.kind]))
    values = rows.get_column(METADATA_PREFIX + field.name, default=missing)
    if values.dtype != missing.dtype:
        return missing
    if field.kind == "vector" and field.centre:
        right_length = values.list.len() == len(field.centre)
        return pl.select(pl.when(right_length).then(values)).to_series()
    return values


def level_numbers(field: FieldEncoding, labels: Sequence[str] | pl.Series) -> Ints:
    """Returns the place of each label among the field's levels, whatever its case.

    A label that is no level gets the place after the last, which is the column of other values.
    """
    places = {level.casefold(): place for place, level in enumerate(field.levels)}
    other = len(field.levels)
    encoded = pl.Series(labels, dtype=pl.String).to_arrow().dictionary_encode()
    numbers = [places.get(label.casefold(), other) for label in encoded.dictionary.to_pylist()]
    return np.asarray(np.array(numbers, np.int64)[encoded.indices.to_numpy()])


def all_labels(field: FieldEncoding, values: pl.Series) -> tuple[pl.Series, Ints]:
    """Returns the labels in a labelled field's column, end to end, and the note of each."""
    if field.kind == "categorical":
        return values.drop_nulls(), np.flatnonzero(values.is_not_null().to_numpy())
    labels, starts = _flatten(values)
    return pl.Series(labels), np.repeat(np.arange(len(values)), np.diff(starts))


def _label_entries(field: FieldEncoding, values: pl.Series) -> _Entries:
    """Returns a 1 for each level that a note has, and one for all its other labels together."""
    labels, notes = all_labels(field, values)
    distinct = np.unique(notes * field.width + level_numbers(field, labels))
    return _Entries(distinct // field.width, distinct % field.width, np.ones(len(distinct)))


def _number_entries(field: FieldEncoding, values: pl.Series) -> _Entries:
    """Returns each number, centred, scaled and clipped."""
    scaled = np.zeros((len(values), len(field.centre)))
    present = values.is_not_null().to_numpy()
    if field.centre and present.any():
        numbers = values.drop_nulls()
        numbers = _flatten(numbers)[0] if field.kind == "vector" else numbers
        by_note = np.asarray(numbers).reshape(-1, len(field.centre))
        scaled[present] = (by_note - field.centre) / field.scale
    scaled = scaled.clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)
    notes, columns = np.nonzero(scaled)
    return _Entries(notes, columns, scaled[notes, columns])


def _flatten(lists: pl.Series) -> tuple[pa.Array, Ints]:
    """Returns the items of all lists, end to end, and where each list starts."""
    arrow = lists.to_arrow()  # which is quicker than Polars for a few short lists
    sizes = arrow.value_lengths().fill_null(0)
    return arrow.flatten(), starts_of(sizes.to_numpy().astype(np.int64))


def _concatenate(shards: Sequence[Notes]) -> Notes:
    return Notes(
        words=np.concatenate([shard.words for shard in shards]),
        phrase_starts=starts_of(np.concatenate([np.diff(shard.phrase_starts) for shard in shards])),
        note_starts=starts_of(np.concatenate([np.diff(shard.note_starts) for shard in shards])),
        metadata=sparse.vstack([shard.metadata for shard in shards], "csr"),
        vocabulary_size=shards[0].vocabulary_size,
        patients=np.concatenate([shard.patients for shard in shards if shard.patients is not None]),
    )
