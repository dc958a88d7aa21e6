"""Writes `corpus`, `vocabulary`, `phrases` and the metadata's encoding, a shard at a time."""

import hashlib
from collections import Counter

import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.metadata import MetadataEncoding
from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import METADATA_PREFIX, SPLITS
from clintopics.tasks.corpus.encoding import fit_field
from clintopics.tasks.corpus.removal import (
    remove_boilerplate,
    remove_known_boilerplate,
    suggest_stop_words,
)
from clintopics.tasks.corpus.splits import NO_LEDGER, Shard, assign_splits, ledger_of
from clintopics.tasks.corpus.tally import tally_shard, totals
from clintopics.tasks.corpus.terms import shard_terms
from clintopics.tasks.corpus.vocabulary import Vocabulary
from clintopics.tasks.corpus.writing import Written, write_shard
from clintopics.tasks.execution.progress import log, warn
from clintopics.tasks.execution.workers import over_shards
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.digests import digest
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder


def build_corpus(run: RunFolder, settings: Settings) -> None:
    identities = run.ledger.scan("identities").collect()
    parent = Workspace(settings.workspace).parent_of(run)
    earlier = parent.ledger.read("sides", "all") if parent else NO_LEDGER
    notes = assign_splits(identities, deduplicate=settings.corpus.deduplicate, earlier=earlier)
    earlier = NO_LEDGER if run.draft_manifest().purge else earlier
    run.ledger.write("sides", "all", ledger_of(identities, notes, earlier))
    shards = _shards(run, notes)
    patients = notes.filter(split="train")["patient"].n_unique()
    remove_boilerplate(run, shards, patients, settings)

    rows, outside = 0, Counter[str]()
    for count, words in over_shards("vocabulary", _find_terms, run, settings, shards):
        rows += count
        outside.update(words)
    vocabulary = Vocabulary(totals(run, rows, len(notes)), settings.corpus)
    _write_corpus(run, settings, shards, vocabulary)
    suggest_stop_words(run, run.scan("vocabulary").collect(), outside, patients)
    _encode_metadata(run, notes, settings)


def cut_new_notes(batch: RunFolder, settings: Settings) -> None:
    """Writes `corpus` by the templates and terms that the batch's `models` already has."""
    notes = assign_splits(batch.ledger.scan("identities").collect(), deduplicate=False)
    shards = _shards(batch, notes.with_columns(split=pl.lit("test")))
    remove_known_boilerplate(batch, shards, settings)
    list(over_shards("terms", _find_terms, batch, settings, shards))
    list(over_shards("corpus", write_shard, batch, settings, shards))


def _shards(run: RunFolder, notes: pl.DataFrame) -> list[Shard]:
    shards, first = [], 0
    for part in run.parts():
        size = len(run.ledger.read("identities", part))
        shards.append(
            (part, notes.slice(first, size).with_row_index("note").cast({"note": pl.Int32}))
        )
        first += size
    return shards


def _find_terms(run: RunFolder, settings: Settings, job: Shard) -> tuple[int, dict[str, int]]:
    """Returns the rows tallied, and the counts of the training words that are in no mention."""
    part, shard = job
    terms = shard_terms(run, part, WordFinder(settings.clean), settings.phrases)
    run.write_work("terms", part, terms.select("note", "term", "stops"))
    terms = terms.join(shard.filter(split="train").select("note", "patient"), on="note")
    outside = terms.filter(~pl.col("mention"))["term"].value_counts()
    return tally_shard(run, part, terms), dict(outside.iter_rows())


def _write_corpus(
    run: RunFolder, settings: Settings, shards: list[Shard], vocabulary: Vocabulary
) -> None:
    written = Written(Counter(dict.fromkeys([*SPLITS, "train_words", "without_words"], 0)))
    vocabulary.cutter.save(run.models)
    for one in over_shards("corpus", write_shard, run, settings, shards):
        written.add(one)
    words = vocabulary.word_table(written.train_phrases, unknown_patients=len(written.with_unknown))
    phrases = vocabulary.phrase_table(written.train_phrases)
    run.write("vocabulary", "00000", words)
    run.write("phrases", "00000", phrases)
    counts = {**written.counts, "vocabulary": len(words), "phrases": len(phrases)}
    fingerprint = hashlib.sha256(b"".join(written.digests)).hexdigest()[:16]
    left_out = (
        settings.corpus.model_dump_json(
            include={"drop_templates", "template_patients", "drop_copied"}
        ),
        settings.phrases.model_dump_json(
            include={"mark_negated", "skip_sections", "skip_contexts"}
        ),
    )
    recipes = {"corpus": digest(*left_out)}
    run.update_manifest(
        ManifestUpdate(counts=counts, corpus_fingerprint=fingerprint, recipes=recipes)
    )
    log.info(
        "corpus: %s; %s",
        ", ".join(f"{counts[split]:,} {split}" for split in SPLITS),
        f"a vocabulary of {len(words):,} words and {len(phrases):,} phrases",
    )


def _encode_metadata(run: RunFolder, notes: pl.DataFrame, settings: Settings) -> None:
    fields, warnings = [], []
    for name, kind in run.draft_manifest().metadata.items():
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
