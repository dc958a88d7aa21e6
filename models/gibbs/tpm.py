"""The Topical Phrase Model: a hierarchical Pitman-Yor n-gram model for each topic.

He, "Extracting Topical Phrases from Clinical Documents", AAAI 2016.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from clintopics.models.gibbs.counts import Counts, Priors
from clintopics.models.gibbs.dirichlet import infer_proportions, resample_alpha
from clintopics.models.gibbs.lda import word_lda
from clintopics.models.gibbs.pitman_yor import resample_priors
from clintopics.models.gibbs.prediction import Predictions, predict
from clintopics.models.gibbs.restaurants import new_seating
from clintopics.models.gibbs.sampler import Phrases, new_sampler, sampling_device
from clintopics.models.gibbs.tree import DEEPEST, Ngrams
from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import (
    History,
    Runtime,
    Scored,
    read_description,
    write_description,
)
from clintopics.models.notes import Ids, Ints, Notes, Phrase, Reals, starts_of

_ROUND = 50  # sweeps between draws of the hyperparameters
_LDA_SWEEP_COST = 0.7  # of a TPM sweep; for the time left
_FIRST_DISCOUNT, _FIRST_CONCENTRATION = 0.5, 10.0


class Tpm:
    protocol = "completion-of-phrases"

    def __init__(self, ngrams: Ngrams, counts: Counts, priors: Priors) -> None:
        self.ngrams, self.counts, self.priors = ngrams, counts, priors
        self._seating = new_seating(ngrams.tree, counts, priors)

    @classmethod
    def fit(
        cls, train: Notes, valid: Notes, hyperparameters: TpmHyperparameters, runtime: Runtime
    ) -> tuple[Self, History]:
        most, start = hyperparameters.iterations, hyperparameters.start_iterations
        start_cost = _LDA_SWEEP_COST * start
        generator = np.random.default_rng(runtime.seed)
        device = sampling_device(hyperparameters.backend, runtime.device, len(train.words))

        def report(sweep: int) -> None:
            runtime.report(_LDA_SWEEP_COST * sweep / (start_cost + most), "starting from word LDA")

        # Phrases stick to their first topic, so each starts where word LDA put one of its words.
        count, threads = hyperparameters.topic_count(len(train.words)), runtime.threads
        lda = word_lda(
            train, count, start, generator, threads=threads, device=device, report=report
        )
        topics = lda.topics[generator.integers(train.phrase_starts[:-1], train.phrase_starts[1:])]
        corpus, priors = Phrases.of(train), first_priors(lda.priors.alpha)
        del lda
        sampler = new_sampler(corpus, topics, priors, generator, threads=threads, device=device)

        history = History(device=device or "cpu")
        likelihoods: list[float] = []
        seconds: list[float] = []
        for sweep in range(1, most + 1):
            started = time.perf_counter()
            likelihoods.append(sampler.sweep() / len(train.words))
            seconds.append(time.perf_counter() - started)
            runtime.report((start_cost + sweep) / (start_cost + most), f"sweep {sweep}")
            if sweep % _ROUND == 0 or sweep == most:
                counts = sampler.counts()
                alpha = resample_alpha(priors.alpha, sampler.topics, corpus.note_starts, generator)
                priors = resample_priors(
                    corpus.ngrams.tree, counts, replace(priors, alpha=alpha), generator
                )
                sampler.set_priors(priors)
                model = cls(corpus.ngrams, counts, priors)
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
        predictions, numbers = self._predictions(notes)
        starts, ends = notes.note_starts[:-1], notes.note_starts[1:]
        halves = (starts + ends) // 2
        theta = infer_proportions(predictions.whole(), numbers, starts, halves, self.priors.alpha)
        firsts, sizes = (
            notes.phrase_starts[halves],
            notes.phrase_starts[ends] - notes.phrase_starts[halves],
        )
        scored = starts_of(sizes)
        places = np.repeat(firsts - scored[:-1], sizes) + np.arange(scored[-1])
        return Scored(
            notes.words[places],
            predictions.scores(theta, numbers, halves, ends, scored[-1]),
            scored,
        )

    def topic_proportions(self, notes: Notes) -> Reals:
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

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> Reals:
        """From the phrases that end at each dish: the model itself has no end-of-phrase event."""
        uses = self._word_uses()
        whole = (uses - _passed_up(uses, self.ngrams.tree.previous)).tocsr()
        rows = np.array([self.ngrams.dishes[phrase] for phrase in phrases], np.int64)
        weights = whole[rows].toarray().T
        return np.asarray(weights / max(weights.sum(), 1))

    def metadata_weights(self) -> None:
        return None

    def next_word_probabilities(self, context: Phrase, word: int) -> Reals:
        """[K], by the paper's Eq. 3. A context never seen backs off to its longest known end."""
        found = predict(self._seating, self.ngrams, [(*context, word)], len(self.priors.alpha))
        return np.asarray(found.probabilities[-1], np.float64)

    def save(self, folder: Path) -> None:
        tree, priors = self.ngrams.tree, {k: v.tolist() for k, v in vars(self.priors).items()}
        write_description(folder, {"model": "tpm", **priors})
        arrays = {"previous": tree.previous, "word": tree.word, **vars(self.counts)}
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        description, arrays = read_description(folder), load_file(folder / "weights.safetensors")
        priors = (np.array(description[name]) for name in ("alpha", "discount", "concentration"))
        ngrams = Ngrams.from_links(arrays.pop("previous"), arrays.pop("word"))
        return cls(ngrams, Counts(**arrays), Priors(*priors))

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


def first_priors(alpha: Reals) -> Priors:
    depths = DEEPEST + 1
    return Priors(alpha, np.full(depths, _FIRST_DISCOUNT), np.full(depths, _FIRST_CONCENTRATION))


def _passed_up(values: sparse.coo_array, above: Ids) -> sparse.coo_array:
    """Each dish's row, added to that of the dish above it."""
    rows = above[values.row]
    return sparse.coo_array(
        (values.data[rows >= 0], (rows[rows >= 0], values.col[rows >= 0])), values.shape
    )


def _levelled_off(likelihoods: list[float], tolerance: float) -> bool:
    if not tolerance or len(likelihoods) < 3 * _ROUND:
        return False
    gain = np.mean(likelihoods[-_ROUND:]) - np.mean(likelihoods[-2 * _ROUND : -_ROUND])
    return bool(gain < tolerance)
