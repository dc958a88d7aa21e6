"""LDA (Blei et al. 2003) on words, or on whole phrases that each count as one word.

It is TPM in which every phrase is one unit and the discount is 0, so it runs on TPM's samplers.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from clintopics.models.analysis.ranking import phrase_weights_from_logits
from clintopics.models.hyperparameters import LdaHyperparameters
from clintopics.models.interface import History, PhraseWeights, Runtime
from clintopics.models.notes import Ids, Ints, Notes, Phrase, Reals, spans, starts_of
from clintopics.models.tpm.counts import Counts, Extras, Ngrams, Priors
from clintopics.models.tpm.inference import Predictions
from clintopics.models.tpm.model import Tpm
from clintopics.models.tpm.priors import DIRICHLET
from clintopics.models.tpm.training import Trainer


class Lda(Tpm):
    """A trained LDA. Its units are the V words, and after them any phrases that it takes whole."""

    name = "lda"

    def __init__(
        self,
        ngrams: Ngrams,
        counts: Counts,
        priors: Priors,
        extras: Extras | None = None,
        *,
        phrase_words: Ids,
        phrase_starts: Ints,
    ) -> None:
        """Builds the model from the counts of its units, and its whole phrases end to end."""
        super().__init__(
            ngrams, counts, priors, extras, phrase_words=phrase_words, phrase_starts=phrase_starts
        )
        words = phrase_words.tolist()
        self._phrases = [tuple(words[start:end]) for start, end in pairwise(phrase_starts)]
        self._vocabulary_size = ngrams.tree.vocabulary_size - len(self._phrases)
        self._units = _number_units(self._vocabulary_size, self._phrases)
        self.protocol = "completion-of-whole-phrases" if self._phrases else "completion-of-words"

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: LdaHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        """Trains on notes in which each unit has been replaced by its number."""
        word_count = len(train.words)
        if hyperparameters.unit == "word":
            train = train.cut_at(np.arange(word_count))
        distinct, phrase_ids = train.distinct_phrases()
        phrases = [phrase for phrase in distinct if len(phrase) > 1]
        units = _number_units(train.vocabulary_size, phrases)
        tokens = np.array([units[phrase] for phrase in distinct], np.int32)[phrase_ids]
        as_units = replace(
            train,
            words=tokens,
            phrase_starts=np.arange(len(tokens) + 1),
            vocabulary_size=len(units),
        )

        build_model = partial(
            cls,
            phrase_words=np.array([word for phrase in phrases for word in phrase], np.int32),
            phrase_starts=starts_of(np.array([len(phrase) for phrase in phrases], np.int64)),
        )
        # The default number of topics and the speed both go by words, not by units.
        topic_count = hyperparameters.topic_count(word_count, len(train))
        hyperparameters = replace(hyperparameters, topics=topic_count)
        trainer = Trainer(build_model, DIRICHLET, as_units, valid, hyperparameters, runtime)
        model, history = trainer.fit_cold()
        history.words_per_second *= word_count / len(tokens)
        return model, history

    def segment(self, notes: Notes) -> Notes:
        """Cuts every phrase that is not a unit into its words."""
        phrases, phrase_ids = notes.distinct_phrases()
        is_unknown = np.array([phrase not in self._units for phrase in phrases], bool)[phrase_ids]
        starts = notes.phrase_starts
        words_of_unknown = spans(starts[:-1][is_unknown], starts[1:][is_unknown])
        return notes.cut_at(np.append(starts, words_of_unknown))

    def word_weights(self) -> Reals:
        """Returns [K, V]: each word's share in each topic, its uses inside phrases included."""
        by_unit = super().word_weights()  # [K, units]
        weights = by_unit[:, : self._vocabulary_size].copy()
        for unit, phrase in enumerate(self._phrases, start=self._vocabulary_size):
            for word in phrase:
                weights[:, word] += by_unit[:, unit]
        return np.asarray(weights / weights.sum())

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        """Returns phrases and their counts [K, phrases].

        LDA on phrases has counted its own. LDA on words shares the corpus's counts among the
        topics by the probabilities of each phrase's words.
        """
        unit_counts = self._word_customers().toarray().T  # [K, units]
        if self._phrases:
            return self._phrases, unit_counts[:, self._vocabulary_size :]
        beta = self.priors.concentration[0] / self._vocabulary_size
        smoothed = unit_counts + beta
        topic_sizes = smoothed.sum(axis=1)  # [K]
        log_probabilities = np.log(smoothed / topic_sizes[:, None])
        prevalence = topic_sizes / topic_sizes.sum()
        return phrases, phrase_weights_from_logits(log_probabilities, prevalence, phrases, counts)

    def _predict_segments(self, phrases: Sequence[Phrase]) -> Predictions:
        """Gives each unit's whole probability to its first word, and 1 to its other words."""
        units = [(self._units[phrase],) for phrase in phrases]
        starts = starts_of(np.array([len(phrase) for phrase in phrases], np.int64))
        probabilities = np.ones((starts[-1], self.priors.topic_count), np.float32)
        probabilities[starts[:-1]] = self._predict(units).probabilities
        return Predictions(probabilities, starts)


def _number_units(vocabulary_size: int, phrases: list[Phrase]) -> dict[Phrase, int]:
    lone_words: list[Phrase] = [(word,) for word in range(vocabulary_size)]
    return {unit: number for number, unit in enumerate(lone_words + phrases)}
