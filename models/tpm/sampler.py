"""What every sampler offers, the numba sampler, and the choice between it and the torch one."""

from typing import Protocol

import numpy as np

from clintopics.models.compiled import new_random_state
from clintopics.models.notes import Ids
from clintopics.models.tpm import gibbs
from clintopics.models.tpm.counts import NO_COUNTS, Counts, PhraseCorpus, Priors
from clintopics.models.tpm.parallel import ParallelSweep
from clintopics.models.tpm.restaurants import (
    CUSTOMERS,
    ROOT_CUSTOMERS,
    ROOT_TABLES,
    TABLES,
    new_seating,
    seating_counts,
)
from clintopics.models.tpm.stirling import StirlingRatios, stirling_ratios_with_room
from clintopics.models.tpm.weights import new_scratch

_MIN_WORDS_PER_THREAD = 50_000  # with fewer, waiting costs more than threads save
_MIN_WORDS_FOR_GPU = 5_000_000
_MAX_THREADS = 24  # their lists of moves grow with the square of this
_SWEEPS_BETWEEN_CHECKS = 10  # of whether a dish has outgrown the Stirling ratios


class Sampler(Protocol):
    """Holds a corpus's topics and seating, and resamples them."""

    priors: Priors

    @property
    def topics(self) -> Ids:
        """The topic of each phrase."""

    def sweep(self) -> float:
        """Resamples every phrase, and sums the log-likelihood of each given all the others."""

    def counts(self) -> Counts:
        """Lists the current seating."""

    def set_priors(self, priors: Priors) -> None:
        """Replaces the priors, and keeps the seating."""

    def reseed(self, generator: np.random.Generator) -> None:
        """Takes the random numbers of the coming sweeps from this generator."""


class NumbaSampler:
    """The sampler for the CPU: `gibbs.py` on one thread, and `parallel.py` on several."""

    _ratios: StirlingRatios
    _sweeps_since_priors: int

    def __init__(
        self,
        corpus: PhraseCorpus,
        topics: Ids,
        priors: Priors,
        generator: np.random.Generator,
        threads: int = 1,
        counts: Counts = NO_COUNTS,
    ) -> None:
        """Starts from each phrase's `topics`, an array that it may change in place.

        `counts` is the seating that goes with those topics. Without it, a seating is drawn.
        """
        self._corpus = corpus
        self._assignments = gibbs.Assignments(
            corpus.dishes, topics, corpus.note_starts, corpus.anchored
        )
        self._state = new_random_state(generator)

        ngrams = corpus.ngrams
        threads = min(threads, _MAX_THREADS, corpus.word_count // _MIN_WORDS_PER_THREAD)
        threads = max(threads, 1)
        self._scratches = [
            new_scratch(priors.topic_count, ngrams.max_length) for _ in range(threads)
        ]
        self._parallel = None
        if threads > 1:
            self._parallel = ParallelSweep(self._assignments, ngrams, self._scratches, generator)

        self._occurrences = ngrams.occurrences(corpus.dishes)
        self.seating = new_seating(ngrams.tree, counts, priors, self._occurrences)
        if len(counts.node) == 0:
            gibbs.seat_all(self.seating, self._assignments, self._scratches[0], self._state)
        self.set_priors(priors)

    @property
    def topics(self) -> Ids:
        """The topic of each phrase."""
        return self._parallel.topics() if self._parallel else self._assignments.topics

    def sweep(self) -> float:
        """Resamples every phrase, and sums the log-likelihood of each given all the others."""
        self._sweeps_since_priors += 1
        if self._sweeps_since_priors % _SWEEPS_BETWEEN_CHECKS == 0:
            customers, tables = self._largest_counts()
            if not self._ratios.covers(customers, tables):
                self._ratios = stirling_ratios_with_room(self.priors.discount, customers, tables)

        if self._parallel:
            log_weight = self._parallel.sweep(self.seating, self._ratios)
        else:
            log_weight = gibbs.sweep(
                self.seating,
                self._ratios,
                self._assignments,
                self._assignments.note_starts,
                1,
                self._scratches[0],
                self._state,
            )
        return log_weight - self._log_normaliser

    def counts(self) -> Counts:
        """Lists the current seating."""
        return seating_counts(self.seating)

    def set_priors(self, priors: Priors) -> None:
        """Replaces the priors, and computes again everything that depends on them."""
        self.priors = priors
        self._log_normaliser = self._corpus.log_normaliser(priors)
        self._sweeps_since_priors = 0
        self.seating = new_seating(self.seating.tree, self.counts(), priors, self._occurrences)
        self._ratios = stirling_ratios_with_room(priors.discount, *self._largest_counts())
        for scratch in self._scratches:
            scratch.alpha[: priors.topic_count] = priors.alpha

    def reseed(self, generator: np.random.Generator) -> None:
        """Takes the random numbers of the coming sweeps from this generator."""
        states = self._parallel.states if self._parallel else [self._state]
        for state in states:
            state[:] = new_random_state(generator)

    def _largest_counts(self) -> tuple[int, int]:
        """Returns the most customers, and the most tables, that any dish has in a topic."""
        at_root = self.seating.root.counts
        below_root = self.seating.dishes.entries
        customers = max(at_root[..., ROOT_CUSTOMERS].max(), below_root[:, CUSTOMERS].max(initial=0))
        tables = max(at_root[..., ROOT_TABLES].max(), below_root[:, TABLES].max(initial=0))
        return int(customers), int(tables)


def sampling_device(backend: str, device: str, words: int) -> str | None:
    """Chooses the sampler from the settings `backend` and `device` and the corpus's size.

    Returns the device of the torch sampler, or None for the numba sampler.
    """
    if backend == "numba":
        return None
    stays_on_cpu = device == "cpu" or (device == "auto" and words < _MIN_WORDS_FOR_GPU)
    if backend == "auto" and stays_on_cpu:
        return None

    from clintopics.models.devices import choose_device  # imports torch, which takes seconds

    chosen = choose_device(device)
    if backend == "torch" or chosen.type == "cuda":
        return str(chosen)
    return None


def new_sampler(
    corpus: PhraseCorpus,
    topics: Ids,
    priors: Priors,
    generator: np.random.Generator,
    *,
    threads: int,
    device: str | None,
    counts: Counts = NO_COUNTS,
) -> Sampler:
    """Builds the torch sampler on `device`, or the numba sampler if that is None."""
    if device is None:
        return NumbaSampler(corpus, topics, priors, generator, threads, counts)

    from clintopics.models.tpm.torch_sampler import TorchSampler  # imports torch

    if len(counts.node) == 0:  # only the numba sampler can draw a first seating
        counts = NumbaSampler(corpus, topics, priors, generator).counts()
    sampler = TorchSampler(corpus, topics, priors, counts, threads=threads, device=device)
    sampler.reseed(generator)
    return sampler
