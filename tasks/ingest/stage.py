"""The stage `ingest`: reads the input, and writes `notes`, `rejected` and the note index."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from clintopics.schemas.errors import InputError
from clintopics.schemas.manifest import Fingerprint, ManifestUpdate
from clintopics.schemas.tables import METADATA_PREFIX, NOTE_INDEX, notes_schema
from clintopics.tasks import versions
from clintopics.tasks.config.privacy import recordable_paths
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.background import one_behind
from clintopics.tasks.execution.progress import log, progress
from clintopics.tasks.ingest.cache import InputCache
from clintopics.tasks.ingest.layout import Layout
from clintopics.tasks.ingest.reading import Reading, metadata_of
from clintopics.tasks.workspace.digests import digest


class Shard(NamedTuple):
    """Consecutive notes of the input, and the records that were rejected among them."""

    notes: pl.DataFrame  # as `Reading.batches` gives them
    rejected: pl.DataFrame  # the rows of the table `rejected`

    def note_rows(self) -> pl.DataFrame:
        """Returns the rows of the table `notes`."""
        fields = [name for name in self.notes.columns if name.startswith(METADATA_PREFIX)]
        fixed = ["note_id", "patient_id", "date", "text", "source", "record", "lines"]
        return self.notes.select(*fixed, *fields).cast({"source": pl.String})

    def note_index(self) -> pl.DataFrame:
        """Returns the rows of the note index."""
        index = self.notes.with_columns(
            text_digest=pl.col("digest").bin.encode("hex"),
            given_split="split",
            content=pl.col("content").bin.encode("hex"),
        ).select(NOTE_INDEX.names[:-1])
        # Stored runs hold stamps, so these values and their order may not change.
        pairs = zip(index.iter_rows(), metadata_of(self.notes), strict=True)
        stamps = [digest(repr(row), repr(metadata)) for row, metadata in pairs]
        return index.with_columns(stamp=pl.Series(stamps, dtype=pl.String))


def ingest(context: RunContext) -> None:
    """Reads the whole input. Raises InputError if too much of it is unusable."""
    run = context.run
    settings = context.settings
    for left_by_an_earlier_try in ("notes", "rejected", "ledger"):  # the last has the note index
        shutil.rmtree(run.path / left_by_an_earlier_try, ignore_errors=True)

    cache = _cache(context)
    run.work.path.mkdir(exist_ok=True)
    reading = Reading(settings.input, settings.workspace, cache=cache, scratch=run.work.path)
    cache.remove_unused()
    _write_shards(context, reading)

    too_many_rejected = reading.accounts.excess()
    if too_many_rejected:
        raise InputError(too_many_rejected)
    counts = record_counts(reading)
    run.update_manifest(
        ManifestUpdate(
            reading_version=versions.READING,
            inputs=_fingerprints(reading.layout),
            exports=reading.layout.exports,
            shifted_dates=any(table.export.shifted_dates for table in reading.layout.tables),
            columns=reading.roles,
            metadata=reading.kinds,
            counts=counts,
            rejections=dict(reading.accounts.rejections),
        )
    )
    log.info("ingest: %s", ", ".join(f"{count:,} {name}" for name, count in counts.items()))
    context.warn(*reading.warnings())


def _cache(context: RunContext) -> InputCache:
    if not context.use_cache:
        return InputCache()
    folder = context.workspace.private_folder("cache") / "input"
    folder.mkdir(exist_ok=True)
    return InputCache(folder)


def _write_shards(context: RunContext, reading: Reading) -> None:
    """Writes the tables. Two threads compress the shards' notes while the next is made."""
    run = context.run
    schema = notes_schema(reading.kinds)
    notes_written = 0
    with progress("ingest") as show, one_behind() as even, one_behind() as odd:
        for number, shard in enumerate(read_shards(reading, context.settings.shard_characters)):
            part = part_name(number)
            start = odd if number % 2 else even
            start(run.write, "notes", part, shard.note_rows(), schema=schema)
            run.write("rejected", part, shard.rejected)
            run.write_note_index(part, shard.note_index())
            notes_written += len(shard.notes)
            show(notes_written / reading.accounts.notes, "")


def read_shards(reading: Reading, characters: int) -> Iterator[Shard]:
    """Yields the notes in shards of about that much text."""
    rejected = reading.accounts.rejected
    waiting: list[pl.DataFrame] = []
    size = 0
    for notes in reading.batches():
        while len(notes):
            if size >= characters:
                count = rejected["row"].search_sorted(notes["row"][0])
                yield Shard(pl.concat(waiting), rejected.head(count).drop("row"))
                rejected = rejected.slice(count)
                waiting = []
                size = 0
            ends = notes["length"].cast(pl.Int64).cum_sum()
            count = min(ends.search_sorted(characters - size) + 1, len(notes))
            waiting.append(notes.head(count))
            size += ends[count - 1]
            notes = notes.slice(count)
    if waiting:
        yield Shard(pl.concat(waiting), rejected.drop("row"))


def part_name(number: int) -> str:
    """Returns the name of a shard's part, such as 00003."""
    return f"{number:05d}"


def record_counts(reading: Reading) -> dict[str, int]:
    """Returns the numbers of records, notes and rejections."""
    accounts = reading.accounts
    rejected = accounts.rejections.total()
    return {"records": accounts.records, "notes": accounts.notes, "rejected": rejected}


def _fingerprints(layout: Layout) -> list[Fingerprint]:
    """Hashes each input. Files whose names may not be recorded share one hash."""
    sources = [table.source for table in layout.tables]
    sources += [source for side in layout.sides for source in side.sources]
    paths = recordable_paths([source.name for source in sources])
    hashes_by_path = defaultdict(list)
    for source, path in zip(sources, paths, strict=True):
        hashes_by_path[path].append(source.fingerprint())

    fingerprints = []
    for path, hashes in hashes_by_path.items():
        combined = hashlib.sha256("".join(hashes).encode()).hexdigest()
        sha256 = hashes[0] if len(hashes) == 1 else combined
        fingerprints.append(Fingerprint(path=path, sha256=sha256))
    return fingerprints
