"""Lets a text stage work only on the notes that it has not seen before.

A cache is what the stage wrote for one run. Its folder is named by the stage's key, which changes
with the stage's version, settings and files. Its table `places` says in which part and row each
text lies. A stage has at most two caches:

    phrases-v1-KEY           that of the current run
    phrases-v1-KEY.RUN_ID    that of the last run which got this far, until that run is promoted

So a broken export or a trial does not cost the current run its cache, and a note that has left the
input leaves the caches when a run without it is promoted.
"""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from clintopics.schemas.manifest import ManifestUpdate
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.workers import map_shards
from clintopics.tasks.workspace.checksums import damaged_files, write_checksums
from clintopics.tasks.workspace.files import link_or_copy, remove
from clintopics.tasks.workspace.run_folder import Parts, RunFolder
from clintopics.tasks.workspace.workspace import Workspace

# Given a part and some of its row numbers, it returns tables by name. Their column `note` counts
# from 0 among those rows.
Compute = Callable[[RunContext, str, pl.Series], dict[str, pl.DataFrame]]

_FORMAT_VERSION = 1
_MOST_READS_A_SHARD = 4  # of cached parts, on average
_SHARDS_AT_ONCE = 16
_PLACES = pl.Schema({"content": pl.String, "from_part": pl.String, "from_note": pl.Int32})


class _Job(NamedTuple):
    compute: Compute
    tables: Sequence[str]
    part: str
    notes: pl.DataFrame  # `note`; and `cache, from_part, from_note`, null if it is not cached


def compute_new_notes(
    context: RunContext, stage: str, key: str, compute: Compute, tables: Sequence[str]
) -> int:
    """Writes a stage's work `tables` for all notes, and calls `compute` only for the new ones.

    Returns how many notes were new.
    """
    run = context.run
    name = f"{stage}-v{_FORMAT_VERSION}-{key}"
    row_number = pl.int_range(pl.len(), dtype=pl.Int32)
    places = pl.concat(
        run.note_index(part).select("content", part=pl.lit(part), note=row_number).collect()
        for part in run.parts()
    )
    cached = _cached_places(context, name, tables)
    unchanged = _link_unchanged_shards(run, places, cached, tables)
    notes = places.filter(~pl.col("part").is_in(unchanged)).join(
        cached.unique("content", keep="first"), on="content", how="left", maintain_order="left"
    )
    notes = _regrouped_if_scattered(notes, tables, run.work.path / f"regrouped-{stage}")
    shards = notes.drop("content").partition_by("part", maintain_order=True)
    jobs = [_Job(compute, tables, shard["part"][0], shard) for shard in shards]
    new = notes["from_part"].null_count()
    # Copying needs no other process, and a few new notes take less time than one takes to start.
    is_little = new <= len(places) / len(run.parts())
    map_shards(stage, _fill_shard, context, jobs, in_threads=is_little)

    if context.use_cache:
        _write_cache(context, stage, name, tables, places)
    run.update_manifest(ManifestUpdate(recipes={stage: key}, counts={f"new_for_{stage}": new}))
    return new


def promote_caches(workspace: Workspace, run: RunFolder) -> None:
    """Makes a run's caches, if they are still there, those of the current run."""
    for cache in list(workspace.path.glob(f"cache/*.{run.run_id}")):
        stage = cache.name.partition("-")[0]
        for other in set(cache.parent.glob(f"{stage}-v*")) - {cache}:
            remove(other)
        cache.rename(cache.with_suffix(""))


def stale_caches(workspace: Workspace, run: RunFolder) -> list[Path]:
    """Returns each cache that holds a note which the run lacks, or may hold one."""
    return [
        cache
        for cache in workspace.path.glob("cache/*")
        if damaged_files(cache, expected=["places/all.parquet"])
        or not run.has_all(Parts(cache).scan("places"), by="content")
    ]


def _cached_places(context: RunContext, name: str, tables: Sequence[str]) -> pl.DataFrame:
    """Returns `content, from_part, from_note, cache` of each text in the caches of that name."""
    found = [pl.DataFrame(schema={**_PLACES, "cache": pl.String})]
    caches = sorted(context.workspace.path.glob(f"cache/{name}*")) if context.use_cache else []
    for cache in caches:
        damaged = _damaged_cache_files(cache, tables)
        if damaged:
            context.warn(f"{damaged[0]} is missing or damaged, so that cache is made again.")
            remove(cache)
            continue
        places = Parts(cache).read("places", "all", _PLACES.names())
        found.append(places.with_columns(cache=pl.lit(str(cache))))
    return pl.concat(found)


def _damaged_cache_files(cache: Path, tables: Sequence[str]) -> list[Path]:
    damaged = damaged_files(cache, expected=["places/all.parquet"])
    if damaged:
        return damaged
    parts = Parts(cache).read("places", "all")["from_part"].unique()
    needed = [Parts(cache).file(table, part) for table in tables for part in parts]
    return [file for file in needed if not file.exists()]  # a cache without checksums may lack one


