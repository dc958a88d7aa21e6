"""What a run says of new notes."""

from dataclasses import dataclass, field

import polars as pl


@dataclass(frozen=True, repr=False)
class Scores:
    """Tables with the columns of a run's own."""

    note_topics: pl.DataFrame
    note_scores: pl.DataFrame
    mentions: pl.DataFrame
    rejected: pl.DataFrame
    audit: pl.DataFrame | None  # if one was asked for, the least plausible first
    _records: pl.DataFrame = field(compare=False)  # of each note
    _topic_ids: dict[str, list[int]] = field(compare=False)  # by model

    def by_row(self) -> pl.DataFrame:
        """A row for each note or rejection, in the order given, with the same columns for any.

        They are `note_id`; `rejected` and `unscored`, the reasons for a row without scores; and
        `<model>_perplexity`, `<model>_topic` (the main one) and `<model>_<topic id>`.
        """
        rows = pl.concat(
            [self._records, self.rejected.select("record", rejected="reason")], how="diagonal"
        ).sort("record")
        reasons = self.note_scores.select("note_id", unscored="reason").unique("note_id")
        for frame in (reasons, *map(self._of_model, self._topic_ids)):
            rows = rows.join(frame, on="note_id", how="left", maintain_order="left")
        return rows.drop("record")

    def _of_model(self, model: str) -> pl.DataFrame:
        scores = self.note_scores.filter(model=model).select("note_id", "perplexity")
        if ids := sorted(self._topic_ids[model]):
            weights, weight = self.note_topics.filter(model=model), pl.col("weight")
            wide = weights.group_by("note_id").agg(
                topic=pl.col("topic_id").get(weight.arg_max()),
                **{str(topic): weight.filter(topic_id=topic).first() for topic in ids},
            )
            scores = scores.join(wide, on="note_id", how="left")
        return scores.select("note_id", pl.exclude("note_id").name.prefix(f"{model}_"))

    def __repr__(self) -> str:
        return (
            f"<Scores of {len(self._records):,} notes, {len(self.rejected):,} rejected: "
            "note_topics, note_scores, mentions, rejected>"
        )
