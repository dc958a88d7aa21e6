"""Finds templates, which many patients share, and text copied from a patient's earlier notes.

Both are runs of words known by their hashes. These are counted from disk, a range at a time.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clintopics.schemas.settings import CorpusSettings, Settings
from clintopics.tasks.corpus.splits import Shard
from clintopics.tasks.workspace.run_folder import RunFolder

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


def hash_shard(run: RunFolder, settings: Settings, job: Shard) -> Counter[str]:
    """Writes the shard's runs; returns their numbers, and that of its words."""
    (part, shard), chosen = job, settings.corpus
    words = run.read_work("words", part)
    sizes = Counter(words=len(words))
    for name, wanted, find in (
        ("shared", chosen.drop_templates, _shared),
        ("repeated", chosen.drop_copied, _repeated),
    ):
        if wanted:
            frame = find(words, shard).with_columns(part=pl.lit(int(part), pl.Int32))
            run.write_work(name, part, frame.sort("hash"))
            sizes[name] = len(frame)
    return sizes


def find_templates(run: RunFolder, rows: int, patients: int, settings: CorpusSettings) -> Hashes:
    fewest = settings.template_patients or round(
        max(_TEMPLATE_PATIENTS, _TEMPLATE_SHARE * patients)
    )
    found = [np.zeros(0, np.uint64)]
    for some in _ranges(run, "shared", rows):
        counted = some.group_by("hash").agg(pl.col("patient").n_unique())
        common = counted.filter(pl.col("patient") >= max(fewest, settings.min_patients))
        found.append(common["hash"].to_numpy())
    return np.sort(np.concatenate(found))


def find_copies(run: RunFolder, rows: int) -> None:
    """Writes where each run starts that the patient had in an earlier note."""
    run.write_work("copies", "none", pl.DataFrame(schema={"part": pl.Int32, "position": pl.Int64}))
    for number, some in enumerate(_ranges(run, "repeated", rows)):
        later = some.filter(pl.col("order") > pl.col("order").min().over("hash"))
        run.write_work("copies", str(number), later.select("part", "position").sort("part"))


def kinds_of(run: RunFolder, part: str, words: pl.DataFrame, templates: Hashes) -> dict[str, Flags]:
    """Which of a shard's words are of each kind. None is of both."""
    starts = run.scan_work("copies").filter(part=int(part)).collect()["position"].to_numpy()
    copied = _covered(starts, starts + _COPIED_WORDS, len(words))
    template = np.zeros(len(words), bool)
    if len(templates):
        runs = _template_runs(words)
        known = pl.Series(runs.hashes).is_in(pl.Series(templates).implode()).to_numpy()
        template = _covered(runs.starts[known], runs.ends[known], len(words))
    return {"template": template & ~copied, "copied": copied}


def _ranges(run: RunFolder, name: str, rows: int) -> Iterator[pl.DataFrame]:
    count = -(-rows // _ROWS_AT_ONCE)
    for number in range(count):
        low, high = (number << 64) // count, ((number + 1) << 64) // count - 1
        within = pl.col("hash").is_between(pl.lit(low, pl.UInt64), pl.lit(high, pl.UInt64))
        yield run.scan_work(name).filter(within).collect()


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


def _repeated(words: pl.DataFrame, shard: pl.DataFrame) -> pl.DataFrame:
    """Of the patients with several notes. Numbers count here: a changed dose is news."""
    several = shard["order"].is_not_null().to_numpy()[words["note"].to_numpy()]
    places, words = np.flatnonzero(several), words.filter(several)
    runs = _sliding(_word_hashes(words["word"]), words["note"], _COPIED_WORDS)
    owners = shard.select("patient", "order")[words["note"].gather(runs.starts)]
    own = (runs.hashes + owners["patient"].to_numpy().astype(np.uint64)) * _FACTOR
    return owners.select("order", hash=pl.Series(own), position=pl.Series(places[runs.starts]))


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
