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

    def by_row(self) -> pl.DataFrame:
        """A row for each note or rejection, in the order given: `note_id`, `rejected` (the reason),
        and `<model>_perplexity`, `<model>_topic` (the main one) and `<model>_<topic id>`."""
        rows = pl.concat(
            [self._records, self.rejected.select("record", rejected="reason")], how="diagonal"
        ).sort("record")
        for model in self.note_scores["model"].unique(maintain_order=True):
            scores = self.note_scores.filter(model=model).select("note_id", "perplexity")
            weights = self.note_topics.filter(model=model)
            if len(weights):
                main = pl.col("topic_id").get(pl.col("weight").arg_max()).alias("topic")
                wide = weights.sort("topic_id").pivot("topic_id", index="note_id", values="weight")
                wide = weights.group_by("note_id").agg(main).join(wide, on="note_id")
                scores = scores.join(wide, on="note_id", how="left")
            scores = scores.select("note_id", pl.exclude("note_id").name.prefix(f"{model}_"))
            rows = rows.join(scores, on="note_id", how="left", maintain_order="left")
        return rows.drop("record")

    def __repr__(self) -> str:
        return (
            f"<Scores of {len(self._records):,} notes, {len(self.rejected):,} rejected: "
            "note_topics, note_scores, mentions, rejected>"
        )
