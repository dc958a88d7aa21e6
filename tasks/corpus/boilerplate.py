"""Finds templates, which many patients share, and text copied from a patient's earlier notes.

Both are runs of words known by their hashes. These are counted from disk, a range at a time.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import CorpusSettings

Hashes = NDArray[np.uint64]
Places = NDArray[np.int64]
Flags = NDArray[np.bool_]

_TEMPLATE_WORDS = 8
_SENTENCE_WORDS = 4  # a whole sentence is a template from this length
_COPIED_WORDS = 12
_TEMPLATE_PATIENTS, _TEMPLATE_SHARE = 20, 0.001
_ROWS_AT_ONCE = 4_000_000
_FACTOR = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class _Runs:
    hashes: Hashes
    starts: Places  # among the shard's words
    ends: Places


class Boilerplate:
    """Shards have the columns `note`, `split`, `patient` and `order`, as `assign_splits` gives."""

    def __init__(
        self, run: RunFolder, shards: Iterable[tuple[str, pl.DataFrame]], settings: CorpusSettings
    ) -> None:
        self._run = run
        self._offsets: dict[str, int] = {}
        self.words = 0
        rows = {"shared": 0, "repeated": 0}
        patients: set[int] = set()
        for part, shard in shards:
            words = run.read_work("words", part)
            patients.update(shard.filter(split="train")["patient"])
            found = {
                "shared": _shared(words, shard) if settings.drop_templates else None,
                "repeated": _repeated(words, shard, self.words) if settings.drop_copied else None,
            }
            for name, frame in found.items():
                if frame is not None:
                    run.write_work(name, part, frame.sort("hash"))
                    rows[name] += len(frame)
            self._offsets[part] = self.words
            self.words += len(words)

        fewest = settings.template_patients or max(
            _TEMPLATE_PATIENTS, settings.min_patients, round(_TEMPLATE_SHARE * len(patients))
        )
        common = [
            some.group_by("hash")
            .agg(pl.col("patient").n_unique())
            .filter(pl.col("patient") >= fewest)
            for some in self._ranges("shared", rows["shared"])
        ]
        self.templates: Hashes = np.sort(
            np.concatenate([np.zeros(0, np.uint64), *(f["hash"].to_numpy() for f in common)])
        )
        self._copied = np.memmap(run.work / "copied.flags", bool, "w+", shape=self.words + 1)
        for some in self._ranges("repeated", rows["repeated"]):
            later = some.filter(pl.col("order") > pl.col("order").min().over("hash"))
            self._copied[later["position"].to_numpy()] = True

    def kinds(self, part: str, words: pl.DataFrame) -> dict[str, Flags]:
        """Which of a shard's words are of each kind. None is of both."""
        first = self._offsets[part]
        starts = np.flatnonzero(self._copied[first : first + len(words)])
        copied = _covered(starts, starts + _COPIED_WORDS, len(words))
        template = np.zeros(len(words), bool)
        if len(self.templates):
            runs = _template_runs(words)
            known = pl.Series(runs.hashes).is_in(pl.Series(self.templates).implode()).to_numpy()
            template = _covered(runs.starts[known], runs.ends[known], len(words))
        return {"template": template & ~copied, "copied": copied}

    def _ranges(self, name: str, rows: int) -> Iterator[pl.DataFrame]:
        count = -(-rows // _ROWS_AT_ONCE)
        for number in range(count):
            low, high = (number << 64) // count, ((number + 1) << 64) // count - 1
            within = pl.col("hash").is_between(pl.lit(low, pl.UInt64), pl.lit(high, pl.UInt64))
            yield self._run.scan_work(name).filter(within).collect()


def passages(words: pl.DataFrame, kinds: dict[str, Flags]) -> pl.DataFrame:
    """`note, start, end, kind, words` of each unbroken stretch. No note is left out whole."""
    kind = pl.when(pl.Series(kinds["copied"])).then(pl.lit("copied"))
    marked = words.with_columns(
        kind=kind.when(pl.Series(kinds["template"])).then(pl.lit("template"))
    )
    remains = (pl.col("kind").is_null() & ~pl.col("stop")).any().over("note")
    return (
        marked.with_columns(passage=pl.struct("note", "kind").rle_id())
        .filter(pl.col("kind").is_not_null() & remains)
        .group_by("passage", maintain_order=True)
        .agg(pl.first("note", "start", "kind"), pl.last("end"), words=pl.len())
        .drop("passage")
    )


def _shared(words: pl.DataFrame, shard: pl.DataFrame) -> pl.DataFrame:
    runs = _template_runs(words)
    owners = shard.select("patient", "split")[words["note"].gather(runs.starts)]
    return (
        owners.with_columns(hash=pl.Series(runs.hashes))
        .filter(split="train")
        .drop("split")
        .unique()
    )


def _repeated(words: pl.DataFrame, shard: pl.DataFrame, offset: int) -> pl.DataFrame:
    """Of the patients with several notes. Numbers count here: a changed dose is news."""
    several = shard["order"].is_not_null().to_numpy()[words["note"].to_numpy()]
    places, words = np.flatnonzero(several), words.filter(several)
    runs = _sliding(_word_hashes(words["word"]), words["note"], _COPIED_WORDS)
    owners = shard.select("patient", "order")[words["note"].gather(runs.starts)]
    own = (runs.hashes + owners["patient"].to_numpy().astype(np.uint64)) * _FACTOR
    return owners.select(
        "order", hash=pl.Series(own), position=pl.Series(places[runs.starts] + offset)
    )


def _template_runs(words: pl.DataFrame) -> _Runs:
    """Every run of _TEMPLATE_WORDS, and every shorter sentence; all numbers are alike."""
    hashes = _word_hashes(words["word"].str.replace_all(r"\d[\d.,]*", "0"))
    found = [_sliding(hashes, words["note"], _TEMPLATE_WORDS)]
    edges = np.append(np.flatnonzero(words["opens"].to_numpy()), len(words))
    for length in range(_SENTENCE_WORDS, _TEMPLATE_WORDS):
        found.append(_runs(hashes, edges[:-1][np.diff(edges) == length], length))
    return _Runs(
        *(np.concatenate(arrays) for arrays in zip(*(vars(r).values() for r in found), strict=True))
    )


def _sliding(hashes: Hashes, notes: pl.Series, length: int) -> _Runs:
    within = (notes == notes.shift(1 - length)).fill_null(value=False)
    return _runs(hashes, np.flatnonzero(within.to_numpy()), length)


def _runs(hashes: Hashes, starts: Places, length: int) -> _Runs:
    combined = np.zeros(len(starts), np.uint64)
    for offset in range(length):
        combined = (combined + hashes[starts + offset]) * _FACTOR
    return _Runs(combined, starts, starts + length)


def _word_hashes(words: pl.Series) -> Hashes:
    """Polars' own hash changes between its versions, and templates are saved."""
    distinct = words.unique()
    digests = b"".join(hashlib.blake2b(word.encode(), digest_size=8).digest() for word in distinct)
    hashes = pl.Series(np.frombuffer(digests, "<u8"))
    found = words.replace_strict(distinct, hashes, return_dtype=pl.UInt64)
    return found.cast(pl.UInt64).to_numpy()  # an empty series stays one of strings


def _covered(starts: Places, ends: Places, size: int) -> Flags:
    opened = np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    return opened.cumsum()[:-1] > 0
