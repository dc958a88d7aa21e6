"""Writes `corpus`, `vocabulary`, `phrases` and the metadata's encoding, a shard at a time."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import partial

import polars as pl

from clintopics.schemas.features import MetadataEncoding
from clintopics.schemas.manifest import Facts
from clintopics.schemas.run_folder import RunFolder
from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import METADATA_PREFIX, SPLITS, UNKNOWN_WORD
from clintopics.tasks.corpus.encoding import fit_field
from clintopics.tasks.corpus.removal import remove_boilerplate, suggest_stop_words
from clintopics.tasks.corpus.splits import assign_splits
from clintopics.tasks.corpus.tally import Tally
from clintopics.tasks.corpus.terms import shard_terms
from clintopics.tasks.corpus.vocabulary import Phrase, Vocabulary
from clintopics.tasks.progress import log, tracked, warn
from clintopics.tasks.words import WordFinder


def build_corpus(run: RunFolder, settings: Settings) -> None:
    identities = run.scan_work("identities").collect()
    notes = assign_splits(identities, deduplicate=settings.corpus.deduplicate)
    remove_boilerplate(run, partial(_shards, run=run, notes=notes), settings.corpus)
    vocabulary, outside = _choose_vocabulary(run, notes, settings)
    _write_corpus(run, notes, vocabulary)
    patients = notes.filter(split="train")["patient"].n_unique()
    suggest_stop_words(run, run.scan("vocabulary").collect(), outside, patients)
    _encode_metadata(run, notes, settings)


def _shards(name: str, run: RunFolder, notes: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    first = 0
    for part in tracked(name, run.parts()):
        size = len(run.read_work("identities", part))
        yield part, notes.slice(first, size).with_row_index("note").cast({"note": pl.Int32})
        first += size


def _choose_vocabulary(
    run: RunFolder, notes: pl.DataFrame, settings: Settings
) -> tuple[Vocabulary, Counter[str]]:
    """Also counts the training words that are in no mention."""
    outside: Counter[str] = Counter()
    finder = WordFinder(settings.clean)
    tally = Tally(run)
    for part, shard in _shards("vocabulary", run, notes):
        terms = shard_terms(run, part, finder, settings.phrases)
        run.write_work("terms", part, terms.select("note", "term", "stops"))
        train = shard.filter(pl.col("split") == "train").select("note", "patient")
        terms = terms.join(train, on="note")
        tally.add(part, terms)
        outside.update(dict(terms.filter(~pl.col("mention"))["term"].value_counts().iter_rows()))
    return Vocabulary(tally.totals(len(notes)), settings.corpus), outside


def _write_corpus(run: RunFolder, notes: pl.DataFrame, vocabulary: Vocabulary) -> None:
    train_phrases: Counter[Phrase] = Counter()
    with_unknown: set[int] = set()
    counts = Counter(dict.fromkeys([*SPLITS, "train_words", "without_words"], 0))
    fingerprint = hashlib.sha256()
    for part, shard in _shards("corpus", run, notes):
        rows = []
        cut_notes = _cut_notes(run.read_work("terms", part), len(shard), vocabulary)
        for note, phrases in zip(shard.iter_rows(named=True), cut_notes, strict=True):
            split = note["split"]
            words = [word for phrase in phrases for word in phrase]
            lengths = [len(phrase) for phrase in phrases]
            rows.append(
                {
                    "note_id": note["note_id"],
                    "split": split,
                    "words": words,
                    "phrase_lengths": lengths,
                }
            )
            fingerprint.update(repr((split, words, lengths)).encode())
            counts[split] += 1
            counts["without_words"] += set(words) <= {UNKNOWN_WORD}
            if split == "train":
                train_phrases.update(phrases)
                counts["train_words"] += len(words)
                if UNKNOWN_WORD in words:
                    with_unknown.add(note["patient"])
        run.write("corpus", part, rows)

    word_table = vocabulary.word_table(train_phrases, unknown_patients=len(with_unknown))
    phrase_table = vocabulary.phrase_table(train_phrases)
    run.write("vocabulary", "00000", word_table)
    run.write("phrases", "00000", phrase_table)
    sizes = {"vocabulary": len(word_table), "phrases": len(phrase_table)}
    run.report(Facts(counts={**counts, **sizes}, corpus_fingerprint=fingerprint.hexdigest()[:16]))
    log.info(
        "corpus: %s; %s",
        ", ".join(f"{counts[split]:,} {split}" for split in SPLITS),
        f"a vocabulary of {len(word_table):,} words and {len(phrase_table):,} phrases",
    )


def _cut_notes(terms: pl.DataFrame, notes: int, vocabulary: Vocabulary) -> list[list[Phrase]]:
    distinct = terms.unique("term", keep="first").select("term", "stops").iter_rows()
    pieces = {term: vocabulary.cut(tuple(term.split(" ")), stops) for term, stops in distinct}
    cut: list[list[Phrase]] = [[] for _ in range(notes)]
    for note, term in terms.select("note", "term").iter_rows():
        cut[note] += pieces[term]
    return cut


def _encode_metadata(run: RunFolder, notes: pl.DataFrame, settings: Settings) -> None:
    fields, warnings = [], []
    for name, kind in run.facts().metadata.items():
        values = run.scan("notes").select(value=pl.selectors.by_name(METADATA_PREFIX + name))
        column = notes.hstack(values.collect())
        train = column.filter(pl.col("split") == "train")
        fields.append(fit_field(name, kind, train, settings.corpus))
        copies = column.group_by("text_digest").agg(pl.col("value").n_unique())
        differing = int((copies["value"] > 1).sum())
        if fields[-1].labelled and settings.corpus.deduplicate and differing > len(copies) / 10:
            warnings.append(
                f"{differing:,} texts appear under several values of {name!r}, and only the "
                "first is modelled. Set input.merge_labels=true to give each text all of them."
            )
    MetadataEncoding(fields=fields).save(run.models)
    warn(run, warnings)
