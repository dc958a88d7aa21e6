"""Lets a text stage work only on the notes that it has not seen before.

The cache is what the stage wrote for the last run that got that far, so a note that has left the
input leaves the cache too. Its folder is named by the stage's key, which changes with the stage's
version, settings and files. Its table `places` says in which part and row each text lies.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.workers import map_shards
from clintopics.tasks.workspace.files import link_or_copy
from clintopics.tasks.workspace.run_folder import Parts

# Given a part and some of its row numbers, it returns tables by name. Their column `note` counts
# from 0 among those rows.
Compute = Callable[[RunContext, str, pl.Series], dict[str, pl.DataFrame]]

_FORMAT_VERSION = 1
_PLACES = {"content": pl.String(), "from_part": pl.String(), "from_note": pl.Int32()}


class _Job(NamedTuple):
    compute: Compute
    part: str
    notes: pl.DataFrame  # `note`; and `from_part, from_note`, which are null if it is not cached
    cache: Parts


def compute_new_notes(context: RunContext, stage: str, key: str, compute: Compute) -> int:
    """Writes a stage's work tables for all notes, and calls `compute` only for the new ones.

    Returns how many notes were new.
    """
    run = context.run
    cache = Parts(context.workspace.path / "cache" / f"{stage}-v{_FORMAT_VERSION}-{key}")
    cached = pl.DataFrame(schema=_PLACES)
    if context.use_cache and cache.path.exists():
        cached = cache.scan("places").unique("content").collect()

    row_number = pl.int_range(pl.len(), dtype=pl.Int32)
    places = pl.concat(
        run.note_index(part).select("content", part=pl.lit(part), note=row_number).collect()
        for part in run.parts()
    )
    notes = places.join(cached, on="content", how="left", maintain_order="left").drop("content")
    shards = notes.partition_by("part", maintain_order=True)
    jobs = [_Job(compute, shard["part"][0], shard, cache) for shard in shards]
    tables = map_shards(stage, _fill_shard, context, jobs)[0]

    if context.use_cache:
        _replace_cache(context, stage, cache.path, tables, places)
    new = notes["from_part"].null_count()
    run.update_manifest(ManifestUpdate(recipes={stage: key}, counts={f"new_for_{stage}": new}))
    return new


def drop_stale_caches(context: RunContext) -> None:
    """Removes each cache that holds a note which the run lacks.

    It is for a run that ends before the text stages, and so does not replace the caches.
    """
    for cache in list(context.workspace.path.glob("cache/*")):
        if not context.run.has_all(Parts(cache).scan("places"), by="content"):
            _discard(context, cache)


def _fill_shard(context: RunContext, job: _Job) -> list[str]:
    """Writes one shard's work tables from new results and cached ones. Returns their names."""
    pieces: dict[str, list[pl.DataFrame]] = defaultdict(list)

    new = job.notes.filter(pl.col("from_part").is_null())["note"]
    if len(new):
        for name, table in job.compute(context, job.part, new).items():
            pieces[name].append(table.with_columns(note=new.gather(table["note"])))

    for notes in job.notes.drop_nulls().partition_by("from_part"):
        names = {folder.name for folder in job.cache.path.iterdir()} - {"places"}
        for name in names:
            pieces[name].append(_read_cached(job.cache, name, notes))

    for name, tables in pieces.items():
        context.run.work.write(name, job.part, pl.concat(tables).sort("note", maintain_order=True))
    return list(pieces)


def _read_cached(cache: Parts, name: str, notes: pl.DataFrame) -> pl.DataFrame:
    """Returns a cached table's rows for notes of one cached part, with their new row numbers."""
    renumbering = notes.lazy().select(note="from_note", new_number="note")
    return (
        cache.scan(name, notes["from_part"][0])
        .filter(pl.col("note").is_in(notes["from_note"].implode()))
        .join(renumbering, on="note", maintain_order="left")
        .with_columns(note="new_number")
        .drop("new_number")
        .collect()
    )


def _replace_cache(
    context: RunContext, stage: str, cache: Path, tables: list[str], places: pl.DataFrame
) -> None:
    """Makes this run's work tables the stage's cache. A kill leaves a whole cache or none."""
    work = context.run.work.path
    prepared = Parts(work / cache.name)
    shutil.rmtree(prepared.path, ignore_errors=True)
    prepared.write("places", "all", places.rename({"part": "from_part", "note": "from_note"}))
    for name in tables:
        shutil.copytree(work / name, prepared.path / name, copy_function=link_or_copy)
    for old in context.workspace.private_folder("cache").glob(f"{stage}-v*"):
        _discard(context, old)
    prepared.path.rename(cache)


def _discard(context: RunContext, cache: Path) -> None:
    """Moves a cache away before removing it, so that no half-removed one is ever used."""
    shutil.rmtree(cache.rename(context.run.work.path / "old cache"))
