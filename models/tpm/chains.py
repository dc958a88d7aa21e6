"""Runs any Gibbs sampler in rounds of sweeps, with checkpoints, and decides when it stops."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from clintopics.models.checkpoints import Arrays
from clintopics.models.interface import History, Runtime
from clintopics.models.notes import Ids, Mask
from clintopics.models.tpm.counts import NO_COUNTS, Counts, PhraseCorpus, Priors
from clintopics.models.tpm.priors import WordPrior, resample_alpha
from clintopics.models.tpm.sampler import new_sampler

SWEEPS_PER_ROUND = 50
_CLOSED_ALPHA = 1e-12


class Chain(Protocol):
    """A Gibbs sampler as `run_chain` drives it. Its state is what a checkpoint stores."""

    word_count: int

    def start(self, state: Arrays, generator: np.random.Generator) -> None:
        """Prepares to sweep from a state."""

    def reseed(self, generator: np.random.Generator) -> None:
        """Takes the random numbers of the coming sweeps from this generator."""

    def sweep(self) -> float:
        """Resamples the whole corpus once, and returns its log-likelihood."""

    def end_round(self, generator: np.random.Generator) -> Arrays:
        """Resamples the priors, and returns the state."""


@dataclass(frozen=True)
class Plan:
    """Where one run of a chain starts, and when it stops."""

    name: str  # it seeds the run and names its checkpoint, so a new name changes the results
    initial_state: Callable[[np.random.Generator], Arrays]  # not called if there is a checkpoint
    sweeps: int
    tolerance: float = 0.0  # stop once 50 sweeps gain less log-likelihood a word; 0 never stops
    valid_perplexity: Callable[[Arrays], float] | None = None
    round_sweeps: int = SWEEPS_PER_ROUND


def run_chain(chain: Chain, plan: Plan, runtime: Runtime) -> tuple[Arrays, History]:
    """Runs a chain in rounds of sweeps, and returns its last state and what was measured.

    After each round the priors are resampled and a checkpoint is saved. Each round has a generator
    of its own, so a chain that resumes from a checkpoint ends as if it had never stopped.
    """

    def generator_for(step: int) -> np.random.Generator:
        return np.random.default_rng([runtime.seed, step, *plan.name.encode()])

    checkpoint = runtime.checkpoint.within(plan.name)
    state, saved = checkpoint.load() or (plan.initial_state(generator_for(0)), {})
    likelihoods = saved.get("likelihoods", [])  # of each sweep so far, per word
    seconds = saved.get("seconds", [])
    history = History()
    history.restore(saved.get("curves", {}))

    def is_finished() -> bool:
        return len(likelihoods) >= plan.sweeps or _has_converged(likelihoods, plan.tolerance)

    if not is_finished():
        chain.start(state, generator_for(1))
    while not is_finished():
        done = len(likelihoods)
        generator = generator_for(2 + done)
        chain.reseed(generator)
        for _ in range(min(plan.round_sweeps, plan.sweeps - done)):
            started = time.perf_counter()
            likelihoods.append(chain.sweep() / chain.word_count)
            seconds.append(time.perf_counter() - started)
            done += 1
            runtime.progress(done / plan.sweeps, f"{plan.name} {done}")

        state = chain.end_round(generator)
        history.add(done, train_log_likelihood=float(np.mean(likelihoods[-plan.round_sweeps :])))
        if plan.valid_perplexity:  # only the main chain has one, and its curves are the model's
            history.add(done, valid_perplexity=plan.valid_perplexity(state))
            runtime.show_curves(history.curves)
        checkpoint.save(state, likelihoods=likelihoods, seconds=seconds, curves=history.curves)

    if seconds:
        timed = seconds[1:] or seconds  # the first sweep may have included compiling
        history.words_per_second = chain.word_count / float(np.mean(timed))
    return state, history


def _has_converged(likelihoods: list[float], tolerance: float) -> bool:
    """Tells whether the last 50 of at least 150 sweeps gained less than the tolerance."""
    if tolerance == 0 or len(likelihoods) < 3 * SWEEPS_PER_ROUND:
        return False
    last_round = np.mean(likelihoods[-SWEEPS_PER_ROUND:])
    round_before = np.mean(likelihoods[-2 * SWEEPS_PER_ROUND : -SWEEPS_PER_ROUND])
    return bool(last_round - round_before < tolerance)


@dataclass(frozen=True)
class TpmState:
    """The state of a `TpmChain` between rounds."""

    topics: Ids  # [phrases]
    priors: Priors
    counts: Counts = NO_COUNTS  # empty until the phrases have been seated
    earlier: tuple[Counts, ...] = ()  # the seatings of the rounds before, the latest first

    def to_arrays(self) -> Arrays:
        """Returns the arrays that a checkpoint stores."""
        arrays: Arrays = {"topics": self.topics, **self.priors.to_arrays()}
        arrays |= self.counts.to_arrays()
        for number, counts in enumerate(self.earlier):
            arrays[f"earlier {number}"] = np.stack(list(counts.to_arrays().values()))
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Reads what `to_arrays` wrote."""
        earlier = tuple(Counts(*arrays[name]) for name in sorted(arrays) if "earlier" in name)
        return cls(
            arrays["topics"], Priors.from_arrays(arrays), Counts.from_arrays(arrays), earlier
        )


