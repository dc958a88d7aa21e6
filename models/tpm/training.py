"""Trains the Gibbs models: where a chain starts, how it runs, and when it stops.

`run_chain` runs any Gibbs sampler in rounds of sweeps. `Trainer` strings such runs together. They
appear in the progress display and among the checkpoints under these names:

    cold start:  "word LDA", then "kept topics", then "sweep"
    warm start:  "trying new topics" if some words are bursting, then "sweep"
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from clintopics.models.analysis import coherence
from clintopics.models.analysis.matching import similarities
from clintopics.models.analysis.ranking import top_terms
from clintopics.models.checkpoints import Arrays
from clintopics.models.hyperparameters import GibbsHyperparameters
from clintopics.models.interface import History, Model, Runtime
from clintopics.models.notes import Ids, Ints, Mask, Notes, Reals
from clintopics.models.themes import bursting, cheapest_merge
from clintopics.models.tpm.counts import NO_COUNTS, Counts, Ngrams, PhraseCorpus, Priors
from clintopics.models.tpm.inference import draw_topics
from clintopics.models.tpm.priors import FIXED, INITIAL_BETA, WordPrior, lda_priors, resample_alpha
from clintopics.models.tpm.sampler import new_sampler, sampling_device

TrainedModel = TypeVar("TrainedModel", bound=Model)

SWEEPS_PER_ROUND = 50

_LDA_SWEEP_COST = 0.7  # of a TPM sweep; only for estimating the time left
_SETTLING_PART = 6  # one in so many of word LDA's sweeps comes after the choice of topics
_DUPLICATE_SIMILARITY = 0.5
_TRIAL_SWEEPS = 20
_TOPICS_PER_SPARE = 30


# Running a chain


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
    tolerance: float = 0.0  # stop once a round gains less log-likelihood a word; 0 never stops
    valid_perplexity: Callable[[Arrays], float] | None = None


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
        for _ in range(min(SWEEPS_PER_ROUND, plan.sweeps - done)):
            started = time.perf_counter()
            likelihoods.append(chain.sweep() / chain.word_count)
            seconds.append(time.perf_counter() - started)
            done += 1
            runtime.progress(done / plan.sweeps, f"{plan.name} {done}")

        state = chain.end_round(generator)
        history.add(done, train_log_likelihood=float(np.mean(likelihoods[-SWEEPS_PER_ROUND:])))
        if plan.valid_perplexity:  # only the main chain has one, and its curves are the model's
            history.add(done, valid_perplexity=plan.valid_perplexity(state))
            runtime.show_curves(history.curves)
        checkpoint.save(state, likelihoods=likelihoods, seconds=seconds, curves=history.curves)

    if seconds:
        timed = seconds[1:] or seconds  # the first sweep may have included compiling
        history.words_per_second = chain.word_count / float(np.mean(timed))
    return state, history


def _has_converged(likelihoods: list[float], tolerance: float) -> bool:
    """Tells whether the last of at least three rounds gained less than the tolerance."""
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

    def to_arrays(self) -> Arrays:
        """Returns the arrays that a checkpoint stores."""
        return {"topics": self.topics, **self.priors.to_arrays(), **self.counts.to_arrays()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Reads what `to_arrays` wrote."""
        return cls(arrays["topics"], Priors.from_arrays(arrays), Counts.from_arrays(arrays))


