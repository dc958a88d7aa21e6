"""One evaluator for every model. It reads the model from disk, so it scores what users get."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from clintopics.schemas.errors import DivergedError
from clintopics.schemas.manifest import ManifestUpdate, ModelSummary
from clintopics.schemas.settings import ModelName, Settings
from clintopics.tasks.evaluate.coherence import measure_coherence
from clintopics.tasks.evaluate.lineage import trace_lineage
from clintopics.tasks.evaluate.notes import score_notes
from clintopics.tasks.evaluate.terms import Topic, metadata_terms, topic_terms
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.runtime import load_model
from clintopics.tasks.execution.workers import together
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder


def evaluate(run: RunFolder, settings: Settings, name: ModelName) -> None:
    (facts,) = together(
        f"evaluate {name}", _job, run, settings, [(name, run.draft_manifest().models[name])]
    )
    run.update_manifest(ManifestUpdate(models={name: facts}))
    log.info("evaluate %s: validation perplexity %.1f", name, facts.metrics["valid_perplexity"])


def _job(run: RunFolder, settings: Settings, job: tuple[ModelName, ModelSummary]) -> ModelSummary:
    name, facts = job
    try:
        return _evaluate(run, settings, name, facts)
    except FloatingPointError as error:
        raise DivergedError(
            f"The model {name} failed: {error}. Nothing was published. Try its default settings."
        ) from None


def _evaluate(
    run: RunFolder, settings: Settings, name: ModelName, facts: ModelSummary
) -> ModelSummary:
    corpus = Corpus(run)
    model = load_model(run, name, settings)
    topics = topic_terms(corpus, run.scan("phrases").collect(), model, settings.evaluate.terms)
    lineage = trace_lineage(run, settings, name, model, topics)
    held_out, prevalence = score_notes(run, corpus, name, model, lineage.ids)
    coherence = measure_coherence(run, corpus, topics, settings)

    metrics: dict[str, float] = {}
    keys: dict[str, str] = {}
    for split in ("test", "valid"):
        metric = f"{split}_perplexity"
        metrics[metric] = held_out[split].perplexity()
        keys[metric] = held_out[split].comparison_key(model.protocol, corpus.vocabulary["word"])
    metrics["oov_rate"] = held_out["test"].oov_words / held_out["test"].all_words
    for metric, scores in coherence.by_topic.items():
        if live := [score for score in scores if score is not None]:
            metrics[metric] = fmean(live)
    if topics:
        metrics["topic_diversity"] = coherence.diversity
        metrics["dead_topics"] = coherence.by_topic["npmi"].count(None)
    metrics |= facts.metrics
    for metric, value in metrics.items():
        if not math.isfinite(value):
            raise FloatingPointError(f"its {metric} is not finite")

    npmi = coherence.by_topic["npmi"]
    tables = {
        "topics": (
            {"topic_id": i, "label": topic.label, "name": None, "prevalence": share, "npmi": score}
            for i, topic, share, score in zip(lineage.ids, topics, prevalence, npmi, strict=True)
        ),
        "topic_lineage": lineage.rows,
        "topic_terms": _term_rows(lineage.ids, topics),
        "metadata_terms": metadata_terms(corpus, model, settings.evaluate.terms),
        "metrics": (
            {"metric": metric, "value": value, "comparison_key": keys.get(metric)}
            for metric, value in metrics.items()
        ),
    }
    for table, rows in tables.items():
        run.write(table, name, [{"model": name, **row} for row in rows])
    ids = {"topic_ids": lineage.ids, "next_topic_id": lineage.next_id}
    return facts.model_copy(update={"metrics": metrics, "comparison_keys": keys, **ids})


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
