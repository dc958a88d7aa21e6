"""What a run says of new notes."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa

from clintopics.schemas.manifest import Manifest
from clintopics.tasks.features import wide_topics

if TYPE_CHECKING:
    from clintopics.tasks.scoring.batch import Batch


@dataclass(frozen=True, repr=False)
class Scores:
    """The tables of scored notes. They have the columns of a run's own."""

    note_topics: pl.DataFrame
    note_scores: pl.DataFrame
    mentions: pl.DataFrame
    rejected: pl.DataFrame
    audit: pl.DataFrame | None  # if one was asked for, the least plausible first
    _records: pl.DataFrame = field(compare=False)  # `note_id` and `rejected`, in the order given
    _topic_ids: dict[str, list[int]] = field(compare=False)  # by model, in the model's order

    def by_row(self) -> pl.DataFrame:
        """Returns a row for each note or rejection, in the order given.

        The columns are the same for any notes:
        `note_id`; `rejected` and `unscored`, the reasons for a row without scores; and
        `<model>_perplexity`, `<model>_topic` (the main one) and `<model>_<topic id>`.
        """
        # All models leave the same notes unscored.
        first = self.note_scores.filter(model=next(iter(self._topic_ids)))
        reasons = first.select(unscored="reason")
        tables = [self._records, self._in_given_order(first["note_id"], reasons)]
        for model, topic_ids in self._topic_ids.items():
            scores = self.note_scores.filter(model=model)
            perplexities = scores["perplexity"].alias(f"{model}_perplexity").to_frame()
            tables.append(self._in_given_order(scores["note_id"], perplexities))
            if topic_ids:
                tables.append(self._in_given_order(*self._wide_topics(model)))
        return pl.concat(tables, how="horizontal")

    def _wide_topics(self, model: str) -> tuple[pl.Series, pl.DataFrame]:
        """Returns the ids of the notes that have topics, and each one's main topic and weights."""
        ids = self._topic_ids[model]
        topics = self.note_topics.filter(model=model)
        wide = wide_topics(topics, model, ids)
        heaviest = topics["weight"].to_numpy().reshape(-1, len(ids)).argmax(axis=1)
        main_topics = pl.Series(f"{model}_topic", np.array(ids, np.int32)[heaviest])
        return wide["note_id"], wide.drop("note_id").insert_column(0, main_topics)

    def _in_given_order(self, note_ids: pl.Series, table: pl.DataFrame) -> pl.DataFrame:
        """Returns the table's row for each record, or nulls for one that it lacks."""
        row_of = {note_id: row for row, note_id in enumerate(note_ids)}
        # A rejected record may repeat a note's id, and must not get that note's scores.
        rows = [
            None if rejected else row_of.get(note_id)
            for note_id, rejected in self._records.iter_rows()
        ]
        return table[pl.Series(rows, dtype=pl.UInt32)]

    def __repr__(self) -> str:
        notes = len(self._records) - len(self.rejected)
        return (
            f"<Scores of {notes:,} notes, {len(self.rejected):,} rejected: "
            "note_topics, note_scores, mentions, rejected>"
        )


def collect_scores(batch: "Batch", manifest: Manifest) -> Scores:
    """Scores the batch, and gathers its tables in memory."""
    from clintopics.tasks.scoring.audit import least_plausible_first

    parts = defaultdict(list)
    for part in sorted(batch.table_parts(), key=lambda one: one.part):  # as files would be read
        parts[part.table].append(part.rows)
    tables = {name: pl.DataFrame(pa.concat_tables(rows)) for name, rows in parts.items()}
    audit = tables.pop("audit", None)
    return Scores(
        **tables,
        audit=None if audit is None else least_plausible_first(audit),
        _records=batch.records(),
        _topic_ids={name: summary.topic_ids for name, summary in manifest.models.items()},
    )
