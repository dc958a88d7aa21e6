"""The Topical Phrase Model: a hierarchical Pitman-Yor n-gram model for each topic.

He, "Extracting Topical Phrases from Clinical Documents", AAAI 2016.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import (
    History,
    PhraseWeights,
    Runtime,
    Scored,
    VocabularyMap,
    read_description,
    write_description,
)
from clintopics.models.notes import Ids, Ints, Notes, Phrase, Reals, spans, starts_of
from clintopics.models.tpm.counts import Counts, Priors
from clintopics.models.tpm.dirichlet import draw_topics, infer_proportions
from clintopics.models.tpm.families import PITMAN_YOR, Seated
from clintopics.models.tpm.inference import Predictions, predict
from clintopics.models.tpm.restaurants import new_seating
from clintopics.models.tpm.training import Fitting
from clintopics.models.tpm.tree import Ngrams


class Tpm:
    """LDA and PhraseLDA are special cases, which cut the notes in their own way."""

    name = "tpm"
    protocol = "completion-of-phrases"

    def __init__(self, ngrams: Ngrams, counts: Counts, priors: Priors, **own: Any) -> None:
        """`own` are a special case's arrays, which are saved too."""
        self.ngrams, self.counts, self.priors, self._own = ngrams, counts, priors, own
        self._seating = new_seating(ngrams.tree, counts, priors)

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: Any, runtime: Runtime
    ) -> tuple[Self, History]:
        return Fitting(cls, PITMAN_YOR, train, valid, hyperparameters, runtime).cold()

    def refit(
        self,
        train: Notes,
        valid: Notes,
        hyperparameters: TpmHyperparameters,
        runtime: Runtime,
        carry: VocabularyMap,
    ) -> tuple[Self, History]:
        """Each phrase's first topic is drawn under this model, so no state of a note is kept."""

        def start(generator: np.random.Generator) -> Seated:
            phrases, numbers = train.distinct_phrases()
            earlier, alpha = carry.words.clip(0).tolist(), self.priors.alpha
            known = [tuple(earlier[word] for word in phrase) for phrase in phrases]
            found = predict(self._seating, self.ngrams, known, len(alpha))
            found.probabilities[carry.words[np.concatenate(phrases)] < 0] = 1
            topics = draw_topics(found.whole(), numbers, train.note_starts, alpha, generator)
            return Seated(topics, self.priors)

        fitting = Fitting(type(self), PITMAN_YOR, train, valid, hyperparameters, runtime)
        return fitting.warm(start, carry.fresh, hyperparameters.warm_iterations)

    def cut(self, notes: Notes) -> Notes:
        """Into the phrases that each take one topic."""
        return notes

    def log_probabilities(self, notes: Notes) -> Scored:
        """Document completion: θ from the first half of a note's phrases scores the second."""
        halves = self.cut(notes.halved())
        predictions, numbers = self._predictions(halves)
        starts, middles, ends = (
            np.ascontiguousarray(halves.note_starts[first : first + 2 * len(notes) : 2])
            for first in range(3)
        )
        theta = infer_proportions(predictions.whole(), numbers, starts, middles, self.priors.alpha)
        firsts, lasts = halves.phrase_starts[middles], halves.phrase_starts[ends]
        scored = starts_of(lasts - firsts)
        scores = predictions.scores(theta, numbers, middles, ends, scored[-1])
        return Scored(notes.words[spans(firsts, lasts)], scores, scored)

    def topic_proportions(self, notes: Notes) -> Reals:
        notes = self.cut(notes)
        predictions, numbers = self._predictions(notes)
        starts = notes.note_starts
        return infer_proportions(
            predictions.whole(), numbers, starts[:-1], starts[1:], self.priors.alpha
        )

    def word_weights(self) -> Reals:
        tree, uses = self.ngrams.tree, self._word_uses()
        shape = tree.words, len(self.priors.alpha)
        counts = sparse.coo_array((uses.data, (tree.word[uses.row], uses.col)), shape).toarray()
        return np.asarray(counts.T / counts.sum())

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        """From the phrases that end at each dish: the model itself has no end-of-phrase event."""
        uses = self._word_uses()
        whole = (uses - _passed_up(uses, self.ngrams.tree.previous)).tocsr()
        words, ngrams = self.ngrams.tree.words, list(self.ngrams.dishes)
        rows = words + np.flatnonzero(whole[words:].sum(axis=1))
        return [ngrams[row] for row in rows], whole[rows].toarray().T

    def metadata_weights(self) -> None:
        return None

    def next_word_probabilities(self, context: Phrase, word: int) -> Reals:
        """[K], by the paper's Eq. 3. A context never seen backs off to its longest known end."""
        found = predict(self._seating, self.ngrams, [(*context, word)], len(self.priors.alpha))
        return np.asarray(found.probabilities[-1], np.float64)

    def save(self, folder: Path) -> None:
        tree, priors = self.ngrams.tree, {k: v.tolist() for k, v in vars(self.priors).items()}
        write_description(folder, {"model": self.name, **priors})
        arrays = {"previous": tree.previous, "word": tree.word, **vars(self.counts), **self._own}
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        description, arrays = read_description(folder), load_file(folder / "weights.safetensors")
        priors = (np.array(description[name]) for name in ("alpha", "discount", "concentration"))
        ngrams = Ngrams.from_links(arrays.pop("previous"), arrays.pop("word"))
        counts = Counts(*map(arrays.pop, ("node", "topic", "customers", "tables")))
        return cls(ngrams, counts, Priors(*priors), **arrays)

    def _predictions(self, notes: Notes) -> tuple[Predictions, Ids]:
        phrases, numbers = notes.distinct_phrases()
        return predict(self._seating, self.ngrams, phrases, len(self.priors.alpha)), numbers

    def _word_uses(self) -> sparse.coo_array:
        """[dishes, K]: the customers that are words of the corpus, and not a child's tables."""
        counts, shape = self.counts, (len(self.ngrams.dishes), len(self.priors.alpha))
        customers, tables = (
            sparse.coo_array((column.astype(np.float64), (counts.node, counts.topic)), shape)
            for column in (counts.customers, counts.tables)
        )
        return (customers - _passed_up(tables, self.ngrams.tree.parent)).tocoo()


def _passed_up(values: sparse.coo_array, above: Ids) -> sparse.coo_array:
    """Each dish's row, added to that of the dish above it."""
    rows = above[values.row]
    return sparse.coo_array(
        (values.data[rows >= 0], (rows[rows >= 0], values.col[rows >= 0])), values.shape
    )
