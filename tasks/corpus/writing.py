"""Cuts each shard's terms down to the vocabulary, and writes its part of the table `corpus`."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import polars as pl

from clintopics.schemas.tables import SPLITS, UNKNOWN_WORD
from clintopics.tasks.context import RunContext
from clintopics.tasks.corpus.vocabulary import TermCutter, corpus_columns
from clintopics.tasks.execution.workers import iterate_shards
from clintopics.tasks.workspace.arrays import HAS_KNOWN_WORD


@dataclass
class CorpusTotals:
    """What was written, of one shard or of all."""

    counts: Counter[str] = field(default_factory=Counter)  # for the manifest
    train_phrases: Counter[str] = field(default_factory=Counter)
    unknown_patients: set[int] = field(default_factory=set)  # training patients with an <unk>
    note_digests: bytearray = field(default_factory=bytearray)

    def fingerprint(self) -> str:
        """Returns a digest of all notes' splits and phrases, in order."""
        return hashlib.sha256(self.note_digests).hexdigest()[:16]


def write_corpus(context: RunContext) -> CorpusTotals:
    """Writes all parts of `corpus` by the run's saved `TermCutter`, and returns their totals."""
    totals = CorpusTotals(Counter(dict.fromkeys([*SPLITS, "train_words", "without_words"], 0)))
    for shard in iterate_shards(
        "corpus", _write_shard, context, context.run.parts(), in_threads=True
    ):
        totals.counts.update(shard.counts)
        totals.train_phrases.update(shard.train_phrases)
        totals.unknown_patients |= shard.unknown_patients
        totals.note_digests += shard.note_digests
    return totals


@lru_cache(maxsize=1)
def _cutter_of(models: Path) -> TermCutter:
    """Loads a run's cutter once for all shards, so that it cuts each term only once."""
    return TermCutter.load(models)


def _write_shard(context: RunContext, part: str) -> CorpusTotals:
    run = context.run
    notes = run.work.read("splits", part, ["note_id", "split", "patient"])
    phrases = _cutter_of(run.models).cut(run.work.read("terms", part))
    notes = notes.hstack(corpus_columns(phrases, len(notes)))
    run.write("corpus", part, notes.drop("patient"))

    train = notes.filter(split="train")
    train_phrases = phrases.filter(notes["split"].gather(phrases["note"]) == "train")
    counts = Counter(dict(notes["split"].value_counts().iter_rows()))
    counts["without_words"] = len(notes) - len(notes.filter(HAS_KNOWN_WORD))
    counts["train_words"] = int(train["words"].list.len().sum())
    has_unknown_word = pl.col("words").list.contains(UNKNOWN_WORD)
    return CorpusTotals(
        counts=counts,
        train_phrases=Counter(dict(train_phrases["phrase"].value_counts().iter_rows())),
        unknown_patients=set(train.filter(has_unknown_word)["patient"]),
        note_digests=_note_digests(notes),
    )


def _note_digests(notes: pl.DataFrame) -> bytearray:
    """Hashes each note's split and phrases. Stored fingerprints depend on the form of the text."""
    lengths = pl.col("phrase_lengths").cast(pl.List(pl.String)).list.join(", ")
    contents = notes.select(
        pl.format("{} {} [{}]", "split", pl.col("words").list.join(" "), lengths)
    )
    digests = [
        hashlib.blake2b(one.encode(), digest_size=8).digest() for one in contents.to_series()
    ]
    return bytearray(b"".join(digests))