def _fill_shard(context: RunContext, job: _Job) -> None:
    """Writes one shard's work tables from new results and cached ones."""
    pieces: dict[str, list[pl.DataFrame]] = {name: [] for name in job.tables}

    new = job.notes.filter(pl.col("from_part").is_null())["note"]
    if len(new):
        for name, table in job.compute(context, job.part, new).items():
            pieces[name].append(table.with_columns(note=new.gather(table["note"])))

    for notes in job.notes.drop_nulls().partition_by("cache", "from_part"):
        for name in job.tables:
            pieces[name].append(_read_cached(name, notes))

    for name, tables in pieces.items():
        context.run.work.write(name, job.part, pl.concat(tables).sort("note", maintain_order=True))


def _link_unchanged_shards(
    run: RunFolder, places: pl.DataFrame, cached: pl.DataFrame, tables: Sequence[str]
) -> list[str]:
    """Links the tables of each shard that has just the texts of a cached part, and lists those."""
    texts = pl.col("content").str.join()
    shards = places.group_by("part").agg(texts)
    same = shards.join(cached.group_by("cache", "from_part").agg(texts), on="content")
    same = same.unique("part").select("part", "cache", "from_part")
    for part, cache, from_part in same.iter_rows():
        for name in tables:
            target = run.work.file(name, part)
            target.parent.mkdir(exist_ok=True)
            target.unlink(missing_ok=True)  # an earlier try may have left it
            link_or_copy(Parts(Path(cache)).file(name, from_part), target)
    return same["part"].to_list()


def _regrouped_if_scattered(
    notes: pl.DataFrame, tables: Sequence[str], folder: Path
) -> pl.DataFrame:
    """Returns the notes with new places, if the export's rows have been shuffled.

    Each shard would then read every cached part. So the rows are first dealt out to the shards.
    """
    cached = notes.drop_nulls("from_part")
    shards = notes["part"].n_unique()
    if len(cached.unique(["part", "cache", "from_part"])) <= _MOST_READS_A_SHARD * shards:
        return notes
    handful = _SHARDS_AT_ONCE * len(notes) // shards
    if shards > _SHARDS_AT_ONCE**2:  # one step would make too many small files
        cached = _dealt(cached, tables, Parts(folder / "piles"), handful, _SHARDS_AT_ONCE)
    cached = _dealt(cached, tables, Parts(folder / "shards"), handful, 1)
    return pl.concat([notes.filter(pl.col("from_part").is_null()), cached]).sort("part", "note")


def _dealt(
    notes: pl.DataFrame, tables: Sequence[str], into: Parts, handful: int, shards_in_pile: int
) -> pl.DataFrame:
    """Deals the cached rows out to piles of consecutive shards, and returns the notes' new places.

    It reads about a `handful` of notes at a time, and writes a piece of each pile from them.
    """
    row = pl.int_range(pl.len(), dtype=pl.Int32)
    pile = pl.col("part").cast(pl.Int32) // shards_in_pile
    turn = (pl.col("row") // handful).first().over("cache", "from_part")
    dealt = notes.sort("cache", "from_part").with_columns(row=row).with_columns(turn=turn)
    dealt = dealt.with_columns(piece=pl.format("{}-{}", pile, "turn"))
    for some in dealt.partition_by("turn"):
        sources = some.with_columns(note="row").partition_by("cache", "from_part")
        for name in tables:
            rows = pl.concat(_read_cached(name, source, "piece") for source in sources)
            by_piece = rows.partition_by("piece", as_dict=True, include_key=False)
            for piece in some["piece"].unique():
                into.write(name, piece, by_piece.get((piece,), rows.drop("piece").clear()))
    moved = dealt.with_columns(cache=pl.lit(str(into.path)), from_part="piece", from_note="row")
    return moved.select(notes.columns)


def _read_cached(name: str, notes: pl.DataFrame, *added: str) -> pl.DataFrame:
    """Returns a cached table's rows for notes of one cached part, with their new row numbers.

    The `added` columns of `notes` are joined to them.
    """
    cache, part = notes.select("cache", "from_part").row(0)
    renumbering = notes.select(*added, note="from_note", new_number="note")
    rows = Parts(Path(cache)).read(name, part).join(renumbering, on="note", maintain_order="left")
    return rows.with_columns(note="new_number").drop("new_number")


def _write_cache(
    context: RunContext, stage: str, name: str, tables: Sequence[str], places: pl.DataFrame
) -> None:
    """Keeps this run's work tables as a cache, in place of that of any other unpromoted run."""
    work = context.run.work.path
    prepared = Parts(work / name)
    remove(prepared.path)
    prepared.write("places", "all", places.rename({"part": "from_part", "note": "from_note"}))
    for table in tables:
        shutil.copytree(work / table, prepared.path / table, copy_function=link_or_copy)
    write_checksums(prepared.path)

    caches = context.workspace.private_folder("cache")
    for unpromoted in list(caches.glob(f"{stage}-v*.*")):
        remove(unpromoted)
    prepared.path.rename(caches / f"{name}.{context.run.run_id}")
