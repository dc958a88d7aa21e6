"""Lets a text stage work only on the notes whose text it has not seen under the same recipe.

The cache is what the stage wrote for the last run that got that far, so a note that has left the
input leaves the cache too.
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.workspace.run_folder import Parts, RunFolder
from clintopics.schemas.settings import Settings
from clintopics.tasks.workspace.layout import Workspace
from clintopics.tasks.execution.workers import over_shards

# Given some notes of a part, it returns tables whose column `note` counts among those notes.
Work = Callable[[RunFolder, Settings, str, pl.Series], dict[str, pl.DataFrame]]

_FORMAT_VERSION = 1
_PLACES = {"content": pl.String(), "from_part": pl.String(), "from_note": pl.Int32()}


class _Job(NamedTuple):
    work: Work
    part: str
    notes: pl.DataFrame  # `note`, and where the cache has it
    cache: Parts


def over_new_notes(stage: str, recipe: str, work: Work, run: RunFolder, settings: Settings) -> int:
    """Writes the tables of `work` for all notes, as the run's work. Returns how many were new.

    Only a run in the workspace's staging folder, which holds its lock, uses the cache.
    """
    workspace, name = Workspace(settings.workspace), f"{stage}-v{_FORMAT_VERSION}-{recipe}"
    cached, cache = run.path.parent == workspace.path / "staging", workspace.path / "cache" / name
    known = pl.DataFrame(schema=_PLACES)
    if cached and cache.exists():
        known = Parts(cache).scan("places").unique("content").collect()
    places = pl.concat(
        run.ledger.read("identities", part).select(
            "content", from_part=pl.lit(part), from_note=pl.int_range(pl.len(), dtype=pl.Int32)
        )
        for part in run.parts()
    )
    notes = places.select("content", part="from_part", note="from_note")
    notes = notes.join(known, on="content", how="left", maintain_order="left").drop("content")
    jobs = [
        _Job(work, some["part"][0], some, Parts(cache))
        for some in notes.partition_by("part", maintain_order=True)
    ]
    *_, tables = over_shards(stage, _fill, run, settings, jobs)
    if cached:
        _keep(run, tables, places, workspace.private_folder("cache") / name)
    new = notes["from_part"].null_count()
    run.update_manifest(ManifestUpdate(recipes={stage: recipe}, counts={f"new_for_{stage}": new}))
    return new


def forget_absent(run: RunFolder, workspace: Workspace) -> None:
    """For a run that ends before the text stages: drops a cache that has notes which it lacks."""
    for cache in list(workspace.path.glob("cache/*")):
        if not run.holds_all(Parts(cache).scan("places"), "content"):
            shutil.rmtree(cache.rename(run.work / "old cache"))


def _fill(run: RunFolder, settings: Settings, job: _Job) -> list[str]:
    found: dict[str, list[pl.DataFrame]] = {}
    if len(new := job.notes.filter(pl.col("from_part").is_null())["note"]):
        for name, frame in job.work(run, settings, job.part, new).items():
            found[name] = [frame.with_columns(note=new.gather(frame["note"]))]
    for some in job.notes.drop_nulls().partition_by("from_part"):
        moves = some.lazy().select(note="from_note", now="note")
        for name in {folder.name for folder in job.cache.path.iterdir()} - {"places"}:
            rows = pl.scan_parquet(job.cache.file(name, some["from_part"][0]), glob=False)
            rows = rows.filter(pl.col("note").is_in(some["from_note"].implode()))
            rows = rows.join(moves, on="note", maintain_order="left").with_columns(note="now")
            found.setdefault(name, []).append(rows.drop("now").collect())
    for name, frames in found.items():
        run.write_work(name, job.part, pl.concat(frames).sort("note", maintain_order=True))
    return list(found)


def _keep(run: RunFolder, tables: list[str], places: pl.DataFrame, cache: Path) -> None:
    """A kill at any step leaves a whole cache or none."""
    prepared, stage = Parts(run.work / cache.name), cache.name.partition("-")[0]
    shutil.rmtree(prepared.path, ignore_errors=True)
    prepared.write("places", "all", places)
    for name in tables:
        shutil.copytree(run.work / name, prepared.path / name, copy_function=link_or_copy)
    for old in cache.parent.glob(f"{stage}-v*"):
        shutil.rmtree(old.rename(run.work / "old cache"))
    prepared.path.rename(cache)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For files that are replaced and never changed."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
