"""The stage `evaluate`: scores one model, and writes its topics, terms and metrics.

It is the same for every model. It reads the model from disk, so it scores what users get.
"""

import math
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

import polars as pl

from clintopics.schemas.errors import DivergedError
from clintopics.schemas.manifest import ManifestUpdate, ModelSummary
from clintopics.schemas.settings import ModelName
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.context import RunContext
from clintopics.tasks.evaluate.coherence import Coherence, measure_coherence
from clintopics.tasks.evaluate.lineage import seeded_topics, trace_lineage
from clintopics.tasks.evaluate.metadata_terms import metadata_terms
from clintopics.tasks.evaluate.notes import HeldOut, write_note_scores
from clintopics.tasks.evaluate.terms import Topic, topic_terms, topic_words
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.runtime import load_model, scoring_runtime
from clintopics.tasks.execution.workers import run_distributed
from clintopics.tasks.workspace.arrays import Corpus


class _Job(NamedTuple):
    name: ModelName
    summary: ModelSummary  # as training left it


def evaluate(context: RunContext, name: ModelName) -> None:
    """Evaluates the model, on a worker if there is a cluster."""
    job = _Job(name, context.run.draft_manifest().models[name])
    (summary,) = run_distributed(f"evaluate {name}", _evaluate_or_explain, context, [job])
    context.run.update_manifest(ManifestUpdate(models={name: summary}))
    log.info("evaluate %s: validation perplexity %.1f", name, summary.metrics["valid_perplexity"])


def _evaluate_or_explain(context: RunContext, job: _Job) -> ModelSummary:
    try:
        return _evaluate(context, job.name, job.summary)
    except FloatingPointError as error:
        raise DivergedError(
            f"The model {job.name} failed: {error}. Nothing was published. "
            "Try its default settings."
        ) from None


def _evaluate(context: RunContext, name: ModelName, summary: ModelSummary) -> ModelSummary:
    """Writes the model's tables, and returns its summary with metrics and topic ids added."""
    run = context.run
    settings = context.settings
    corpus = Corpus(run)
    runtime, shards_at_once = scoring_runtime(settings, name, len(run.parts()))
    model = load_model(run, name, runtime)

    phrases = run.scan("phrases").collect()
    concepts = Concepts(run, settings.clean)
    topics = topic_terms(corpus, phrases, model, concepts, settings.evaluate.terms)
    lineage = trace_lineage(context, name, model, topics)
    seeded = {title: lineage.ids[topic] for title, topic in seeded_topics(model).items()}
    held_out, prevalence = write_note_scores(
        context, corpus, name, model, lineage.ids, shards_at_once=shards_at_once
    )
    coherence = measure_coherence(run, corpus, topics, settings)
    metrics = _metrics(held_out, coherence) | summary.metrics
    for metric, value in metrics.items():
        if not math.isfinite(value):
            raise FloatingPointError(f"its {metric} is not finite")
    words = corpus.vocabulary["word"]
    comparison_keys = {
        "test_perplexity": held_out["test"].comparison_key(model.protocol, words),
        "valid_perplexity": held_out["valid"].comparison_key(model.protocol, words),
    }

    tables: dict[str, Iterable[dict[str, Any]]] = {
        "topics": _topic_rows(lineage.ids, topics, prevalence, coherence, seeded),
        "topic_lineage": [row._asdict() for row in lineage.rows],
        "topic_terms": _term_rows(lineage.ids, topics),
        "metadata_terms": metadata_terms(
            corpus, model, settings.evaluate.terms, settings.corpus.min_patients
        ),
        "metrics": [
            {"metric": metric, "value": value, "comparison_key": comparison_keys.get(metric)}
            for metric, value in metrics.items()
        ],
    }
    for table, rows in tables.items():
        run.write(table, name, [{"model": name, **row} for row in rows])
    run.write("topic_words", name, topic_words(model, lineage.ids).with_columns(model=pl.lit(name)))
    return summary.model_copy(
        update={
            "metrics": metrics,
            "comparison_keys": comparison_keys,
            "topic_ids": lineage.ids,
            "next_topic_id": lineage.next_id,
            "seeded": seeded,
        }
    )


def _metrics(held_out: dict[str, HeldOut], coherence: Coherence) -> dict[str, float]:
    test = held_out["test"]
    metrics = {
        "test_perplexity": test.perplexity(),
        "valid_perplexity": held_out["valid"].perplexity(),
        "oov_rate": test.oov_words / test.all_words,
    }
    for metric, scores in coherence.by_topic.items():
        measured = [score for score in scores if score is not None]
        if measured:
            metrics[metric] = fmean(measured)
    npmi_by_topic = coherence.by_topic["npmi"]
    if npmi_by_topic:  # a plain language model has no topics
        metrics["topic_diversity"] = coherence.diversity
        metrics["dead_topics"] = npmi_by_topic.count(None)
    return metrics


def _topic_rows(
    ids: list[int],
    topics: list[Topic],
    prevalence: Iterable[float],
    coherence: Coherence,
    seeded: dict[str, int],
) -> Iterator[dict[str, Any]]:
    names = {topic_id: name for name, topic_id in seeded.items()}
    columns = zip(ids, topics, prevalence, coherence.by_topic["npmi"], strict=True)
    for topic_id, topic, share, npmi in columns:
        yield {
            "topic_id": topic_id,
            "label": topic.label,
            "name": names.get(topic_id),
            "prevalence": share,
            "npmi": npmi,
            "seeded": topic_id in names,
            "style": topic.is_style and topic_id not in names,
            # Publishing fills in what users have chosen, and their names.
            "hidden": False,
            "merged_into": None,
        }


def _term_rows(ids: list[int], topics: list[Topic]) -> Iterator[dict[str, Any]]:
    for topic_id, topic in zip(ids, topics, strict=True):
        for kind, terms in (("word", topic.words), ("phrase", topic.phrases)):
            for rank, term in enumerate(terms, 1):
                yield {
                    "topic_id": topic_id,
                    "kind": kind,
                    "rank": rank,
                    "term": term.label,
                    "words": term.words,
                    "weight": term.weight,
                }
