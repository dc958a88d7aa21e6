"""Trains any model that the Pitman-Yor core can express, from scratch or from a warm start."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from clintopics.models.checkpoints import Arrays
from clintopics.models.hyperparameters import GibbsHyperparameters
from clintopics.models.interface import History, Model, Runtime
from clintopics.models.notes import Mask, Notes
from clintopics.models.themes import bursting, cheapest_merge
from clintopics.models.tpm.chain import Plan, run_chain
from clintopics.models.tpm.counts import Counts, Priors
from clintopics.models.tpm.families import Family, RestaurantChain, Seated
from clintopics.models.tpm.sampler import Phrases, sampling_device
from clintopics.models.tpm.start import coherent_lda
from clintopics.models.tpm.tree import Ngrams

M = TypeVar("M", bound=Model)

_LDA_SWEEP_COST = 0.7  # of a TPM sweep; for the time left
_TRIAL_SWEEPS = 20
_TOPICS_A_SPARE = 30


@dataclass
class Fitting(Generic[M]):
    build: Callable[[Ngrams, Counts, Priors], M]
    family: Family
    train: Notes  # cut as the model reads it
    valid: Notes
    hyperparameters: GibbsHyperparameters
    runtime: Runtime

    def cold(self) -> tuple[M, History]:
        """Phrases stick to their first topic, so each starts where LDA put one of its words."""
        train, hyper = self.train, self.hyperparameters
        topics, cost = hyper.topic_count(len(train.words)), _LDA_SWEEP_COST * hyper.start_iterations
        share = cost / (cost + hyper.iterations)

        def first(generator: np.random.Generator) -> Arrays:
            runtime = self.runtime.during(0, share)
            sizes = topics, round(hyper.candidates * topics), hyper.start_iterations
            lda = coherent_lda(train, *sizes, runtime, self._device)
            words = generator.integers(train.phrase_starts[:-1], train.phrase_starts[1:])
            return Seated(lda.topics[words], self.family.first(lda.priors)).arrays()

        return self._sample(first, hyper.iterations, share)

    def warm(
        self, start: Callable[[np.random.Generator], Seated], fresh: Mask, sweeps: int
    ) -> tuple[M, History]:
        share = _TRIAL_SWEEPS / (_TRIAL_SWEEPS + sweeps)

        def first(generator: np.random.Generator) -> Arrays:
            seated, runtime = start(generator), self.runtime.during(0, share)
            seeds = bursting(self.train, fresh)[self.train.phrase_starts[1:] - 1]
            return (
                self._with_newcomers(seated, seeds, runtime) if seeds.any() else seated
            ).arrays()

        return self._sample(first, sweeps, share)

    @cached_property
    def _corpus(self) -> Phrases:
        return Phrases.of(self.train)

    @cached_property
    def _device(self) -> str | None:
        backend = self.hyperparameters.backend
        return sampling_device(backend, self.runtime.device, len(self.train.words))

    def _chain(self) -> RestaurantChain:
        return RestaurantChain(self._corpus, self.family, self.runtime.threads, self._device)

    def _model(self, state: Arrays) -> M:
        seated = Seated.of(state)
        return self.build(self._corpus.ngrams, seated.counts, seated.priors)

    def _sample(
        self, first: Callable[[np.random.Generator], Arrays], sweeps: int, done: float
    ) -> tuple[M, History]:
        def perplexity(state: Arrays) -> float:
            return self._model(state).log_probabilities(self.valid).perplexity()

        plan = Plan("sweep", first, sweeps, self.hyperparameters.tolerance, perplexity)
        state, history = run_chain(self._chain(), plan, self.runtime.during(done, 1))
        return self._model(state), replace(history, device=self._device or "cpu")

    def _with_newcomers(self, seated: Seated, seeds: Mask, runtime: Runtime) -> Seated:
        """Spare topics start from the phrases `seeds`. After a trial, the topics that are least
        missed merge into others, whether they are spares or not."""
        alpha, topics = seated.priors.alpha, len(seated.priors.alpha)
        spares = -(-topics // _TOPICS_A_SPARE)
        notes = np.repeat(np.arange(len(self.train)), np.diff(self.train.note_starts))
        first = np.where(seeds, topics + notes % spares, seated.topics).astype(np.int32)
        priors = replace(seated.priors, alpha=np.append(alpha, [alpha.min()] * spares))
        plan = Plan("trying new topics", lambda _: Seated(first, priors).arrays(), _TRIAL_SWEEPS)
        state, _ = run_chain(self._chain(), plan, runtime)

        tried, weights = Seated.of(state), self._model(state).word_weights()
        alpha, places = tried.priors.alpha, np.arange(topics + spares)
        newcomers = places >= topics
        for _ in range(spares):
            kept, merged = cheapest_merge(weights, newcomers)
            weights[kept] += weights[merged]
            alpha[kept] += alpha[merged]
            others = np.arange(len(alpha)) != merged
            weights, alpha, newcomers = weights[others], alpha[others], newcomers[others]
            places[places == merged] = kept
            places[places > merged] -= 1
        return Seated(places[tried.topics].astype(np.int32), replace(tried.priors, alpha=alpha))
