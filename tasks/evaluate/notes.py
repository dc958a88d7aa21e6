"""Scores notes with one model: the tables `note_scores` and `note_topics`."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from clintopics.models.interface import Model
from clintopics.models.notes import Notes, Reals
from clintopics.tasks.execution.progress import with_progress
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus
from clintopics.tasks.workspace.digests import digest
from clintopics.tasks.workspace.run_folder import RunFolder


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

    def perplexity(self) -> float:
        """Returns exp(-log-likelihood / words)."""
        return float(np.exp(-self.log_likelihood / self.words))

    def comparison_key(self, protocol: str, vocabulary: pl.Series) -> str:
        """Returns a key that is equal only for the same protocol, vocabulary and held-out notes."""
        notes = hashlib.sha256("".join(sorted(self.note_digests)).encode()).hexdigest()
        return f"{protocol}/{digest(*vocabulary.sort())[:8]}/{notes[:8]}"


def write_note_scores(
    run: RunFolder, corpus: Corpus, name: str, model: Model, topic_ids: list[int]
) -> tuple[dict[str, HeldOut], Reals]:
    """Scores all of the run's notes. Returns the held-out totals, and each topic's prevalence.

    A topic's prevalence is its mean share of the modelled notes.
    """
    held_out = {"valid": HeldOut(), "test": HeldOut()}
    topic_sums = []
    for part in with_progress(f"evaluate {name}", run.parts()):
        rows, notes = corpus.part(part)
        scored = score_notes(name, model, topic_ids, rows["note_id"], notes)
        run.write("note_scores", f"{name}-{part}", scored.scores)
        run.write("note_topics", f"{name}-{part}", scored.topics)

        for split, totals in held_out.items():
            in_split = rows["split"] == split
            totals.add(rows.filter(in_split), scored.scores.filter(in_split))
        splits = rows["split"].filter(scored.scores["reason"].is_null())
        topic_sums.append(scored.proportions[(splits != "duplicate").to_numpy()].sum(axis=0))
    return held_out, np.sum(topic_sums, axis=0) / (np.sum(topic_sums) or 1)


def score_notes(
    name: str, model: Model, topic_ids: list[int], note_ids: pl.Series, notes: Notes
) -> NoteScores:
    """Scores notes with the model called `name`. A note without a known word gets no score."""
    sizes = np.diff(notes.word_starts)
    note_of_word = np.repeat(np.arange(len(notes)), sizes)
    has_score = np.bincount(note_of_word[notes.words != UNKNOWN_ID], minlength=len(notes)) > 0

    scored = model.log_probabilities(notes)
    scored_words = np.diff(scored.note_starts)
    log_likelihoods = scored.per_note(scored.log_probabilities)
    with np.errstate(all="ignore"):  # a note without words divides by 0
        mean_losses = -log_likelihoods / scored_words
    # The last digit of NumPy's exp depends on the processor.
    perplexities = pl.Series(mean_losses).exp().to_numpy()
    proportions = model.topic_proportions(notes)[has_score]
    if not np.isfinite(proportions).all() or not np.isfinite(perplexities[has_score]).all():
        raise FloatingPointError("it gave a note a score that is not finite")

    reasons = np.full(len(notes), None)
    reasons[~has_score] = "no_known_words"
    reasons[sizes == 0] = "no_words"
    scores = pl.DataFrame(
        {
            "note_id": note_ids,
            "model": name,
            "words": np.where(sizes > 0, scored_words, 0),
            "oov_words": scored.per_note((scored.words == UNKNOWN_ID) * 1.0).astype(np.int64),
            "log_likelihood": np.where(has_score, log_likelihoods, np.nan),
            "perplexity": np.where(has_score, perplexities, np.nan),
            "reason": pl.Series(reasons.tolist(), dtype=pl.String),
        },
        nan_to_null=True,
    )
    topics = pl.DataFrame(
        {
            "note_id": note_ids.gather(np.repeat(np.flatnonzero(has_score), len(topic_ids))),
            "topic_id": np.tile(np.array(topic_ids, np.int32), len(proportions)),
            "weight": proportions.ravel(),
        }
    )
    return NoteScores(scores, topics.with_columns(model=pl.lit(name)), proportions)
