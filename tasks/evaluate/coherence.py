"""Measures how well each topic's top terms go together in the reference corpus."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds

from clintopics.models.analysis import coherence
from clintopics.schemas.errors import SettingsError
from clintopics.schemas.settings import Settings
from clintopics.tasks.evaluate.terms import Topic
from clintopics.tasks.execution.runtime import thread_count
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

_NOTES_AT_ONCE = 2000


@dataclass(frozen=True)
class Coherence:
    """A model's coherence scores."""

    by_topic: dict[str, list[float | None]]  # by metric; None for a topic with too few terms
    diversity: float


def measure_coherence(
    run: RunFolder, corpus: Corpus, topics: list[Topic], settings: Settings
) -> Coherence:
    """Measures NPMI, C_v, the phrases' NPMI and diversity in one pass over the reference."""
    top_words = [[term.ids[0] for term in topic.words[: coherence.TOP]] for topic in topics]
    top_phrases = [[term.ids for term in topic.phrases[: coherence.TOP]] for topic in topics]
    size = len(corpus.vocabulary)
    for_npmi = coherence.WordWindows(top_words, coherence.NPMI_WINDOW, size)
    for_c_v = coherence.WordWindows(top_words, coherence.C_V_WINDOW, size)
    for_phrases = coherence.PhraseWindows(top_phrases)

    shards = map(corpus.word_ids, _reference_words(run, settings.evaluate.reference))
    coherence.count_all([for_npmi, for_c_v, for_phrases], shards, thread_count(settings))
    scores = {"npmi": for_npmi.npmi(), "c_v": for_c_v.c_v(), "phrase_npmi": for_phrases.npmi()}
    return Coherence(scores, coherence.diversity(top_words))


def open_reference(reference: str) -> ds.Dataset:
    """Opens `evaluate.reference`. Raises SettingsError if it has no column of word lists."""
    try:
        dataset = ds.dataset(Path(reference), format="parquet")
        kind = pl.DataFrame(dataset.schema.empty_table()).schema.get("words")
    except (OSError, pa.ArrowException):
        kind = None
    if kind != pl.List(pl.String):
        raise SettingsError(
            f"evaluate.reference names {reference}, which is not Parquet with a column `words` of "
            "string lists. The `corpus` folder of a run with the same cleaning is one."
        )
    return dataset


def _reference_words(run: RunFolder, reference: str | None) -> Iterator[pl.Series]:
    """Yields word lists: the reference's, or else the run's training and validation notes'."""
    if reference:
        dataset = open_reference(reference)
        for batch in dataset.to_batches(columns=["words"], batch_size=_NOTES_AT_ONCE):
            yield pl.DataFrame(batch)["words"]
    else:
        for part in run.parts():
            yield run.read("corpus", part).filter(pl.col("split").is_in(["train", "valid"]))[
                "words"
            ]
