"""What every sampler offers, and the one for the CPU."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from clintopics.models.notes import Ids, Ints, Notes
from clintopics.models.tpm import gibbs
from clintopics.models.tpm.counts import NO_COUNTS, Counts, Priors
from clintopics.models.tpm.draws import new_state
from clintopics.models.tpm.parallel import ThreadedSweep
from clintopics.models.tpm.restaurants import counts_of, new_seating
from clintopics.models.tpm.stirling import Closing, closing_for
from clintopics.models.tpm.tree import Ngrams
from clintopics.models.tpm.weights import new_scratch

_FEWEST_WORDS_A_THREAD = 50_000  # with fewer, waiting costs more than threads save
_FEWEST_WORDS_FOR_A_GPU = 5_000_000
_MOST_THREADS = 24  # their lists of moves grow with the square of this
_SWEEPS_BETWEEN_CHECKS = 10


@dataclass(frozen=True)
class Phrases:
    """A corpus as a sampler reads it."""

    ngrams: Ngrams
    dishes: Ids  # [phrases]: the dish of each phrase's last word, which names the whole phrase
    note_starts: Ints  # into those
    word_starts: Ints

    @classmethod
    def of(cls, notes: Notes) -> Self:
        phrases, numbers = notes.distinct_phrases()
        ngrams = Ngrams(phrases, notes.vocabulary_size)
        dishes = np.array([ngrams.dishes[phrase] for phrase in phrases], np.int32)[numbers]
        return cls(ngrams, dishes, notes.note_starts, notes.word_starts)

    @classmethod
    def of_words(cls, notes: Notes) -> Self:
        starts = notes.word_starts
        return cls(Ngrams([], notes.vocabulary_size), notes.words, starts, starts)

    def log_normaliser(self, priors: Priors) -> float:
        """What the log of each phrase's summed weights exceeds its log-likelihood by, summed."""
        sizes = np.diff(self.note_starts)
        return float(sizes[sizes > 0] @ np.log(sizes[sizes > 0] - 1 + priors.alpha.sum()))


class Sampler(Protocol):
    priors: Priors

    @property
    def topics(self) -> Ids:
        """Of each phrase."""

    def sweep(self) -> float:
        """Returns the log-likelihood of each phrase given all the others, summed."""

    def counts(self) -> Counts: ...

    def set_priors(self, priors: Priors) -> None: ...

    def reseed(self, generator: np.random.Generator) -> None: ...


class CpuSampler:
    """Exact on one thread."""

    _closing: Closing
    _sweeps: int

    def __init__(
        self,
        corpus: Phrases,
        topics: Ids,
        priors: Priors,
        generator: np.random.Generator,
        threads: int = 1,
        counts: Counts = NO_COUNTS,
    ) -> None:
        """`topics` holds each phrase's first topic, and may be changed in place. Without the
        `counts` that go with them, the phrases are seated."""
        self._corpus, tree = corpus, corpus.ngrams.tree
        self._tokens = gibbs.Tokens(corpus.dishes, topics, corpus.note_starts)
        self._state = new_state(generator)
        threads = max(
            1, min(threads, _MOST_THREADS, int(corpus.word_starts[-1]) // _FEWEST_WORDS_A_THREAD)
        )
        self._scratches = [
            new_scratch(len(priors.alpha), corpus.ngrams.longest) for _ in range(threads)
        ]
        self._threaded = None
        if threads > 1:
            self._threaded = ThreadedSweep(self._tokens, corpus.ngrams, self._scratches, generator)
        self._uses = corpus.ngrams.uses(corpus.dishes)
        self.seating = new_seating(tree, counts, priors, self._uses)
        if not len(counts.node):
            gibbs.seat_all(self.seating, self._tokens, self._scratches[0], self._state)
        self.set_priors(priors)

    @property
    def topics(self) -> Ids:
        return self._threaded.topics() if self._threaded else self._tokens.topics

    def sweep(self) -> float:
        self._sweeps += 1
        if self._sweeps % _SWEEPS_BETWEEN_CHECKS == 0 and not self._closing.covers(
            *self._largest()
        ):
            self._closing = closing_for(self.priors.discount, *self._largest())
        if self._threaded:
            log_weight = self._threaded(self.seating, self._closing)
        else:
            whole = self._tokens, self._tokens.note_starts, 1
            own = self._scratches[0], self._state
            log_weight = gibbs.sweep(self.seating, self._closing, *whole, *own)
        return log_weight - self._normaliser

    def counts(self) -> Counts:
        return counts_of(self.seating)

    def set_priors(self, priors: Priors) -> None:
        self.priors, self._normaliser = priors, self._corpus.log_normaliser(priors)
        self._sweeps = 0
        self.seating = new_seating(self.seating.tree, self.counts(), priors, self._uses)
        self._closing = closing_for(priors.discount, *self._largest())
        for scratch in self._scratches:
            scratch.alpha[: len(priors.alpha)] = priors.alpha

    def reseed(self, generator: np.random.Generator) -> None:
        for state in self._threaded.states if self._threaded else [self._state]:
            state[:] = new_state(generator)

    def _largest(self) -> tuple[int, int]:
        """The most customers and tables of any dish."""
        root, deep = self.seating.root.counts, self.seating.dishes.entries
        customers, tables = (max(root[..., i].max(), deep[:, i + 1].max(initial=0)) for i in (0, 1))
        return int(customers), int(tables)


def sampling_device(backend: str, device: str, words: int) -> str | None:
    """torch's device for a corpus of this size, or None for the compiled sampler."""
    small = device == "cpu" or (device == "auto" and words < _FEWEST_WORDS_FOR_A_GPU)
    if backend == "numba" or (backend == "auto" and small):
        return None
    from clintopics.models.devices import choose_device  # imports torch

    chosen = choose_device(device)
    return str(chosen) if backend == "torch" or chosen.type == "cuda" else None


def new_sampler(
    corpus: Phrases,
    topics: Ids,
    priors: Priors,
    generator: np.random.Generator,
    *,
    threads: int,
    device: str | None,
    counts: Counts = NO_COUNTS,
) -> Sampler:
    """`device` is torch's; None is the compiled sampler."""
    if device is None:
        return CpuSampler(corpus, topics, priors, generator, threads, counts)
    from clintopics.models.tpm.torch_sampler import TorchSampler  # imports torch

    if not len(counts.node):
        counts = CpuSampler(corpus, topics, priors, generator).counts()
    sampler = TorchSampler(corpus, topics, priors, counts, threads=threads, device=device)
    sampler.reseed(generator)
    return sampler
