"""Writes `notes` and `rejected` in shards."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict

import polars as pl

from clintopics.schemas.errors import InputError
from clintopics.schemas.manifest import Fingerprint, ManifestUpdate
from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import METADATA_PREFIX, notes_schema
from clintopics.tasks.config.privacy import recordable_paths
from clintopics.tasks.execution.progress import log, progress, warn
from clintopics.tasks.ingest.reading import Note, Reading, Rejection
from clintopics.tasks.ingest.sources.base import Source
from clintopics.tasks.workspace.digests import digest
from clintopics.tasks.workspace.run_folder import RunFolder

# `content` stands for the text to the character, and `stamp` for all that is known of the note.
_IDENTITY = {"date": pl.Date()} | dict.fromkeys(
    ["note_id", "patient_id", "text_digest", "given_split", "content", "stamp"], pl.String()
)


def ingest(run: RunFolder, settings: Settings, *, batch: bool = False) -> None:
    for left_by_an_earlier_try in (run.path / "notes", run.path / "rejected", run.ledger.path):
        shutil.rmtree(left_by_an_earlier_try, ignore_errors=True)
    reading = Reading(settings.input, settings.workspace, batch=batch)
    schema = notes_schema(reading.kinds)
    for number, (notes, rejections) in enumerate(_shards(reading, settings.shard_characters)):
        part = f"{number:05d}"
        run.write("notes", part, [_row(note) for note in notes], schema=schema)
        run.write("rejected", part, [asdict(rejection) for rejection in rejections])
        identities = pl.DataFrame(list(map(_identity, notes)), _IDENTITY, orient="row")
        run.ledger.write("identities", part, identities)

    accounts, tables = reading.accounts, reading.layout.tables
    if excess := accounts.excess():
        raise InputError(excess)
    sources = [table.source for table in tables]
    sources += [source for side in reading.layout.sides for source in side.sources]
    rejected = accounts.rejections.total()
    counts = {"records": accounts.records, "notes": accounts.notes, "rejected": rejected}
    run.update_manifest(
        ManifestUpdate(
            inputs=_fingerprints(sources),
            exports=reading.layout.exports,
            shifted_dates=any(table.export.shifted_dates for table in tables),
            columns=reading.roles,
            metadata=reading.kinds,
            counts=counts,
            rejections=dict(accounts.rejections),
        )
    )
    log.info("ingest: %s", ", ".join(f"{count:,} {name}" for name, count in counts.items()))
    warn(run, reading.warnings())


def _fingerprints(sources: list[Source]) -> list[Fingerprint]:
    """Files whose names are not recorded share one."""
    digests = defaultdict(list)
    for source, path in zip(sources, recordable_paths([s.name for s in sources]), strict=True):
        digests[path].append(source.fingerprint())
    return [
        Fingerprint(
            path=path,
            sha256=hashlib.sha256("".join(some).encode()).hexdigest() if some[1:] else some[0],
        )
        for path, some in digests.items()
    ]


def _shards(reading: Reading, characters: int) -> Iterator[tuple[list[Note], list[Rejection]]]:
    """No shard is without a note, unless there are none."""
    notes: list[Note] = []
    rejections: list[Rejection] = []
    size = 0
    with progress("ingest") as report:
        for done, outcome in enumerate(reading):
            if isinstance(outcome, Rejection):
                rejections.append(outcome)
                continue
            if size >= characters:
                yield notes, rejections
                notes, rejections, size = [], [], 0
                report(done / reading.expected_rows, "")
            notes.append(outcome)
            size += len(outcome.text)
    yield notes, rejections


def _identity(note: Note) -> tuple[object, ...]:
    known = note.date, note.note_id, note.patient_id, note.digest, note.split, digest(note.text)
    return *known, digest(repr(known), repr(note.metadata))


def _row(note: Note) -> dict[str, object]:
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
