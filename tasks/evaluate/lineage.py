"""Gives each topic the id of its match in the current run, or one that was never used."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from clintopics.models.analysis import coherence
from clintopics.models.analysis.matching import matches, similarities
from clintopics.models.interface import Model
from clintopics.models.notes import Reals
from clintopics.schemas.settings import Settings
from clintopics.tasks.evaluate.terms import Topic
from clintopics.tasks.execution.runtime import load_model
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.workspace.run_folder import RunFolder


@dataclass(frozen=True)
class Lineage:
    ids: list[int]  # in the model's order
    next_id: int
    rows: list[dict[str, Any]]  # of `topic_lineage`


def trace_lineage(
    run: RunFolder, settings: Settings, name: str, model: Model, topics: list[Topic]
) -> Lineage:
    workspace = Workspace(settings.workspace)
    parent, unused = workspace.parent_of(run), count(workspace.state().next_topic_ids.get(name, 0))
    earlier = parent.manifest().models.get(name) if parent else None
    if parent is None or earlier is None or not earlier.topic_ids:
        ids = [next(unused) for _ in topics]
        rows = [_row(i, "new", t.label, None, None, None) for i, t in zip(ids, topics, strict=True)]
        return Lineage(ids, next(unused), rows)

    unused = count(max(next(unused), earlier.next_topic_id))
    similarity = _similarity(run, model, parent, load_model(parent, name, settings))
    kept = matches(similarity, settings.nightly.same_topic)
    ids = [earlier.topic_ids[kept[k]] if k in kept else next(unused) for k in range(len(topics))]
    terms = parent.read("topic_terms", name).filter(pl.col("rank") <= coherence.TOP, kind="word")
    rows = []
    for k, topic in enumerate(topics):
        words = [term.words[0] for term in topic.words[: coherence.TOP]]
        shared = int(terms.filter(topic_id=ids[k])["words"].list.first().is_in(words).sum())
        found = (similarity[k, kept[k]], shared) if k in kept else (similarity[k].max(), None)
        rows.append(
            _row(ids[k], "kept" if k in kept else "new", topic.label, *found, parent.run_id)
        )
    labels = dict(parent.read("topics", name, ["topic_id", "label"]).iter_rows())
    rows += [
        _row(old, "retired", labels[old], similarity[:, k].max(initial=0), None, parent.run_id)
        for k, old in enumerate(earlier.topic_ids)
        if old not in ids
    ]
    return Lineage(ids, next(unused), rows)


def _similarity(run: RunFolder, model: Model, parent: RunFolder, earlier: Model) -> Reals:
    ids, _ = Corpus(parent).word_ids(Corpus(run).vocabulary["word"].implode())
    now, before = model.word_weights(), earlier.word_weights()
    now[:, UNKNOWN_ID] = before[:, UNKNOWN_ID] = 0
    found = similarities(now, before, np.where(ids == UNKNOWN_ID, -1, ids))
    found[np.ix_(~now.any(axis=1), ~before.any(axis=1))] = 1  # an empty topic is no news
    return found


def _row(*values: Any) -> dict[str, Any]:
    names = "topic_id", "status", "label", "similarity", "shared_words", "previous_run_id"
    return dict(zip(names, values, strict=True))
