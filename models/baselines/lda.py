"""LDA (Blei et al. 2003) on words, or on whole phrases that each count as one word."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from clintopics.models.analysis.ranking import tilted_phrases
from clintopics.models.hyperparameters import LdaHyperparameters
from clintopics.models.interface import History, PhraseWeights, Runtime
from clintopics.models.notes import Ids, Ints, Notes, Phrase, Reals, spans, starts_of
from clintopics.models.tpm.counts import Counts, Priors
from clintopics.models.tpm.families import DIRICHLET
from clintopics.models.tpm.inference import Predictions, predict
from clintopics.models.tpm.model import Tpm
from clintopics.models.tpm.training import Fitting
from clintopics.models.tpm.tree import Ngrams


class Lda(Tpm):
    """Its units are the corpus's words, and after them any phrases that it takes whole."""

    name = "lda"

    def __init__(self, ngrams: Ngrams, counts: Counts, priors: Priors, **own: Any) -> None:
        super().__init__(ngrams, counts, priors, **own)
        words, starts = own["phrase_words"].tolist(), own["phrase_starts"]
        self._phrases = [tuple(words[start:end]) for start, end in pairwise(starts)]
        self._words = ngrams.tree.words - len(self._phrases)
        self._units = _units(self._words, self._phrases)
        self.protocol = "completion-of-whole-phrases" if self._phrases else "completion-of-words"

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: LdaHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        words, topics = len(train.words), hyperparameters.topic_count(len(train.words))
        cut = train.cut_at(np.arange(words)) if hyperparameters.unit == "word" else train
        distinct, numbers = cut.distinct_phrases()
        phrases = [phrase for phrase in distinct if len(phrase) > 1]
        units = _units(train.vocabulary_size, phrases)
        tokens = np.array([units[phrase] for phrase in distinct], np.int32)[numbers]
        starts = np.arange(len(tokens) + 1)
        notes = replace(cut, words=tokens, phrase_starts=starts, vocabulary_size=len(units))
        flat = Notes.from_phrases([phrases], vocabulary_size=0)
        build = partial(cls, phrase_words=flat.words, phrase_starts=flat.phrase_starts)
        chosen = replace(hyperparameters, topics=topics)
        model, history = Fitting(build, DIRICHLET, notes, valid, chosen, runtime).cold()
        history.words_per_second *= words / len(tokens)
        return model, history

    def cut(self, notes: Notes) -> Notes:
        """A phrase that is no unit falls into its words."""
        phrases, numbers = notes.distinct_phrases()
        unknown = np.array([phrase not in self._units for phrase in phrases], bool)[numbers]
        starts = notes.phrase_starts
        return notes.cut_at(np.append(starts, spans(starts[:-1][unknown], starts[1:][unknown])))

    def word_weights(self) -> Reals:
        by_unit = super().word_weights()
        weights = by_unit[:, : self._words].copy()
        for unit, phrase in enumerate(self._phrases, self._words):
            np.add.at(weights.T, list(phrase), by_unit[:, unit])
        return np.asarray(weights / weights.sum())

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        uses = self._word_uses().toarray().T
        if self._phrases:
            return self._phrases, uses[:, self._words :]
        smooth = uses + self.priors.concentration[0] / self._words
        logits, prevalence = np.log(smooth / smooth.sum(axis=1)[:, None]), smooth.sum(axis=1)
        return phrases, tilted_phrases(logits, prevalence / prevalence.sum(), phrases, counts)

    def _predictions(self, notes: Notes) -> tuple[Predictions, Ids]:
        """A unit's first word bears its whole probability."""
        phrases, numbers = notes.distinct_phrases()
        units, topics = [(self._units[phrase],) for phrase in phrases], len(self.priors.alpha)
        starts = starts_of(np.array([len(phrase) for phrase in phrases], np.int64))
        rows = np.ones((starts[-1], topics), np.float32)
        rows[starts[:-1]] = predict(self._seating, self.ngrams, units, topics).probabilities
        return Predictions(rows, starts), numbers


def _units(words: int, phrases: list[Phrase]) -> dict[Phrase, int]:
    lone: list[Phrase] = [(word,) for word in range(words)]
    return {unit: number for number, unit in enumerate(lone + phrases)}
