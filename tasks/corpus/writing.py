"""Cuts a shard's terms down to the vocabulary, and writes its part of `corpus`."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import UNKNOWN_WORD
from clintopics.tasks.corpus.splits import Shard
from clintopics.tasks.corpus.vocabulary import Cutter, Phrase
from clintopics.tasks.workspace.run_folder import RunFolder


@dataclass
class Written:
    counts: Counter[str] = field(default_factory=Counter)
    train_phrases: Counter[Phrase] = field(default_factory=Counter)
    with_unknown: set[int] = field(default_factory=set)  # training patients
    digests: list[bytes] = field(default_factory=list)  # of each note

    def add(self, other: "Written") -> None:
        self.counts.update(other.counts)
        self.train_phrases.update(other.train_phrases)
        self.with_unknown |= other.with_unknown
        self.digests.append(b"".join(other.digests))


def write_shard(run: RunFolder, settings: Settings, job: Shard) -> Written:
    part, shard = job
    rows, written = [], Written()
    cut_notes = _cut_notes(run.read_work("terms", part), len(shard), Cutter.load(run.models))
    notes = shard.select("note_id", "split", "patient").iter_rows()
    for (note_id, split, patient), phrases in zip(notes, cut_notes, strict=True):
        words = [word for phrase in phrases for word in phrase]
        lengths = [len(phrase) for phrase in phrases]
        rows.append({"note_id": note_id, "split": split, "words": words, "phrase_lengths": lengths})
        content = f"{split} {' '.join(words)} {lengths}".encode()
        written.digests.append(hashlib.blake2b(content, digest_size=8).digest())
        written.counts[split] += 1
        written.counts["without_words"] += set(words) <= {UNKNOWN_WORD}
        if split == "train":
            written.train_phrases.update(phrases)
            written.counts["train_words"] += len(words)
            if UNKNOWN_WORD in words:
                written.with_unknown.add(patient)
    run.write("corpus", part, rows)
    return written


def _cut_notes(terms: pl.DataFrame, notes: int, cutter: Cutter) -> list[list[Phrase]]:
    distinct = terms.unique("term", keep="first").select("term", "stops").iter_rows()
    pieces = {term: cutter.cut(tuple(term.split(" ")), stops) for term, stops in distinct}
    cut: list[list[Phrase]] = [[] for _ in range(notes)]
    for note, term in terms.select("note", "term").iter_rows():
        cut[note] += pieces[term]
    return cut
