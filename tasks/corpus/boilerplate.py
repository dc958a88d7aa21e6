"""Finds boilerplate: templates that many patients share, and text copied from earlier notes.

Both are found by shingles, which are runs of consecutive words, each known by its hash.

- A template is a shingle of 8 words, or a whole sentence of 4 to 7, that enough training patients
  have. All numbers count as equal.
- Copied text is a shingle of 12 words that the same patient had in an earlier note. Numbers count
  here, because a changed dose is news.

A large corpus has more shingles than fit in memory, so each shard's are written to disk, sorted by
hash, and counted one range of hashes at a time.
"""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clintopics.models.notes import Ints, Mask
from clintopics.schemas.settings import CorpusSettings
from clintopics.tasks.workspace.run_folder import Parts

Hashes = NDArray[np.uint64]

TEMPLATES_FILE = "templates.npy"  # in the run's `models` folder: the templates' sorted hashes

_TEMPLATE_WORDS = 8
_SHORTEST_SENTENCE = 4
_COPIED_WORDS = 12
_FEWEST_TEMPLATE_PATIENTS = 20
_TEMPLATE_SHARE = 0.001  # of the patients
_ROWS_AT_ONCE = 4_000_000
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # stored templates depend on it


_NO_PASSAGES = pl.DataFrame(
    schema={
        "note": pl.Int32,
        "start": pl.Int32,
        "kind": pl.String,
        "end": pl.Int32,
        "words": pl.UInt32,
    }
)


class _Shingles(NamedTuple):
    hashes: Hashes
    starts: Ints  # among the shard's words
    ends: Ints


def template_shingles(words: pl.DataFrame, notes: pl.DataFrame) -> pl.DataFrame:
    """Returns each distinct `patient, hash` of a shard's training notes.

    `notes` has a `patient` and a `split` for each note.
    """
    shingles = _template_shingles(words)
    note_of_shingle = words["note"].gather(shingles.starts)
    found = notes.select("patient", "split")[note_of_shingle]
    found = found.with_columns(hash=pl.Series(shingles.hashes))
    return found.filter(split="train").drop("split").unique()


def patient_shingles(words: pl.DataFrame, notes: pl.DataFrame) -> pl.DataFrame:
    """Returns `order, hash, position` of the shingles of patients who have several texts.

    `notes` has a `patient` and an `order` for each note. The patient is mixed into the hash.
    """
    wanted = notes["order"].is_not_null().to_numpy()[words["note"].to_numpy()]
    positions = np.flatnonzero(wanted)
    words = words.filter(wanted)
    shingles = _sliding_shingles(_word_hashes(words["word"]), words["note"], _COPIED_WORDS)
    found = notes.select("patient", "order")[words["note"].gather(shingles.starts)]
    hashes = (shingles.hashes + found["patient"].to_numpy().astype(np.uint64)) * _MULTIPLIER
    return found.select(
        "order", hash=pl.Series(hashes), position=pl.Series(positions[shingles.starts])
    )


def copied_shingles(shingles: pl.DataFrame) -> pl.DataFrame:
    """Returns those of `patient_shingles` that the patient had in an earlier note."""
    return shingles.filter(pl.col("order") > pl.col("order").min().over("hash"))


def write_shingles(work: Parts, name: str, part: str, shingles: pl.DataFrame) -> int:
    """Writes one shard's shingles for `find_templates` or `find_copies`. Returns their number."""
    numbered = shingles.with_columns(part=pl.lit(int(part), pl.Int32))
    work.write(name, part, numbered.sort("hash"))
    return len(shingles)


def find_templates(work: Parts, shingles: int, patients: int, settings: CorpusSettings) -> Hashes:
    """Returns the sorted hashes in the work table `template_shingles` that enough patients have.

    `shingles` is the size of that table, and `patients` the number in the training split.
    """
    by_default = round(max(_FEWEST_TEMPLATE_PATIENTS, _TEMPLATE_SHARE * patients))
    fewest = max(settings.template_patients or by_default, settings.min_patients)
    templates = [np.zeros(0, np.uint64)]
    for some in _read_by_hash(work, "template_shingles", shingles):
        # Only a hash with enough rows can have enough patients, and rows are quicker to count.
        row_counts = some["hash"].sort().rle().struct.unnest()
        frequent = row_counts.filter(pl.col("len") >= fewest)["value"]
        candidates = some.filter(pl.col("hash").is_in(frequent.implode()))
        counted = candidates.group_by("hash").agg(pl.col("patient").n_unique())
        templates.append(counted.filter(pl.col("patient") >= fewest)["hash"].to_numpy())
    return np.sort(np.concatenate(templates))


