"""Scores a batch of new notes, from files or a frame, a shard at a time.

A batch that fits in one shard is scored in memory. A larger one is spilled to a private folder,
so that memory stays bounded and all cores can find its phrases.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from clintopics.schemas.errors import InputError
from clintopics.schemas.settings import Settings
from clintopics.schemas.tables import AUDIT, notes_schema
from clintopics.tasks.bundle import Bundle, Transformed
from clintopics.tasks.context import RunContext
from clintopics.tasks.corpus import boilerplate
from clintopics.tasks.corpus.splits import number_patients
from clintopics.tasks.execution.progress import log, with_progress
from clintopics.tasks.execution.workers import map_shards
from clintopics.tasks.ingest.stage import Shard, part_name, read_shards, record_counts
from clintopics.tasks.scoring.audit import Auditor
from clintopics.tasks.scoring.reading import open_new_notes
from clintopics.tasks.workspace.arrays import all_labels, field_values, level_numbers
from clintopics.tasks.workspace.run_folder import Parts, Rows, RunFolder, conform
from clintopics.tasks.workspace.workspace import scratch_folder

SCORE_TABLES = ("note_topics", "note_scores", "mentions", "rejected")


class TablePart(NamedTuple):
    """One part of one of the tables that scoring gives."""

    table: str
    part: str
    rows: pa.Table


class Batch:
    """New notes to score. Go through `table_parts` once, before asking for anything else."""

    def __init__(
        self,
        bundle: Bundle,
        settings: Settings,
        *,
        frame: pa.Table | None = None,
        audit: str | None = None,
        scratch_workspace: Path | None = None,
    ) -> None:
        """Opens the notes.

        Args:
            bundle: The run to score with.
            settings: `input` says where the notes are, and how to read them.
            frame: The notes, in place of `input.paths`.
            audit: A categorical or multi-label field whose recorded values to check.
            scratch_workspace: Where a large batch is spilled. By default it is the system's
                temporary folder.
        """
        self._bundle = bundle
        self._settings = settings.model_copy(update={"cluster": None})
        self._scratch_workspace = scratch_workspace
        self._auditor = Auditor(bundle, audit) if audit else None
        self._reading = open_new_notes(bundle, settings, frame)
        if audit and audit not in self._reading.kinds:
            raise InputError(f"The notes have no column {audit!r} to audit. Add it.")
        self._unknown_labels: Counter[str] = Counter()  # by field

    def table_parts(self) -> Iterator[TablePart]:
        """Scores the notes. Yields the parts of SCORE_TABLES, and of `audit` if asked for."""
        for number, (transformed, texts) in enumerate(self._transformed_shards()):
            part = part_name(number)
            self._count_unknown_labels(transformed.rows)
            yield self._table_part("mentions", part, transformed.mentions)
            for name, scored in self._bundle.score(transformed).items():
                yield self._table_part("note_scores", f"{name}-{part}", scored.scores)
                yield self._table_part("note_topics", f"{name}-{part}", scored.topics)
            if self._auditor:
                notes = transformed.rows.with_columns(text=texts)
                yield self._table_part("audit", part, self._auditor.audit(notes))

        if not self.counts()["notes"]:
            empty = ["mentions", "note_scores", "note_topics"]
            if self._auditor:
                empty.append("audit")
            for table in empty:
                yield self._table_part(table, part_name(0), [])
        yield self._table_part(
            "rejected", part_name(0), self._reading.accounts.rejected.drop("row")
        )
        self._warn()

    def counts(self) -> dict[str, int]:
        """Returns the numbers of records, notes and rejections."""
        return record_counts(self._reading)

    def records(self) -> pl.DataFrame:
        """Returns `note_id` and `rejected` of each note and rejection, in the order given."""
        return self._reading.outcomes()

    def _transformed_shards(self) -> Iterator[tuple[Transformed, pl.Series]]:
        """Yields each shard as the models read it, and its texts."""
        shards = read_shards(self._reading, self._settings.shard_characters)
        first_two = list(islice(shards, 2))
        if len(first_two) == 1:
            notes = self._notes_frame(first_two[0])
            yield self._bundle.transform(notes), notes["text"]
        elif first_two:
            with scratch_folder(self._scratch_workspace) as scratch:
                yield from self._transform_on_disk(chain(first_two, shards), RunFolder(scratch))

    def _transform_on_disk(
        self, shards: Iterable[Shard], scratch: RunFolder
    ) -> Iterator[tuple[Transformed, pl.Series]]:
        work = scratch.work
        indexes = {}
        for number, shard in enumerate(shards):
            work.write("notes", part_name(number), self._notes_frame(shard))
            indexes[part_name(number)] = shard.note_index()
        self._find_copies(work, indexes)

        jobs = [(self._bundle, part) for part in indexes]
        map_shards("phrases", _transform_shard, RunContext(self._settings, scratch), jobs)
        for part in with_progress("score", list(indexes)):
            transformed = Transformed(work.read("rows", part), work.read("mentions", part))
            yield transformed, work.read("notes", part, ["text"])["text"]

    def _find_copies(self, work: Parts, indexes: dict[str, pl.DataFrame]) -> None:
        """Finds the text that a patient's notes copy from each other, across all shards."""
        patients = number_patients(pl.concat(indexes.values()))
        count = 0
        if self._bundle.preprocessing.corpus.drop_copied and patients["order"].count():
            first = 0
            for part, index in indexes.items():
                words = self._bundle.words(work.read("notes", part))
                shingles = boilerplate.patient_shingles(words, patients.slice(first, len(index)))
                count += boilerplate.write_shingles(work, "patient_shingles", part, shingles)
                first += len(index)
        boilerplate.find_copies(work, count)

    def _notes_frame(self, shard: Shard) -> pl.DataFrame:
        schema = notes_schema(self._reading.kinds)
        return pl.DataFrame(conform("notes", shard.note_rows(), self._run_id, schema))

    def _table_part(self, table: str, part: str, rows: Rows) -> TablePart:
        schema = AUDIT if table == "audit" else None
        return TablePart(table, part, conform(table, rows, self._run_id, schema))

    @property
    def _run_id(self) -> str:
        return self._bundle.manifest.run_id

    def _count_unknown_labels(self, rows: pl.DataFrame) -> None:
        for field in self._bundle.corpus.encoding.fields:
            if field.labelled and field.name in self._reading.kinds:
                labels, _ = all_labels(field, field_values(field, rows))
                unknown = level_numbers(field, labels) == len(field.levels)
                self._unknown_labels[field.name] += int(unknown.sum())

    def _warn(self) -> None:
        warnings = self._reading.warnings(for_training=False)
        lacking = sorted(self._bundle.manifest.metadata.keys() - self._reading.kinds.keys())
        if lacking and self.counts()["notes"]:
            warnings.append(f"the notes lack {', '.join(lacking)}, so that counts as missing.")
        for name, count in self._unknown_labels.items():
            if count:
                warnings.append(
                    f"{count:,} value(s) of {name!r} are unknown to the models, as they are new or "
                    "were too rare in training. They all count as one other value."
                )
        for warning in warnings:
            log.warning("Warning: %s", warning)


def _transform_shard(context: RunContext, job: tuple[Bundle, str]) -> None:
    bundle, part = job
    work = context.run.work
    transformed = bundle.transform(work.read("notes", part), boilerplate.read_copies(work, part))
    work.write("rows", part, transformed.rows)
    work.write("mentions", part, transformed.mentions)
