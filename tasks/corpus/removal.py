"""Finds the whole corpus's boilerplate, shard by shard.

It writes the table `boilerplate`, the work table `passages`, and the templates.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np
import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.context import RunContext
from clintopics.tasks.corpus import boilerplate
from clintopics.tasks.execution.progress import log
from clintopics.tasks.execution.workers import map_shards

_MOST_TEMPLATE = 0.5  # of the words; beyond it, the templates are what the notes have to say


def mark_boilerplate(context: RunContext, patients: int) -> None:
    """Marks the passages that the models will not see. `patients` counts the training split's."""
    run = context.run
    settings = context.settings.corpus
    sizes = _sum_over_shards(_write_shingles, context)
    templates = boilerplate.find_templates(run.work, sizes["template"], patients, settings)
    boilerplate.find_copies(run.work, sizes["patient"])

    all_words = max(sizes["words"], 1)
    words = _write_all_passages(context, templates)
    if words["template"] > _MOST_TEMPLATE * all_words and not settings.template_patients:
        context.warn(
            f"Templates make up {words['template'] / all_words:.0%} of the words, so they were "
            "kept. Set corpus.template_patients to drop them all the same."
        )
        words = _write_all_passages(context, templates[:0])

    counts = {
        "words": sizes["words"],
        "template_words": words["template"],
        "copied_words": words["copied"],
    }
    run.update_manifest(ManifestUpdate(counts=counts))
    if settings.drop_templates or settings.drop_copied:
        log.info(
            "corpus: %s of the words left out as templates, %s as copied forward",
            f"{words['template'] / all_words:.1%}",
            f"{words['copied'] / all_words:.1%}",
        )


def _sum_over_shards(
    work: Callable[[RunContext, str], Counter[str]], context: RunContext
) -> Counter[str]:
    counts = map_shards("boilerplate", work, context, context.run.parts(), in_threads=True)
    return sum(counts, Counter[str]())


def _write_shingles(context: RunContext, part: str) -> Counter[str]:
    """Writes one shard's shingles. Returns the number of each kind, and that of its words."""
    work = context.run.work
    words = work.read("words", part)
    notes = work.read("splits", part)
    sizes = Counter(words=len(words))
    if context.settings.corpus.drop_templates:
        shingles = boilerplate.template_shingles(words, notes)
        sizes["template"] = boilerplate.write_shingles(work, "template_shingles", part, shingles)
    if context.settings.corpus.drop_copied:
        shingles = boilerplate.patient_shingles(words, notes)
        sizes["patient"] = boilerplate.write_shingles(work, "patient_shingles", part, shingles)
    return sizes


def _write_all_passages(context: RunContext, templates: boilerplate.Hashes) -> Counter[str]:
    """Saves the templates, and writes each shard's passages. Returns their words by kind."""
    run = context.run
    run.models.mkdir(exist_ok=True)
    np.save(run.models / boilerplate.TEMPLATES_FILE, templates)
    return _sum_over_shards(_write_passages, context)


def _write_passages(context: RunContext, part: str) -> Counter[str]:
    run = context.run
    templates = np.load(run.models / boilerplate.TEMPLATES_FILE)
    copies = boilerplate.read_copies(run.work, part)
    passages = boilerplate.find_passages(run.work.read("words", part), templates, copies)
    run.work.write("passages", part, passages)

    notes = run.read("notes", part, ["note_id", "text"])[passages["note"]]
    text = pl.col("text").str.slice("start", pl.col("end") - pl.col("start"))
    rows = passages.hstack(notes).select("note_id", "start", "end", "kind", text)
    run.write("boilerplate", part, rows)
    return Counter(dict(passages.group_by("kind").agg(pl.sum("words")).iter_rows()))
