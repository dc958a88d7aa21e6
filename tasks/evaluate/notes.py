"""Scores every note: writes `note_scores` and `note_topics`, and totals the held-out splits."""

import hashlib
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from clintopics.models.interface import Model
from clintopics.models.notes import Notes, Reals
from clintopics.tasks.execution.progress import tracked
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus
from clintopics.tasks.workspace.digests import digest
from clintopics.tasks.workspace.run_folder import RunFolder


@dataclass
class HeldOut:
    log_likelihood: float = 0.0
    words: int = 0
    oov_words: int = 0
    all_words: int = 0  # with those of the notes that have no known word, and so no score
    notes: list[str] = field(default_factory=list)  # a digest of each

    def perplexity(self) -> float:
        return float(np.exp(-self.log_likelihood / self.words))

    def comparison_key(self, protocol: str, vocabulary: pl.Series) -> str:
        """Equal only for the same protocol, vocabulary and held-out words, in any order."""
        held_out = hashlib.sha256("".join(sorted(self.notes)).encode()).hexdigest()
        return f"{protocol}/{digest(*vocabulary.sort())[:8]}/{held_out[:8]}"


def score_notes(
    run: RunFolder, corpus: Corpus, name: str, model: Model, topic_ids: list[int]
) -> tuple[dict[str, HeldOut], Reals]:
    """Returns the held-out totals, and each topic's mean share of the modelled notes."""
    held_out = {"valid": HeldOut(), "test": HeldOut()}
    shares = []
    for part in tracked(f"evaluate {name}", run.parts()):
        rows, notes = corpus.part(part)
        rows = rows.select("note_id", "split", "phrase_lengths", text="words").hstack(
            _scores(model, notes)
        )
        columns = ["note_id", "words", "oov_words", "log_likelihood", "perplexity", "reason"]
        run.write("note_scores", f"{name}-{part}", rows.select(*columns, model=pl.lit(name)))

        for split, totals in held_out.items():
            _add(totals, rows.filter(pl.col("split") == split))
        scored = rows["reason"].is_null()
        rows, proportions = rows.filter(scored), model.topic_proportions(notes)[scored.to_numpy()]
        if not np.isfinite(proportions).all() or not rows["perplexity"].is_finite().all():
            raise FloatingPointError("it gave a note a score that is not finite")
        weights = _long(rows["note_id"], topic_ids, proportions).with_columns(model=pl.lit(name))
        run.write("note_topics", f"{name}-{part}", weights)
        modelled = (rows["split"] != "duplicate").to_numpy()
        shares.append(proportions[modelled].sum(axis=0))
    return held_out, np.sum(shares, axis=0) / (np.sum(shares) or 1)


def _scores(model: Model, notes: Notes) -> pl.DataFrame:
    scored = model.log_probabilities(notes)
    sizes = np.diff(notes.word_starts)
    owners = np.repeat(np.arange(len(notes)), sizes)
    known = np.bincount(owners[notes.words != UNKNOWN_ID], minlength=len(notes))
    frame = pl.DataFrame(
        {
            "size": sizes,
            "known": known,
            "words": np.diff(scored.note_starts),
            "oov_words": scored.per_note((scored.words == UNKNOWN_ID) * 1.0).astype(np.int64),
            "log_likelihood": scored.per_note(scored.log_probabilities),
        }
    )
    usable = pl.col("known") > 0
    return frame.select(
        "oov_words",
        words=pl.when(pl.col("size") > 0).then("words").otherwise(0),
        log_likelihood=pl.when(usable).then("log_likelihood"),
        perplexity=pl.when(usable).then((-pl.col("log_likelihood") / pl.col("words")).exp()),
        reason=pl.when(pl.col("size") == 0)
        .then(pl.lit("no_words"))
        .when(~usable)
        .then(pl.lit("no_known_words")),
    )


def _long(note_ids: pl.Series, topic_ids: list[int], proportions: Reals) -> pl.DataFrame:
    notes, topics = proportions.shape
    columns = {
        "note_id": note_ids.gather(np.repeat(np.arange(notes), topics)),
        "topic_id": np.tile(np.array(topic_ids, np.int32), notes),
        "weight": proportions.ravel(),
    }
    return pl.DataFrame(columns)


def _add(totals: HeldOut, rows: pl.DataFrame) -> None:
    totals.oov_words += int(rows["oov_words"].sum())
    totals.all_words += int(rows["words"].sum())
    rows = rows.filter(pl.col("reason").is_null())
    totals.log_likelihood += float(rows["log_likelihood"].to_numpy().sum())
    totals.words += int(rows["words"].sum())
    totals.notes += [digest(repr(note)) for note in rows.select("text", "phrase_lengths").rows()]
