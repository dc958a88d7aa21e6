"""Gives each topic the id of its match in the parent run, or one that was never used."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from clintopics.models.analysis import coherence
from clintopics.models.analysis.matching import match_topics, similarities
from clintopics.models.interface import Model, SeededModel
from clintopics.models.notes import Reals
from clintopics.schemas.settings import Settings
from clintopics.tasks.context import RunContext
from clintopics.tasks.evaluate.terms import Topic
from clintopics.tasks.execution.runtime import load_model, model_runtime
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus
from clintopics.tasks.workspace.run_folder import RunFolder


class LineageRow(NamedTuple):
    """One row of `topic_lineage`."""

    topic_id: int
    status: Literal["kept", "new", "retired"]
    label: str
    similarity: float | None = None  # to its match, or else to the nearest topic of the other run
    shared_words: int | None = None  # of the top ten, with its match
    previous_run_id: str | None = None


@dataclass(frozen=True)
class Lineage:
    """The ids of a model's topics, and where they came from."""

    ids: list[int]  # in the model's order
    next_id: int
    rows: list[LineageRow]


def trace_lineage(context: RunContext, name: str, model: Model, topics: list[Topic]) -> Lineage:
    """Matches the model's topics with those of the parent run's model of that name."""
    parent = context.parent
    next_id = context.workspace.state().next_topic_ids.get(name, 0)
    earlier = parent.manifest().models.get(name) if parent else None
    if parent is None or earlier is None or not earlier.topic_ids:
        rows = [LineageRow(next_id + k, "new", topic.label) for k, topic in enumerate(topics)]
        return Lineage([row.topic_id for row in rows], next_id + len(rows), rows)

    next_id = max(next_id, earlier.next_topic_id)
    earlier_model = load_model(parent, name, model_runtime(context.settings))
    similarity = _similarity(context.run, model, parent, earlier_model)  # [topics, earlier topics]
    seeded_before = {name: earlier.topic_ids.index(id_) for name, id_ in earlier.seeded.items()}
    matched = _match(similarity, seeded_topics(model), seeded_before, context.settings)
    earlier_terms = parent.read("topic_terms", name)

    rows = []
    for k, topic in enumerate(topics):
        if k in matched:
            topic_id = earlier.topic_ids[matched[k]]
            shared = _shared_words(topic, earlier_terms.filter(topic_id=topic_id))
            rows.append(
                LineageRow(topic_id, "kept", topic.label, similarity[k, matched[k]], shared)
            )
        else:
            rows.append(LineageRow(next_id, "new", topic.label, similarity[k].max()))
            next_id += 1
    ids = [row.topic_id for row in rows]

    earlier_labels = dict(parent.read("topics", name, ["topic_id", "label"]).iter_rows())
    for k, topic_id in enumerate(earlier.topic_ids):
        if topic_id not in ids:
            nearest = similarity[:, k].max(initial=0)
            rows.append(LineageRow(topic_id, "retired", earlier_labels[topic_id], nearest))
    return Lineage(ids, next_id, [row._replace(previous_run_id=parent.run_id) for row in rows])


def seeded_topics(model: Model) -> dict[str, int]:
    """Returns the number of each of the model's seeded topics, by its name."""
    return model.seeded if isinstance(model, SeededModel) else {}


def _match(
    similarity: Reals, seeded: dict[str, int], seeded_before: dict[str, int], settings: Settings
) -> dict[int, int]:
    """Pairs the seeded topics by their names, and the rest by their similarity."""
    by_name = {seeded[name]: seeded_before[name] for name in seeded.keys() & seeded_before.keys()}
    rest = similarity.copy()
    rest[list(by_name), :] = -1
    rest[:, list(by_name.values())] = -1
    return match_topics(rest, settings.nightly.same_topic) | by_name


def _shared_words(topic: Topic, earlier_terms: pl.DataFrame) -> int:
    """Counts the top words that a topic shares with an earlier one's rows of `topic_terms`."""
    words = [term.words[0] for term in topic.words[: coherence.TOP]]
    earlier = earlier_terms.filter(pl.col("rank") <= coherence.TOP, kind="word")
    return int(earlier["words"].list.first().is_in(words).sum())


def _similarity(run: RunFolder, model: Model, parent: RunFolder, earlier: Model) -> Reals:
    """Compares the topics' word weights, leaving out <unk>."""
    ids, _ = Corpus(parent).word_ids(Corpus(run).vocabulary["word"].implode())
    earlier_ids = np.where(ids == UNKNOWN_ID, -1, ids)
    now = model.word_weights()
    before = earlier.word_weights()
    now[:, UNKNOWN_ID] = 0
    before[:, UNKNOWN_ID] = 0
    similarity = similarities(now, before, earlier_ids)
    similarity[np.ix_(~now.any(axis=1), ~before.any(axis=1))] = 1  # an empty topic is no news
    return similarity
