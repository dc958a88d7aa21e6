"""Measures the topics' coherence against the reference corpus."""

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
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder


@dataclass(frozen=True)
class Coherence:
    by_topic: dict[str, list[float | None]]  # by metric
    diversity: float


def measure_coherence(
    run: RunFolder, corpus: Corpus, topics: list[Topic], settings: Settings
) -> Coherence:
    words = [[term.ids[0] for term in topic.words[: coherence.TOP]] for topic in topics]
    size = len(corpus.vocabulary)
    near = coherence.WordWindows(words, coherence.NPMI_WINDOW, size)
    wide = coherence.WordWindows(words, coherence.C_V_WINDOW, size)
    whole = coherence.PhraseWindows(
        [[t.ids for t in topic.phrases[: coherence.TOP]] for topic in topics]
    )
    reference = settings.evaluate.reference
    shards = _named_reference(reference) if reference else _own_reference(run)
    coherence.count_all([near, wide, whole], map(corpus.word_ids, shards), settings.thread_count())
    scores = {"npmi": near.npmi(), "c_v": wide.c_v(), "phrase_npmi": whole.npmi()}
    return Coherence(scores, coherence.diversity(words))


def open_reference(reference: str) -> ds.Dataset:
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


def _named_reference(reference: str) -> Iterator[pl.Series]:
    for batch in open_reference(reference).to_batches(columns=["words"], batch_size=2000):
        yield pl.DataFrame(batch)["words"]


def _own_reference(run: RunFolder) -> Iterator[pl.Series]:
    for part in run.parts():
        yield run.read("corpus", part).filter(pl.col("split").is_in(["train", "valid"]))["words"]
