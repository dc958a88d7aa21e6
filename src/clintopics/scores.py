"""What a run says of new notes."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa

from clintopics.schemas.manifest import Manifest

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
        """Returns a row for each note or rejection, in the order given, with the same columns.

        They are `note_id`; `rejected` and `unscored`, the reasons for a row without scores; and
        `<model>_perplexity`, `<model>_topic` (the main one) and `<model>_<topic id>`.
        """
        # A rejected record may repeat a note's id, and must not get that note's scores.
        scored_id = pl.when(pl.col("rejected").is_null()).then("note_id")
        rows = self._records.with_columns(scored_id=scored_id)
        reasons = self.note_scores.select("note_id", unscored="reason").unique("note_id")
        tables = [reasons]
        for model in self._topic_ids:
            tables += self._columns_of(model)
        for table in tables:
            rows = rows.join(
                table, left_on="scored_id", right_on="note_id", how="left", maintain_order="left"
            )
        return rows.drop("scored_id")

    def _columns_of(self, model: str) -> list[pl.DataFrame]:
        """Returns one model's perplexities and, if it has topics, their weights, by `note_id`."""
        scores = self.note_scores.filter(model=model)
        perplexities = scores.select("note_id", pl.col("perplexity").alias(f"{model}_perplexity"))
        ids = self._topic_ids[model]
        if not ids:
            return [perplexities]
        # `note_topics` lists all of a note's topics together, in the model's order.
        topics = self.note_topics.filter(model=model)
        weights = topics["weight"].to_numpy().reshape(-1, len(ids))
        columns = {
            "note_id": topics["note_id"].gather_every(len(ids)),
            f"{model}_topic": np.array(ids, np.int32)[weights.argmax(axis=1)],
        }
        for place in np.argsort(ids):
            columns[f"{model}_{ids[place]}"] = weights[:, place]
        return [perplexities, pl.DataFrame(columns)]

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
