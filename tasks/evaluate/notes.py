"""Scores notes with one model: the tables `note_scores` and `note_topics`."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from clintopics.models.interface import LanguageModel, Model
from clintopics.models.notes import Notes, Reals
from clintopics.tasks.context import RunContext
from clintopics.tasks.evaluate.earlier_scores import EarlierScores
from clintopics.tasks.execution.workers import map_in_threads
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus
from clintopics.tasks.workspace.digests import digest

_HELD_OUT = ("valid", "test")
_UNITS = 10_000  # of a stored weight, in a whole note


class NoteScores(NamedTuple):
    """What one model says of some notes."""

    scores: pl.DataFrame  # a row of `note_scores` for each note
    topics: pl.DataFrame  # the rows of `note_topics`
    proportions: Reals  # the same weights, as [notes that have a score, topics]


@dataclass
class HeldOut:
    """The totals of the validation or the test split."""

    log_likelihood: float = 0.0
    words: int = 0
    oov_words: int = 0
    all_words: int = 0  # with those of the notes that have no known word, and so no score
    note_digests: list[str] = field(default_factory=list)

    def add(self, corpus_rows: pl.DataFrame, scores: pl.DataFrame) -> None:
        """Adds some notes, given their rows of `corpus` and of `note_scores`."""
        self.oov_words += int(scores["oov_words"].sum())
        self.all_words += int(scores["words"].sum())
        has_score = scores["reason"].is_null()
        scores = scores.filter(has_score)
        self.log_likelihood += float(scores["log_likelihood"].to_numpy().sum())
        self.words += int(scores["words"].sum())
        notes = corpus_rows.filter(has_score).select("words", "phrase_lengths")
        self.note_digests += [digest(repr(note)) for note in notes.rows()]

    def __add__(self, other: "HeldOut") -> "HeldOut":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return HeldOut(*(own + others for own, others in pairs))

    def perplexity(self) -> float:
        """Returns exp(-log-likelihood / words)."""
        return float(np.exp(-self.log_likelihood / self.words))

    def comparison_key(self, protocol: str, vocabulary: pl.Series) -> str:
        """Returns a key that is equal only for the same protocol, vocabulary and held-out notes."""
        notes = hashlib.sha256("".join(sorted(self.note_digests)).encode()).hexdigest()
        return f"{protocol}/{digest(*vocabulary.sort())[:8]}/{notes[:8]}"


class _Shard(NamedTuple):
    """What the totals need of one shard."""

    held_out: dict[str, HeldOut]
    topic_sums: Reals  # over its modelled notes


def write_note_scores(
    context: RunContext,
    corpus: Corpus,
    name: str,
    model: Model,
    topic_ids: list[int],
    *,
    shards_at_once: int,
) -> tuple[dict[str, HeldOut], Reals]:
    """Scores all of the run's notes. Returns the held-out totals, and each topic's prevalence.

    A topic's prevalence is its mean share of the modelled notes.
    """
    run = context.run
    earlier = EarlierScores(context, name) if isinstance(model, LanguageModel) else None

    def write_shard(part: str) -> _Shard:
        rows, notes = corpus.part(part)
        carried = earlier.of_part(part, rows) if earlier else None
        scores = _scores(name, model, rows["note_id"], notes, carried)
        has_score = scores["reason"].is_null()
        proportions = _proportions(model, notes, has_score)
        topics = _topic_rows(
            name, topic_ids, rows["note_id"].filter(has_score), rounded(proportions)
        )
        run.write("note_scores", f"{name}-{part}", scores)
        run.write("note_topics", f"{name}-{part}", topics)

        held_out = {split: HeldOut() for split in _HELD_OUT}
        for split, totals in held_out.items():
            in_split = rows["split"] == split
            totals.add(rows.filter(in_split), scores.filter(in_split))
        is_modelled = rows["split"].filter(has_score) != "duplicate"
        return _Shard(held_out, proportions[is_modelled.to_numpy()].sum(axis=0))

    shards = list(map_in_threads(f"evaluate {name}", write_shard, run.parts(), shards_at_once))
    held_out = {
        split: sum((one.held_out[split] for one in shards), HeldOut()) for split in _HELD_OUT
    }
    topic_sums = np.sum([shard.topic_sums for shard in shards], axis=0)
    return held_out, topic_sums / (topic_sums.sum() or 1)


def score_notes(
    name: str, model: Model, topic_ids: list[int], note_ids: pl.Series, notes: Notes
) -> NoteScores:
    """Scores notes with the model called `name`. A note without a known word gets no score."""
    scores = _fresh_scores(name, model, note_ids, notes)
    has_score = scores["reason"].is_null()
    proportions = _proportions(model, notes, has_score)
    topics = _topic_rows(name, topic_ids, note_ids.filter(has_score), proportions)
    return NoteScores(scores, topics, proportions)


def rounded(proportions: Reals) -> Reals:
    """Rounds [notes, topics] to four decimals, so that each note's weights still sum to 1.

    A smaller weight keeps one digit, since users may take its logarithm.
    """
    if not proportions.size:
        return proportions
    units = proportions * _UNITS
    is_small = units < 1
    whole = np.floor(units)
    small = units[is_small].clip(1e-30)
    digit = 10.0 ** np.floor(np.log10(small))
    whole[is_small] = np.round(small / digit) * digit

    # The units that are left go to the weights that have lost most, and the rest to the largest.
    losses = np.where(is_small, -1, units - whole)
    by_loss = np.argsort(-losses, axis=1, kind="stable")
    left = np.round(_UNITS - whole.sum(axis=1, keepdims=True))
    notes, ranks = np.nonzero(np.arange(whole.shape[1]) < left)
    topics = by_loss[notes, ranks]
    whole[notes, topics] += ~is_small[notes, topics]
    whole[np.arange(len(whole)), units.argmax(axis=1)] += _UNITS - whole.sum(axis=1)
    return np.asarray(whole / _UNITS)


def _scores(
    name: str, model: Model, note_ids: pl.Series, notes: Notes, carried: pl.DataFrame | None
) -> pl.DataFrame:
    """Returns the rows of `note_scores`: the `carried` ones, and fresh ones for the other notes."""
    if carried is None or carried.is_empty():
        return _fresh_scores(name, model, note_ids, notes)
    others = np.flatnonzero(~note_ids.is_in(carried["note_id"].implode()).to_numpy())
    fresh = _fresh_scores(name, model, note_ids.gather(others), notes.chosen(others))
    scores = pl.concat([fresh, carried.select(fresh.columns)], how="vertical_relaxed")
    return note_ids.to_frame().join(scores, on="note_id", maintain_order="left")


def _fresh_scores(name: str, model: Model, note_ids: pl.Series, notes: Notes) -> pl.DataFrame:
    sizes = np.diff(notes.word_starts)
    has_score = notes.has_known_word()

    scored = model.log_probabilities(notes)
    scored_words = np.diff(scored.note_starts)
    log_likelihoods = scored.per_note(scored.log_probabilities)
    with np.errstate(all="ignore"):  # a note without words divides by 0
        mean_losses = -log_likelihoods / scored_words
    # The last digit of NumPy's exp depends on the processor.
    perplexities = pl.Series(mean_losses).exp().to_numpy()
    _check_finite(perplexities[has_score])

    reasons = np.full(len(notes), None)
    reasons[~has_score] = "no_known_words"
    reasons[sizes == 0] = "no_words"
    scores = pl.DataFrame(
        {
            "note_id": note_ids,
            "model": pl.repeat(name, len(notes), eager=True),
            "words": np.where(sizes > 0, scored_words, 0),
            "oov_words": scored.per_note((scored.words == UNKNOWN_ID) * 1.0).astype(np.int64),
            "log_likelihood": np.where(has_score, log_likelihoods, np.nan),
            "perplexity": np.where(has_score, perplexities, np.nan),
            "reason": pl.Series(reasons.tolist(), dtype=pl.String),
        },
        nan_to_null=True,
    )
    return scores.with_columns(scored_in=pl.lit(None, pl.String))


def _proportions(model: Model, notes: Notes, has_score: pl.Series) -> Reals:
    proportions = np.asarray(model.topic_proportions(notes)[has_score.to_numpy()])
    _check_finite(proportions)
    return proportions


def _topic_rows(
    name: str, topic_ids: list[int], note_ids: pl.Series, proportions: Reals
) -> pl.DataFrame:
    """Returns the rows of `note_topics`."""
    topics = pl.DataFrame(
        {
            "note_id": note_ids.gather(np.repeat(np.arange(len(note_ids)), len(topic_ids))),
            "topic_id": np.tile(np.array(topic_ids, np.int32), len(proportions)),
            "weight": proportions.ravel(),
        }
    )
    return topics.with_columns(model=pl.lit(name))


def _check_finite(values: Reals) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError("it gave a note a score that is not finite")
