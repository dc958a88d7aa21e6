"""The stage `ingest`: reads the input, and writes `notes`, `rejected` and the note index."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import polars as pl
import pyarrow as pa

from clintopics.schemas.errors import InputError
from clintopics.schemas.manifest import Fingerprint, ManifestUpdate
from clintopics.schemas.tables import METADATA_PREFIX, NOTE_INDEX, notes_schema
from clintopics.tasks import versions
from clintopics.tasks.config.privacy import recordable_paths
from clintopics.tasks.context import RunContext
from clintopics.tasks.execution.progress import log, progress
from clintopics.tasks.ingest.layout import Layout
from clintopics.tasks.ingest.reading import Note, Reading, Rejection
from clintopics.tasks.workspace.digests import digest


@dataclass
class Shard:
    """Consecutive notes of the input, and the records that were rejected among them."""

    notes: list[Note] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)

    def note_rows(self) -> list[dict[str, object]]:
        """Returns the rows of the table `notes`."""
        return [_note_row(note) for note in self.notes]

    def rejected_rows(self) -> list[dict[str, object]]:
        """Returns the rows of the table `rejected`."""
        return [asdict(rejection) for rejection in self.rejections]

    def note_index(self) -> pl.DataFrame:
        """Returns the rows of the note index."""
        rows = [_index_row(note) for note in self.notes]
        return pl.DataFrame(pa.Table.from_pylist(rows, NOTE_INDEX))


def ingest(context: RunContext) -> None:
    """Reads the whole input. Raises InputError if too much of it is unusable."""
    run = context.run
    settings = context.settings
    for left_by_an_earlier_try in ("notes", "rejected", "ledger"):  # the last has the note index
        shutil.rmtree(run.path / left_by_an_earlier_try, ignore_errors=True)

    reading = Reading(settings.input, settings.workspace)
    schema = notes_schema(reading.kinds)
    notes_read = 0
    with progress("ingest") as show:
        for number, shard in enumerate(read_shards(reading, settings.shard_characters)):
            part = part_name(number)
            run.write("notes", part, shard.note_rows(), schema=schema)
            run.write("rejected", part, shard.rejected_rows())
            run.write_note_index(part, shard.note_index())
            notes_read += len(shard.notes)
            show(notes_read / reading.expected_rows, "")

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


def read_shards(reading: Reading, characters: int) -> Iterator[Shard]:
    """Yields the input in shards of about that much text. Each has a note, unless none has."""
    shard = Shard()
    size = 0
    for outcome in reading:
        if isinstance(outcome, Rejection):
            shard.rejections.append(outcome)
            continue
        if size >= characters:
            yield shard
            shard = Shard()
            size = 0
        shard.notes.append(outcome)
        size += len(outcome.text)
    yield shard


def part_name(number: int) -> str:
    """Returns the name of a shard's part, such as 00003."""
    return f"{number:05d}"


def record_counts(reading: Reading) -> dict[str, int]:
    """Returns the numbers of records, notes and rejections, once the input has been read."""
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


def _index_row(note: Note) -> dict[str, object]:
    row: dict[str, object] = {
        "date": note.date,
        "note_id": note.note_id,
        "patient_id": note.patient_id,
        "text_digest": note.digest,
        "given_split": note.split,
        "content": digest(note.text),
    }
    # Stored runs hold stamps, so these values and their order may not change.
    row["stamp"] = digest(repr(tuple(row.values())), repr(note.metadata))
    return row


def _note_row(note: Note) -> dict[str, object]:
    return {
        "note_id": note.note_id,
        "patient_id": note.patient_id,
        "date": note.date,
        "text": note.text,
        "source": note.source,
        "record": note.record,
        "lines": note.lines,
        **{METADATA_PREFIX + name: value for name, value in note.metadata.items()},
    }
