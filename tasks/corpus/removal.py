"""Writes the table `boilerplate`, and suggests stop words for what it does not catch."""

from collections import Counter

import numpy as np
import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.schemas.settings import Settings
from clintopics.tasks.corpus.boilerplate import (
    Hashes,
    find_copies,
    find_templates,
    hash_shard,
    kinds_of,
    passages,
)
from clintopics.tasks.corpus.splits import Shard
from clintopics.tasks.execution.progress import log, warn
from clintopics.tasks.execution.workers import over_shards
from clintopics.tasks.workspace.run_folder import RunFolder

_KINDS = ("template", "copied")
_MOST_TEMPLATE = 0.5  # of the words; beyond it the templates are what the notes have to say
_SUGGESTIONS = 20
_COMMON_SHARE = 0.1  # of the patients
_OUTSIDE_MENTIONS = 0.95  # of a word's uses


def remove_boilerplate(
    run: RunFolder, shards: list[Shard], patients: int, settings: Settings
) -> None:
    """`patients` is the number in the training split."""
    chosen = settings.corpus
    sizes = sum(over_shards("boilerplate", hash_shard, run, settings, shards), Counter[str]())
    templates = find_templates(run, sizes["shared"], patients, chosen)
    find_copies(run, sizes["repeated"])
    counts, words = _write_passages(run, settings, templates), max(sizes["words"], 1)
    if counts["template"] > _MOST_TEMPLATE * words and not chosen.template_patients:
        kept = (
            f"Templates make up {counts['template'] / words:.0%} of the words, so they were kept. "
            "Set corpus.template_patients to drop them all the same."
        )
        warn(run, [kept])
        counts = _write_passages(run, settings, templates[:0])
    named = {f"{kind}_words": counts[kind] for kind in _KINDS}
    run.update_manifest(ManifestUpdate(counts={"words": sizes["words"], **named}))
    if chosen.drop_templates or chosen.drop_copied:
        shares = (f"{counts[kind] / words:.1%}" for kind in _KINDS)
        log.info("corpus: %s of the words are templates, %s copied forward", *shares)


def remove_known_boilerplate(run: RunFolder, shards: list[Shard], settings: Settings) -> None:
    """By the templates that the run's `models` already has."""
    sizes = sum(over_shards("boilerplate", hash_shard, run, settings, shards), Counter[str]())
    find_copies(run, sizes["repeated"])
    list(over_shards("boilerplate", _write_shard, run, settings, run.parts()))


def suggest_stop_words(
    run: RunFolder, words: pl.DataFrame, outside: Counter[str], patients: int
) -> None:
    """`outside` counts the training words that are in no mention."""
    common = words.filter("shown", pl.col("patients") >= _COMMON_SHARE * patients)
    ranked = common.sort("patients", "word", descending=[True, False])
    suggested = [
        label
        for word, label, count in ranked.select("word", "label", "count").iter_rows()
        if outside[word] >= _OUTSIDE_MENTIONS * count
    ]
    run.update_manifest(ManifestUpdate(suggested_stopwords=suggested[:_SUGGESTIONS]))


def _write_passages(run: RunFolder, settings: Settings, templates: Hashes) -> Counter[str]:
    run.models.mkdir(exist_ok=True)
    np.save(run.models / "templates.npy", templates)
    return sum(over_shards("boilerplate", _write_shard, run, settings, run.parts()), Counter[str]())


def _write_shard(run: RunFolder, settings: Settings, part: str) -> Counter[str]:
    words = run.read_work("words", part)
    found = passages(words, kinds_of(run, part, words, np.load(run.models / "templates.npy")))
    run.write_work("passages", part, found)
    notes = run.read("notes", part, ["note_id", "text"])[found["note"]]
    text = pl.col("text").str.slice("start", pl.col("end") - pl.col("start"))
    run.write(
        "boilerplate", part, found.hstack(notes).select("note_id", "start", "end", "kind", text)
    )
    return Counter(dict(found.group_by("kind").agg(pl.sum("words")).iter_rows()))
