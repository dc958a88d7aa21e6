"""The Topical Phrase Model: a hierarchical Pitman-Yor n-gram model for each topic.

He, "Extracting Topical Phrases from Clinical Documents", AAAI 2016.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from clintopics.models.gibbs.dirichlet import infer_proportions
from clintopics.models.gibbs.lda import WordLda
from clintopics.models.gibbs.restaurants import Seating, new_seating
from clintopics.models.gibbs.sampler import Sampler
from clintopics.models.gibbs.tree import Ngrams
from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import (
    History,
    Runtime,
    Scored,
    read_description,
    write_description,
)
from clintopics.models.notes import Ints, Notes, Phrase, Reals, starts_of

_ROUND = 50  # sweeps between draws of the hyperparameters
_LDA_SWEEP_COST = 0.5  # of a TPM sweep; for the time left


class Tpm:
    protocol = "completion-of-phrases"

    def __init__(self, ngrams: Ngrams, seating: Seating, alpha: Reals) -> None:
        self.ngrams, self.seating, self.alpha = ngrams, seating, alpha

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: TpmHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        most = hyperparameters.iterations
        start_cost = _LDA_SWEEP_COST * hyperparameters.start_iterations
        generator = np.random.default_rng(runtime.seed)

        # Phrases stick to their first topic, so each starts where word LDA put one of its words.
        lda = WordLda(train, hyperparameters.topic_count(len(train.words)), generator)
        for sweep in range(1, hyperparameters.start_iterations + 1):
            lda.sweep()
            runtime.report(_LDA_SWEEP_COST * sweep / (start_cost + most), "starting from word LDA")
        chosen = generator.integers(train.phrase_starts[:-1], train.phrase_starts[1:])
        sampler = Sampler(train, lda.topics[chosen], lda.alpha, generator)

        history = History()
        likelihoods: list[float] = []
        seconds: list[float] = []
        for sweep in range(1, most + 1):
            started = time.perf_counter()
            likelihoods.append(sampler.sweep() / len(train.words))
            seconds.append(time.perf_counter() - started)
            runtime.report((start_cost + sweep) / (start_cost + most), f"sweep {sweep}")
            if sweep % _ROUND == 0 or sweep == most:
                sampler.resample_hyperparameters()
                model = cls(sampler.ngrams, sampler.seating, sampler.alpha)
                history.add(
                    sweep,
                    train_log_likelihood=float(np.mean(likelihoods[-_ROUND:])),
                    valid_perplexity=model.log_probabilities(valid).perplexity(),
                )
                if _levelled_off(likelihoods, hyperparameters.tolerance):
                    break
        # The first sweep's time may be the compiler's.
        history.words_per_second = len(train.words) / float(np.mean(seconds[1:] or seconds))
        return model, history

    def log_probabilities(self, notes: Notes) -> Scored:
        """Document completion: θ from the first half of a note's phrases scores the second."""
        phrases, numbers = notes.distinct_phrases()
        by_word = self._word_log_probabilities(phrases)
        starts, ends = notes.note_starts[:-1], notes.note_starts[1:]
        halves = (starts + ends) // 2
        whole = np.array([rows.sum(axis=0) for rows in by_word]).reshape(-1, len(self.alpha))
        proportions = infer_proportions(whole, numbers, starts, halves, self.alpha)

        # A word's probability is that of the phrase up to it, over that up to the word before.
        prefixes = [np.exp(rows.cumsum(axis=0)) for rows in by_word]  # each [words, K]
        words, scores = [notes.words[:0]], [np.zeros(0)]
        for theta, half, end in zip(proportions, halves, ends, strict=True):
            if half < end:
                bounds = notes.phrase_starts[half : end + 1]
                upto = np.log(np.concatenate([prefixes[n] for n in numbers[half:end]]) @ theta)
                before = np.roll(upto, 1)
                before[bounds[:-1] - bounds[0]] = 0
                words.append(notes.words[bounds[0] : bounds[-1]])
                scores.append(upto - before)
        sizes = notes.phrase_starts[ends] - notes.phrase_starts[halves]
        return Scored(np.concatenate(words), np.concatenate(scores), starts_of(sizes))

    def topic_proportions(self, notes: Notes) -> Reals:
        phrases, numbers = notes.distinct_phrases()
        by_word = self._word_log_probabilities(phrases)
        whole = np.array([rows.sum(axis=0) for rows in by_word]).reshape(-1, len(self.alpha))
        starts = notes.note_starts
        return infer_proportions(whole, numbers, starts[:-1], starts[1:], self.alpha)

    def word_weights(self) -> Reals:
        size = int((self.ngrams.tree.parent < 0).sum())
        counts = np.zeros((size, len(self.alpha)))
        np.add.at(counts, self.ngrams.tree.word, self._word_uses())
        return np.asarray(counts.T / counts.sum())

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> Reals:
        """From the phrases that end at each dish: the model itself has no end-of-phrase event."""
        tree, uses = self.ngrams.tree, self._word_uses()
        whole = uses.copy()
        longer = tree.previous >= 0
        np.subtract.at(whole, tree.previous[longer], uses[longer])
        weights = whole[[self.ngrams.dishes[phrase] for phrase in phrases]].T
        return np.asarray(weights / max(weights.sum(), 1))

    def metadata_weights(self) -> None:
        return None

    def next_word_probabilities(self, context: Phrase, word: int) -> Reals:
        """[K], by the paper's Eq. 3. A context never seen backs off to its longest known end."""
        seating = self.seating
        result = np.full(len(self.alpha), seating.base)
        for start in range(len(context), -1, -1):
            restaurant = self.ngrams.restaurants.get(context[start:])
            if restaurant is None:
                break
            result *= seating.backoff[restaurant]
            dish = self.ngrams.dishes.get((*context[start:], word))
            if dish is not None:
                result += seating.own[dish] * seating.inverse[restaurant]
        return result

    def save(self, folder: Path) -> None:
        tree, seating = self.ngrams.tree, self.seating
        priors = {
            "discount": seating.discount.tolist(),
            "concentration": seating.concentration.tolist(),
        }
        write_description(folder, {"model": "tpm", "alpha": self.alpha.tolist(), **priors})
        dish, topic = np.nonzero(seating.customers)
        arrays = {
            "previous": tree.previous,
            "word": tree.word,
            "dish": dish.astype(np.int32),
            "topic": topic.astype(np.int32),
            "customers": seating.customers[dish, topic],
            "tables": seating.tables[dish, topic],
        }
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        description, arrays = read_description(folder), load_file(folder / "weights.safetensors")
        alpha, discount, concentration = (
            np.array(description[name]) for name in ("alpha", "discount", "concentration")
        )
        ngrams = Ngrams.from_links(arrays["previous"], arrays["word"])
        customers, tables = np.zeros((2, len(ngrams.dishes), len(alpha)), np.int32)
        customers[arrays["dish"], arrays["topic"]] = arrays["customers"]
        tables[arrays["dish"], arrays["topic"]] = arrays["tables"]
        return cls(
            ngrams, new_seating(ngrams.tree, customers, tables, discount, concentration), alpha
        )

    def _word_log_probabilities(self, phrases: Sequence[Phrase]) -> list[Reals]:
        """For each phrase, [words, K]."""
        return [
            np.log(
                [self.next_word_probabilities(phrase[:i], word) for i, word in enumerate(phrase)]
            )
            for phrase in phrases
        ]

    def _word_uses(self) -> Reals:
        """[dishes, K]: the customers that are words of the corpus, and not a child's tables."""
        parent = self.ngrams.tree.parent
        uses = self.seating.customers.astype(np.float64)
        np.subtract.at(uses, parent[parent >= 0], self.seating.tables[parent >= 0])
        return uses


def _levelled_off(likelihoods: list[float], tolerance: float) -> bool:
    if not tolerance or len(likelihoods) < 3 * _ROUND:
        return False
    gain = np.mean(likelihoods[-_ROUND:]) - np.mean(likelihoods[-2 * _ROUND : -_ROUND])
    return bool(gain < tolerance)
