"""Runs any Gibbs sampler in rounds of sweeps, until its likelihood levels off.

Each round draws from a generator of its own, so a chain that resumes ends as if it had not stopped.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from clintopics.models.checkpoints import Arrays
from clintopics.models.interface import History, Runtime

ROUND = 50  # sweeps between draws of the priors


class Chain(Protocol):
    words: int

    def open(self, state: Arrays, generator: np.random.Generator) -> None: ...

    def reseed(self, generator: np.random.Generator) -> None: ...

    def sweep(self) -> float:
        """Returns a log-likelihood."""

    def end_round(self, generator: np.random.Generator) -> Arrays:
        """Redraws the priors, and returns the state."""


@dataclass(frozen=True)
class Plan:
    name: str
    first: Callable[[np.random.Generator], Arrays]  # makes the state to start from
    sweeps: int
    tolerance: float = 0.0
    perplexity: Callable[[Arrays], float] | None = None  # on the validation notes


def run_chain(chain: Chain, plan: Plan, runtime: Runtime) -> tuple[Arrays, History]:
    def generator(step: int) -> np.random.Generator:
        return np.random.default_rng([runtime.seed, step, *plan.name.encode()])

    history, checkpoint = History(), runtime.checkpoint.within(plan.name)
    state, saved = checkpoint.load() or (plan.first(generator(0)), {})
    likelihoods, seconds = saved.get("likelihoods", []), saved.get("seconds", [])
    history.restore(saved.get("curves", {}))
    opened = False
    while len(seconds) < plan.sweeps and not _levelled_off(likelihoods, plan.tolerance):
        if not opened:
            chain.open(state, generator(1))
            opened = True
        draws = generator(2 + len(seconds))
        chain.reseed(draws)
        for _ in range(min(ROUND, plan.sweeps - len(seconds))):
            started = time.perf_counter()
            likelihoods.append(chain.sweep() / chain.words)
            seconds.append(time.perf_counter() - started)
            runtime.report(len(seconds) / plan.sweeps, f"{plan.name} {len(seconds)}")
        state = chain.end_round(draws)
        history.add(len(seconds), train_log_likelihood=float(np.mean(likelihoods[-ROUND:])))
        if plan.perplexity:
            history.add(len(seconds), valid_perplexity=plan.perplexity(state))
        checkpoint.save(state, likelihoods=likelihoods, seconds=seconds, curves=history.curves)
    if seconds:  # the first sweep's time may be the compiler's
        history.words_per_second = chain.words / float(np.mean(seconds[1:] or seconds))
    return state, history


def _levelled_off(likelihoods: list[float], tolerance: float) -> bool:
    if not tolerance or len(likelihoods) < 3 * ROUND:
        return False
    gain = np.mean(likelihoods[-ROUND:]) - np.mean(likelihoods[-2 * ROUND : -ROUND])
    return bool(gain < tolerance)
