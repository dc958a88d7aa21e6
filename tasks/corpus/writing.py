"""Cuts each shard's terms down to the vocabulary, and writes its part of the table `corpus`."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

from clintopics.schemas.tables import SPLITS, UNKNOWN_WORD
from clintopics.tasks.context import RunContext
from clintopics.tasks.corpus.vocabulary import Phrase, TermCutter, corpus_row
from clintopics.tasks.execution.workers import iterate_shards


@dataclass
class CorpusTotals:
    """What was written, of one shard or of all."""

    counts: Counter[str] = field(default_factory=Counter)  # for the manifest
    train_phrases: Counter[Phrase] = field(default_factory=Counter)
    unknown_patients: set[int] = field(default_factory=set)  # training patients with an <unk>
    note_digests: bytearray = field(default_factory=bytearray)

    def fingerprint(self) -> str:
        """Returns a digest of all notes' splits and phrases, in order."""
        return hashlib.sha256(self.note_digests).hexdigest()[:16]


def write_corpus(context: RunContext) -> CorpusTotals:
    """Writes all parts of `corpus` by the run's saved `TermCutter`, and returns their totals."""
    totals = CorpusTotals(Counter(dict.fromkeys([*SPLITS, "train_words", "without_words"], 0)))
    for shard in iterate_shards("corpus", _write_shard, context, context.run.parts()):
        totals.counts.update(shard.counts)
        totals.train_phrases.update(shard.train_phrases)
        totals.unknown_patients |= shard.unknown_patients
        totals.note_digests += shard.note_digests
    return totals


def _write_shard(context: RunContext, part: str) -> CorpusTotals:
    run = context.run
    notes = run.work.read("splits", part, ["note_id", "split", "patient"])
    cut = TermCutter.load(run.models).cut_notes(run.work.read("terms", part), len(notes))
    rows = []
    totals = CorpusTotals()
    for (note_id, split, patient), phrases in zip(notes.iter_rows(), cut, strict=True):
        row = corpus_row(phrases)
        rows.append({"note_id": note_id, "split": split, **row})
        words = row["words"]
        content = f"{split} {' '.join(words)} {row['phrase_lengths']}"
        totals.note_digests += hashlib.blake2b(content.encode(), digest_size=8).digest()
        totals.counts[split] += 1
        if set(words) <= {UNKNOWN_WORD}:
            totals.counts["without_words"] += 1
        if split == "train":
            totals.train_phrases.update(phrases)
            totals.counts["train_words"] += len(words)
            if UNKNOWN_WORD in words:
                totals.unknown_patients.add(patient)
    run.write("corpus", part, rows)
    return totals
