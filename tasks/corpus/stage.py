"""The stage `corpus`: turns words and mentions into what the models read, a shard at a time.

It writes the tables `boilerplate`, `corpus`, `vocabulary` and `phrases`. What it fits to the
training split goes to the run's `models` folder: the templates, terms and metadata encoding.
"""

from collections import Counter
from functools import lru_cache
from pathlib import Path

import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.roles import Affects
from clintopics.schemas.settings import CleanSettings, Settings
from clintopics.schemas.tables import SPLITS
from clintopics.tasks import versions
from clintopics.tasks.config.options import section_json_affecting
from clintopics.tasks.context import RunContext
from clintopics.tasks.corpus import splits
from clintopics.tasks.corpus.encoding import fit_encoding
from clintopics.tasks.corpus.removal import mark_boilerplate
from clintopics.tasks.corpus.tally import sum_tallies, write_tally
from clintopics.tasks.corpus.terms import find_terms
from clintopics.tasks.corpus.vocabulary import Vocabulary
from clintopics.tasks.corpus.writing import write_corpus
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.workers import iterate_shards
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.digests import digest

# A word is suggested as a stop word if many patients have it, and it is hardly ever a mention.
_SUGGESTIONS = 20
_COMMON_SHARE = 0.1  # of the patients
_OUTSIDE_MENTIONS = 0.95  # of the word's uses


def build_corpus(context: RunContext) -> None:
    """Splits the notes, drops boilerplate, chooses the vocabulary and encodes the metadata."""
    run = context.run
    notes = _split_notes(context)
    patients = notes.filter(split="train")["patient"].n_unique()
    mark_boilerplate(context, patients)

    vocabulary, lone_uses = _choose_vocabulary(context, len(notes))
    vocabulary.cutter.save(run.models)
    totals = write_corpus(context)
    unknown_patients = len(totals.unknown_patients)
    words = vocabulary.word_table(totals.train_phrases, unknown_patients=unknown_patients)
    phrases = vocabulary.phrase_table(totals.train_phrases)
    run.write("vocabulary", "00000", words)
    run.write("phrases", "00000", phrases)

    run.update_manifest(
        ManifestUpdate(
            counts={**totals.counts, "vocabulary": len(words), "phrases": len(phrases)},
            corpus_fingerprint=totals.fingerprint(),
            recipes={"corpus": terms_key(context.settings)},
            suggested_stopwords=_suggest_stop_words(words, lone_uses, patients),
        )
    )
    sizes = ", ".join(f"{totals.counts[split]:,} {split}" for split in SPLITS)
    size = f"a vocabulary of {len(words):,} words and {len(phrases):,} phrases"
    log.info("corpus: %s; %s", sizes, size)
    run.write_encoding(fit_encoding(context, notes))


def terms_key(settings: Settings) -> str:
    """Returns a digest of all that decides which of a note's words and mentions are its terms."""
    return digest(
        section_json_affecting(settings.corpus, Affects.TERMS),
        section_json_affecting(settings.phrases, Affects.TERMS),
        *versions.CORPUS,
    )


def _split_notes(context: RunContext) -> pl.DataFrame:
    """Returns each note's split, patient and order, and writes them as the work table `splits`."""
    run = context.run
    index = run.note_index().collect()
    earlier = context.parent.split_assignments() if context.parent else splits.NO_ASSIGNMENTS
    deduplicate = context.settings.corpus.deduplicate
    notes = splits.assign_splits(index, deduplicate=deduplicate, earlier=earlier)
    # A purge keeps no trace of the notes that have gone.
    remembered = splits.NO_ASSIGNMENTS if context.purge else earlier
    run.write_split_assignments(splits.update_assignments(index, notes, remembered))

    notes = notes.drop("^.*_key$").hstack(splits.number_patients(index))
    first = 0
    for part in run.parts():
        size = run.note_index(part).select(pl.len()).collect().item()
        run.work.write("splits", part, notes.slice(first, size))
        first += size
    return notes


def _choose_vocabulary(context: RunContext, note_count: int) -> tuple[Vocabulary, Counter[str]]:
    """Returns the vocabulary, and how often each training word stands outside all mentions."""
    rows = 0
    lone_uses: Counter[str] = Counter()
    parts = context.run.parts()
    for shard_rows, shard_uses in iterate_shards(
        "vocabulary", _write_terms, context, parts, in_threads=True
    ):
        rows += shard_rows
        lone_uses.update(shard_uses)
    totals = sum_tallies(context.run.work, rows, note_count)
    return Vocabulary(totals, context.settings.corpus), lone_uses


def _write_terms(context: RunContext, part: str) -> tuple[int, dict[str, int]]:
    """Writes one shard's terms and tally. Returns the tally's size, and the lone words' uses."""
    work = context.run.work
    terms = find_terms(
        words=work.read("words", part),
        mentions=work.read("mentions", part),
        sections=work.read("sections", part),
        passages=work.read("passages", part),
        finder=_finder_of_run(context.run.path, context.settings.clean.model_dump_json()),
        settings=context.settings.phrases,
    )
    work.write("terms", part, terms.select("note", "term", "stops"))

    notes = work.read("splits", part).with_row_index("note").cast({"note": pl.Int32})
    training = terms.join(notes.filter(split="train").select("note", "patient"), on="note")
    lone_uses = training.filter(~pl.col("mention"))["term"].value_counts()
    return write_tally(work, part, training), dict(lone_uses.iter_rows())


@lru_cache(maxsize=1)
def _finder_of_run(run_path: Path, settings_json: str) -> WordFinder:
    """Makes one finder for all of a run's shards, so that each phrase is analysed only once."""
    return WordFinder(CleanSettings.model_validate_json(settings_json))


def _suggest_stop_words(words: pl.DataFrame, lone_uses: Counter[str], patients: int) -> list[str]:
    common = words.filter("shown", pl.col("patients") >= _COMMON_SHARE * patients)
    common = common.sort("patients", "word", descending=[True, False])
    suggested = [
        label
        for word, label, count in common.select("word", "label", "count").iter_rows()
        if lone_uses[word] >= _OUTSIDE_MENTIONS * count
    ]
    return suggested[:_SUGGESTIONS]