def find_copies(work: Parts, shingles: int) -> None:
    """Writes the work table `copies` from `patient_shingles`, which has that many rows."""
    work.write("copies", "none", pl.DataFrame(schema={"part": pl.Int32, "position": pl.Int64}))
    for number, some in enumerate(_read_by_hash(work, "patient_shingles", shingles)):
        copies = copied_shingles(some).select("part", "position")
        work.write("copies", str(number), copies.sort("part"))


def read_copies(work: Parts, part: str) -> Ints:
    """Returns where the copied shingles start among one shard's words."""
    return work.scan("copies").filter(part=int(part)).collect()["position"].to_numpy()


def find_passages(words: pl.DataFrame, templates: Hashes, copies: Ints) -> pl.DataFrame:
    """Returns `note, start, kind, end, words` for each unbroken stretch of boilerplate.

    `kind` is "copied" or else "template". A note that would have no word left has no passage.
    """
    is_copied = _covered(copies, copies + _COPIED_WORDS, len(words))
    is_template = _covered_by_templates(words, templates)
    if not is_copied.any() and not is_template.any():
        return _NO_PASSAGES
    kind = (
        pl.when(pl.Series(is_copied))
        .then(pl.lit("copied"))
        .when(pl.Series(is_template))
        .then(pl.lit("template"))
    )
    has_words_left = (pl.col("kind").is_null() & ~pl.col("stop")).any().over("note")
    return (
        words.with_columns(kind=kind)
        .with_columns(passage=pl.struct("note", "kind").rle_id())
        .filter(pl.col("kind").is_not_null() & has_words_left)
        .group_by("passage", maintain_order=True)
        .agg(pl.first("note", "start", "kind"), pl.last("end"), words=pl.len())
        .drop("passage")
    )


def _read_by_hash(work: Parts, name: str, rows: int) -> Iterator[pl.DataFrame]:
    """Yields a work table in pieces that fit in memory. Equal hashes are in the same piece."""
    pieces = -(-rows // _ROWS_AT_ONCE)
    for number in range(pieces):
        low = pl.lit((number << 64) // pieces, pl.UInt64)
        high = pl.lit(((number + 1) << 64) // pieces - 1, pl.UInt64)
        yield work.scan(name).filter(pl.col("hash").is_between(low, high)).collect()


def _covered_by_templates(words: pl.DataFrame, templates: Hashes) -> Mask:
    if not len(templates):
        return np.zeros(len(words), bool)
    shingles = _template_shingles(words)
    known = pl.Series(shingles.hashes).is_in(pl.Series(templates).implode()).to_numpy()
    return _covered(shingles.starts[known], shingles.ends[known], len(words))


def _covered(starts: Ints, ends: Ints, size: int) -> Mask:
    """Returns which of `size` positions lie in at least one of the ranges."""
    change = np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    return change.cumsum()[:-1] > 0


def _template_shingles(words: pl.DataFrame) -> _Shingles:
    hashes = _word_hashes(words["word"], numbers_are_equal=True)
    found = [_sliding_shingles(hashes, words["note"], _TEMPLATE_WORDS)]
    sentence_starts = np.flatnonzero(words["opens"].to_numpy())
    sentence_lengths = np.diff(sentence_starts, append=len(words))
    for length in range(_SHORTEST_SENTENCE, _TEMPLATE_WORDS):
        found.append(_shingles_at(hashes, sentence_starts[sentence_lengths == length], length))
    return _Shingles(*map(np.concatenate, zip(*found, strict=True)))


def _sliding_shingles(hashes: Hashes, notes: pl.Series, length: int) -> _Shingles:
    """Returns every shingle of that length that lies within one note."""
    note_of_last_word = notes.shift(1 - length)
    within_note = (notes == note_of_last_word).fill_null(value=False)
    return _shingles_at(hashes, np.flatnonzero(within_note.to_numpy()), length)


def _shingles_at(hashes: Hashes, starts: Ints, length: int) -> _Shingles:
    combined = np.zeros(len(starts), np.uint64)
    for offset in range(length):
        combined = (combined + hashes[starts + offset]) * _MULTIPLIER
    return _Shingles(combined, starts, starts + length)


def _word_hashes(words: pl.Series, *, numbers_are_equal: bool = False) -> Hashes:
    """Hashes each word. Polars' own hash changes between its versions, and templates are saved."""
    encoded = words.to_arrow().dictionary_encode()
    distinct = pl.Series(encoded.dictionary)
    if numbers_are_equal:
        distinct = distinct.str.replace_all(r"\d[\d.,]*", "0")
    digests = b"".join(map(_word_digest, distinct.to_list()))
    return np.asarray(np.frombuffer(digests, "<u8")[encoded.indices.to_numpy()])


@lru_cache(maxsize=100_000)
def _word_digest(word: str) -> bytes:
    return hashlib.blake2b(word.encode(), digest_size=8).digest()
