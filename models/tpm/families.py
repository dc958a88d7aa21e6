"""The Pitman-Yor core as a chain, and the families of priors that make models of it."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from clintopics.models.checkpoints import Arrays
from clintopics.models.notes import Ids, Reals
from clintopics.models.tpm.counts import NO_COUNTS, Counts, Priors
from clintopics.models.tpm.dirichlet import fit_word_prior, resample_alpha
from clintopics.models.tpm.pitman_yor import resample_priors
from clintopics.models.tpm.sampler import Phrases, new_sampler
from clintopics.models.tpm.tree import DEEPEST, Tree

_FIRST_DISCOUNT, _FIRST_CONCENTRATION = 0.5, 10.0
_NO_CONTEXT = 1e15  # a concentration at which a restaurant passes every word to its parent


class Family(NamedTuple):
    """The priors of a topic's words."""

    first: Callable[[Priors], Priors]  # from word LDA's
    next: Callable[[Tree, Counts, Priors, np.random.Generator], Priors]


def first_priors(alpha: Reals) -> Priors:
    depths = DEEPEST + 1
    return Priors(alpha, np.full(depths, _FIRST_DISCOUNT), np.full(depths, _FIRST_CONCENTRATION))


def _without_contexts(lda: Priors) -> Priors:
    concentration = np.append(lda.concentration, np.full(DEEPEST, _NO_CONTEXT))
    return Priors(lda.alpha, np.zeros(DEEPEST + 1), concentration)


def _refit_root(tree: Tree, counts: Counts, priors: Priors, _: np.random.Generator) -> Priors:
    at_root, concentration = counts.node < tree.words, priors.concentration.copy()
    concentration[0] = fit_word_prior(
        concentration[0], counts.topic[at_root], counts.customers[at_root], tree.words
    )
    return replace(priors, concentration=concentration)


PITMAN_YOR = Family(lambda lda: first_priors(lda.alpha), resample_priors)
DIRICHLET = Family(_without_contexts, _refit_root)
FIXED = Family(lambda priors: priors, lambda tree, counts, priors, generator: priors)


@dataclass(frozen=True)
class Seated:
    topics: Ids  # [phrases]
    priors: Priors
    counts: Counts = NO_COUNTS  # until the phrases have been seated

    def arrays(self) -> Arrays:
        return {"topics": self.topics, **vars(self.priors), **vars(self.counts)}

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        priors, counts = ([arrays[f.name] for f in fields(kind)] for kind in (Priors, Counts))
        return cls(arrays["topics"], Priors(*priors), Counts(*counts))


class RestaurantChain:
    def __init__(self, corpus: Phrases, family: Family, threads: int, device: str | None) -> None:
        self._corpus, self._family, self._threads, self._device = corpus, family, threads, device
        self.words = int(corpus.word_starts[-1])

    def open(self, state: Arrays, generator: np.random.Generator) -> None:
        seated = Seated.of(state)
        self._sampler = new_sampler(
            self._corpus,
            seated.topics,
            seated.priors,
            generator,
            threads=self._threads,
            device=self._device,
            counts=seated.counts,
        )

    def reseed(self, generator: np.random.Generator) -> None:
        self._sampler.reseed(generator)

    def sweep(self) -> float:
        return self._sampler.sweep()

    def end_round(self, generator: np.random.Generator) -> Arrays:
        sampler, corpus = self._sampler, self._corpus
        topics, counts, priors = sampler.topics, sampler.counts(), sampler.priors
        alpha = resample_alpha(priors.alpha, topics, corpus.note_starts, generator)
        priors = replace(priors, alpha=alpha)
        sampler.set_priors(self._family.next(corpus.ngrams.tree, counts, priors, generator))
        return Seated(topics, sampler.priors, counts).arrays()