class TpmChain:
    """TPM's sampler as a `Chain`. With another `word_prior` it samples LDA or PhraseLDA."""

    def __init__(
        self, corpus: PhraseCorpus, word_prior: WordPrior, threads: int, device: str | None
    ) -> None:
        self._corpus = corpus
        self._word_prior = word_prior
        self._threads = threads
        self._device = device
        self.word_count = corpus.word_count

    def start(self, state: Arrays, generator: np.random.Generator) -> None:
        """Builds the sampler from a state."""
        initial = TpmState.from_arrays(state)
        self._sampler = new_sampler(
            self._corpus,
            initial.topics,
            initial.priors,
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
        priors = self._sampler.priors
        alpha = resample_alpha(priors.alpha, topics, self._corpus.note_starts, generator)
        priors = replace(priors, alpha=alpha)
        priors = self._word_prior.update(self._corpus.ngrams.tree, counts, priors, generator)
        self._sampler.set_priors(priors)
        return TpmState(topics, priors, counts).to_arrays()


# Cold and warm starts


@dataclass
class Trainer(Generic[TrainedModel]):
    """Trains one of the models that `TpmChain` can sample."""

    build_model: Callable[[Ngrams, Counts, Priors], TrainedModel]
    word_prior: WordPrior
    train: Notes  # already cut into the model's phrases
    valid: Notes
    hyperparameters: GibbsHyperparameters
    runtime: Runtime

    def fit_cold(self) -> tuple[TrainedModel, History]:
        """Trains from scratch, starting from LDA on the words.

        A phrase seldom leaves its first topic, so each starts in the topic that LDA gave one of its
        words.
        """
        train = self.train
        settings = self.hyperparameters
        topic_count = settings.topic_count(len(train.words))
        start_cost = _LDA_SWEEP_COST * settings.start_iterations
        start_share = start_cost / (start_cost + settings.iterations)

        def initial_state(generator: np.random.Generator) -> Arrays:
            lda = coherent_word_lda(
                train,
                topic_count,
                candidate_count=round(settings.candidates * topic_count),
                sweeps=settings.start_iterations,
                runtime=self.runtime.during(0, start_share),
                device=self._device,
            )
            one_word_of_each = generator.integers(train.phrase_starts[:-1], train.phrase_starts[1:])
            priors = self.word_prior.initial(lda.priors)
            return TpmState(lda.topics[one_word_of_each], priors).to_arrays()

        return self._sample(initial_state, settings.iterations, start_share)

    def fit_warm(
        self, draw_start: Callable[[np.random.Generator], TpmState], fresh: Mask, sweeps: int
    ) -> tuple[TrainedModel, History]:
        """Trains on from the state that `draw_start` draws under an earlier model.

        If words are bursting in the `fresh` notes, they first get the chance to win a topic.
        """
        start_share = _TRIAL_SWEEPS / (_TRIAL_SWEEPS + sweeps)

        def initial_state(generator: np.random.Generator) -> Arrays:
            state = draw_start(generator)
            last_words = self.train.phrase_starts[1:] - 1
            is_bursting = bursting(self.train, fresh)[last_words]  # [phrases]
            if is_bursting.any():
                runtime = self.runtime.during(0, start_share)
                state = self._try_new_topics(state, is_bursting, runtime)
            return state.to_arrays()

        return self._sample(initial_state, sweeps, start_share)

    def _sample(
        self,
        initial_state: Callable[[np.random.Generator], Arrays],
        sweeps: int,
        start_share: float,
    ) -> tuple[TrainedModel, History]:
        """Runs the main chain. `start_share` is the share of the time that its start takes."""

        def valid_perplexity(state: Arrays) -> float:
            return self._model(state).log_probabilities(self.valid).perplexity()

        tolerance = self.hyperparameters.tolerance
        plan = Plan("sweep", initial_state, sweeps, tolerance, valid_perplexity)
        state, history = run_chain(self._new_chain(), plan, self.runtime.during(start_share, 1))
        return self._model(state), replace(history, device=self._device or "cpu")

    def _try_new_topics(self, state: TpmState, is_bursting: Mask, runtime: Runtime) -> TpmState:
        """Gives the bursting phrases spare topics, sweeps, and merges back to K topics."""
        topic_count = state.priors.topic_count
        spare_count = ceil(topic_count / _TOPICS_PER_SPARE)
        note_of_phrase = np.repeat(np.arange(len(self.train)), np.diff(self.train.note_starts))
        spare_topics = topic_count + note_of_phrase % spare_count
        topics = np.where(is_bursting, spare_topics, state.topics).astype(np.int32)
        alpha = np.append(state.priors.alpha, [state.priors.alpha.min()] * spare_count)
        with_spares = TpmState(topics, replace(state.priors, alpha=alpha))

        plan = Plan("trying new topics", lambda _: with_spares.to_arrays(), _TRIAL_SWEEPS)
        arrays, _ = run_chain(self._new_chain(), plan, runtime)
        word_weights = self._model(arrays).word_weights()
        return _merge_topics(TpmState.from_arrays(arrays), word_weights, topic_count)

    @cached_property
    def _corpus(self) -> PhraseCorpus:
        return PhraseCorpus.from_phrases(self.train)

    @cached_property
    def _device(self) -> str | None:
        backend = self.hyperparameters.backend
        return sampling_device(backend, self.runtime.device, len(self.train.words))

    def _new_chain(self) -> TpmChain:
        return TpmChain(self._corpus, self.word_prior, self.runtime.threads, self._device)

    def _model(self, arrays: Arrays) -> TrainedModel:
        state = TpmState.from_arrays(arrays)
        return self.build_model(self._corpus.ngrams, state.counts, state.priors)


def _merge_topics(state: TpmState, word_weights: Reals, topic_count: int) -> TpmState:
    """Merges the topics that are least missed, spare or not, until `topic_count` are left."""
    alpha = state.priors.alpha
    new_numbers = np.arange(len(alpha))  # of each topic as it was
    is_spare = new_numbers >= topic_count
    while len(alpha) > topic_count:
        kept, merged = cheapest_merge(word_weights, is_spare)
        word_weights[kept] += word_weights[merged]
        alpha[kept] += alpha[merged]
        remaining = np.arange(len(alpha)) != merged
        word_weights = word_weights[remaining]
        alpha = alpha[remaining]
        is_spare = is_spare[remaining]
        new_numbers[new_numbers == merged] = kept
        new_numbers[new_numbers > merged] -= 1
    topics = new_numbers[state.topics].astype(np.int32)
    return TpmState(topics, replace(state.priors, alpha=alpha))


# The LDA on words that other models start from


def word_lda(
    notes: Notes, topic_count: int, sweeps: int, runtime: Runtime, device: str | None
) -> TpmState:
    """Fits LDA on words (Griffiths and Steyvers 2004) from random topics.

    It is TPM with phrases of one word, no discount, and a fixed concentration.
    """

    def initial_state(generator: np.random.Generator) -> Arrays:
        topics = generator.integers(topic_count, size=len(notes.words), dtype=np.int32)
        return TpmState(topics, lda_priors(topic_count, notes.vocabulary_size)).to_arrays()

    return _run_on_words(notes, Plan("word LDA", initial_state, sweeps), runtime, device)


def coherent_word_lda(
    notes: Notes,
    topic_count: int,
    *,
    candidate_count: int,
    sweeps: int,
    runtime: Runtime,
    device: str | None,
) -> TpmState:
    """Fits LDA on words with `candidate_count` topics, and keeps the most coherent of them.

    With just `topic_count` topics, LDA packs unrelated small themes into one, such as the nose and
    the teeth, and no later sweep parts them.
    """
    settling_sweeps = sweeps // _SETTLING_PART
    if candidate_count == topic_count or settling_sweeps == 0:
        return word_lda(notes, topic_count, sweeps, runtime, device)
    candidates_share = 1 - 1 / _SETTLING_PART

    def initial_state(generator: np.random.Generator) -> Arrays:
        first_part = runtime.during(0, candidates_share)
        candidates = word_lda(notes, candidate_count, sweeps - settling_sweeps, first_part, device)
        counts = np.zeros((candidate_count, notes.vocabulary_size))
        counts[candidates.counts.topic, candidates.counts.node] = candidates.counts.customers
        kept = _rank_by_coherence(counts, notes)[:topic_count]

        # Every word draws its topic again, from among those that are kept.
        smoothed = counts[kept].T + INITIAL_BETA  # [V, K]
        log_likelihoods = np.ascontiguousarray(np.log(smoothed / smoothed.sum(axis=0)))
        alpha = candidates.priors.alpha[kept]
        topics = draw_topics(log_likelihoods, notes.words, notes.word_starts, alpha, generator)
        return TpmState(topics, replace(candidates.priors, alpha=alpha)).to_arrays()

    plan = Plan("kept topics", initial_state, settling_sweeps)
    return _run_on_words(notes, plan, runtime.during(candidates_share, 1), device)


def _run_on_words(notes: Notes, plan: Plan, runtime: Runtime, device: str | None) -> TpmState:
    chain = TpmChain(PhraseCorpus.from_words(notes), FIXED, runtime.threads, device)
    arrays, _ = run_chain(chain, plan, runtime)
    return TpmState.from_arrays(arrays)


def _rank_by_coherence(counts: Reals, notes: Notes) -> Ints:
    """Orders the topics of `counts` [K, V] by their NPMI in the notes, the best first.

    A topic that is much like a better one comes after all those that are not.
    """
    all_words = np.ones(notes.vocabulary_size, bool)
    top_words = [words.tolist() for words, _ in top_terms(counts, all_words, coherence.TOP)]
    windows = coherence.WordWindows(top_words, coherence.NPMI_WINDOW, notes.vocabulary_size)
    windows.add(notes.words, notes.word_starts)
    scores = np.array([-np.inf if npmi is None else npmi for npmi in windows.npmi()])  # [K]
    order = np.argsort(-scores, kind="stable")

    similarity = similarities(counts[order], counts[order], np.arange(notes.vocabulary_size))
    is_duplicate = np.tril(similarity, -1).max(axis=1) >= _DUPLICATE_SIMILARITY
    return np.concatenate([order[~is_duplicate], order[is_duplicate]])