class TpmChain:
    """TPM's sampler as a `Chain`. With another `word_prior` it samples LDA or PhraseLDA."""

    def __init__(
        self,
        corpus: PhraseCorpus,
        word_prior: WordPrior,
        threads: int,
        device: str | None,
        samples: int = 1,
        is_seed: Mask | None = None,
    ) -> None:
        """Its state keeps the seatings of the last `samples` rounds.

        `is_seed` marks the phrases that are a user's seeds. Their topics are closed: the sweeps
        give them an α of almost 0, so that no note without a seed can enter them.
        """
        self._is_seed = np.zeros(len(corpus.dishes), bool) if is_seed is None else is_seed
        self._samples = samples
        self._corpus = corpus
        self._word_prior = word_prior
        self._threads = threads
        self._device = device
        self.word_count = corpus.word_count

    def start(self, state: Arrays, generator: np.random.Generator) -> None:
        """Builds the sampler from a state."""
        initial = TpmState.from_arrays(state)
        self._seatings = (initial.counts, *initial.earlier) if len(initial.counts.node) else ()
        self._priors = initial.priors
        self._closed_topics = np.unique(initial.topics[self._is_seed])
        self._sampler = new_sampler(
            self._corpus,
            initial.topics,
            self._priors_for_sweeps(),
            generator,
            threads=self._threads,
            device=self._device,
            counts=initial.counts,
        )

    def reseed(self, generator: np.random.Generator) -> None:
        """Takes the random numbers of the coming sweeps from this generator."""
        self._sampler.reseed(generator)

    def sweep(self) -> float:
        """Resamples the whole corpus once, and returns its log-likelihood."""
        return self._sampler.sweep()

    def end_round(self, generator: np.random.Generator) -> Arrays:
        """Resamples α and the prior of the words, and returns the state."""
        topics = self._sampler.topics
        counts = self._sampler.counts()
        priors = self._priors
        alpha = resample_alpha(priors.alpha, topics, self._corpus.note_starts, generator)
        priors = replace(priors, alpha=alpha)
        priors = self._word_prior.update(self._corpus.ngrams.tree, counts, priors, generator)
        self._priors = priors
        self._sampler.set_priors(self._priors_for_sweeps())
        self._seatings = (counts, *self._seatings)[: self._samples]
        return TpmState(topics, priors, counts, self._seatings[1:]).to_arrays()

    def _priors_for_sweeps(self) -> Priors:
        alpha = self._priors.alpha.copy()
        alpha[self._closed_topics] = _CLOSED_ALPHA
        return replace(self._priors, alpha=alpha)
