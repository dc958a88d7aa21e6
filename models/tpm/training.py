"""Trains the Gibbs models, from a cold or a warm start.

`Trainer` strings runs of a chain together. They appear in the progress display and among the
checkpoints under these names:

    cold start:  "factorising", or else "word LDA" and perhaps "kept topics"; then "sweep"
    warm start:  "trying new topics" if some words are bursting, then "sweep"
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import Generic, TypeVar

import numpy as np

from clintopics.models.checkpoints import Arrays
from clintopics.models.factors import Start, start_from_factors
from clintopics.models.hyperparameters import (
    GibbsHyperparameters,
    TpmHyperparameters,
    usual_warm_sweeps,
)
from clintopics.models.interface import History, Model, Runtime
from clintopics.models.notes import Ids, Mask, Notes, Phrase, Reals
from clintopics.models.themes import are_coherent, bursting, cheapest_merge
from clintopics.models.tpm.anchors import (
    Anchors,
    anchor_topics,
    seed_anchors,
    with_companions,
    without_intruders,
)
from clintopics.models.tpm.chains import SWEEPS_PER_ROUND, Plan, TpmChain, TpmState, run_chain
from clintopics.models.tpm.counts import Counts, Extras, Ngrams, PhraseCorpus, Priors, pool
from clintopics.models.tpm.priors import WordPrior, lda_priors, resample_alpha
from clintopics.models.tpm.sampler import sampling_device
from clintopics.models.tpm.word_lda import coherent_word_lda

TrainedModel = TypeVar("TrainedModel", bound=Model)

# Ours, in TPM's default profile. They were chosen on the corpora of topic_quality.py.
_SWEEPS_BETWEEN_SAMPLES = 10
_SAMPLES = 10  # the last seatings, whose mean is the model
_ALPHA_FACTOR = 2.5

_LDA_SWEEP_COST = 0.7  # of a TPM sweep; only for estimating the time left
_MOST_VALIDATION_WORDS = 100_000  # for the curve
_TRIAL_SWEEPS = 20
_TOPICS_PER_SPARE = 30


@dataclass
class Trainer(Generic[TrainedModel]):
    """Trains one of the models that `TpmChain` can sample."""

    build_model: Callable[[Ngrams, Counts, Priors, Extras], TrainedModel]
    word_prior: WordPrior
    train: Notes  # already cut into the model's phrases
    valid: Notes
    hyperparameters: GibbsHyperparameters
    runtime: Runtime
    _anchors: Anchors = field(default_factory=dict)  # with the topics that they start in
    _a_seed_of: dict[str, Phrase] = field(default_factory=dict)  # each seeded topic, by its name
    _seed_topics: Ids = field(init=False)  # [phrases]: where a seed starts, and -1 for the rest

    def fit_cold(self) -> tuple[TrainedModel, History]:
        """Trains from scratch. The seeded topics are the last."""
        settings = self.hyperparameters
        topic_count = settings.topic_count(len(self.train.words), len(self.train))
        free_count = max(1, topic_count - len(self.train.seeds))
        seeded = {name: free_count + number for number, name in enumerate(self.train.seeds)}
        if not (self._is_ours and settings.start_iterations):
            return self._fit_from_lda(free_count, seeded)

        start = self._start_from_factors(free_count)
        self._set_anchors(start.anchors, seeded)
        priors = lda_priors(free_count, self.train.vocabulary_size)

        def initial_state(generator: np.random.Generator) -> Arrays:
            state = self._cold_state(start.topics, priors, seeded)
            note_starts = self.train.note_starts
            alpha = resample_alpha(state.priors.alpha, state.topics, note_starts, generator)
            return replace(state, priors=replace(state.priors, alpha=alpha)).to_arrays()

        return self._sample(initial_state, settings.iterations, start_share=0.2)

    def fit_warm(
        self,
        draw_start: Callable[[np.random.Generator], TpmState],
        fresh: Mask,
        anchors: Anchors,
        seeded: dict[str, int],
    ) -> tuple[TrainedModel, History]:
        """Trains on from the state that `draw_start` draws under an earlier model.

        `anchors` and `seeded` are that model's. If words are bursting in the `fresh` notes, they
        first get the chance to win a topic.
        """
        assert isinstance(self.hyperparameters, TpmHyperparameters)
        sweeps = self.hyperparameters.warm_sweeps(len(self.train.words))
        trial_sweeps = min(_TRIAL_SWEEPS, usual_warm_sweeps(len(self.train.words)))
        start_share = trial_sweeps / (trial_sweeps + sweeps)
        self._set_anchors(anchors, seeded)

        def initial_state(generator: np.random.Generator) -> Arrays:
            state = draw_start(generator)
            topics = without_intruders(
                state.topics, self._seed_topics, self.train, state.priors.topic_count, generator
            )
            state = replace(state, topics=self._with_anchors(topics))
            last_words = self.train.phrase_starts[1:] - 1
            is_bursting = bursting(self.train, fresh)[last_words]  # [phrases]
            is_bursting &= ~self._corpus.anchored[self._corpus.dishes]
            if is_bursting.any():
                runtime = self.runtime.during(0, start_share)
                state = self._try_new_topics(state, is_bursting, seeded, trial_sweeps, runtime)
            return state.to_arrays()

        return self._sample(initial_state, sweeps, start_share)

    def _start_from_factors(self, topic_count: int) -> Start:
        """Factorises the notes, unless a checkpoint has the result."""
        checkpoint = self.runtime.checkpoint.within("factorising")
        if saved := checkpoint.load():
            arrays, values = saved
            return Start(arrays["topics"], {tuple(one): topic for one, topic in values["anchors"]})

        self.runtime.progress(0, "factorising")
        generator = np.random.default_rng(self.runtime.seed)
        passes = self.hyperparameters.start_iterations
        start = start_from_factors(self.train, topic_count, passes, generator)
        checkpoint.save({"topics": start.topics}, anchors=list(start.anchors.items()))
        return start

    def _fit_from_lda(
        self, free_count: int, seeded: dict[str, int]
    ) -> tuple[TrainedModel, History]:
        """Starts each phrase in the topic that LDA gave one of its words."""
        train = self.train
        settings = self.hyperparameters
        start_cost = _LDA_SWEEP_COST * settings.start_iterations
        start_share = start_cost / (start_cost + settings.iterations)
        self._set_anchors({}, seeded)

        def initial_state(generator: np.random.Generator) -> Arrays:
            lda = coherent_word_lda(
                train,
                free_count,
                candidate_count=round(settings.candidates * free_count),
                sweeps=settings.start_iterations,
                runtime=self.runtime.during(0, start_share),
                device=self._device,
            )
            one_word_of_each = generator.integers(train.phrase_starts[:-1], train.phrase_starts[1:])
            return self._cold_state(lda.topics[one_word_of_each], lda.priors, seeded).to_arrays()

        return self._sample(initial_state, settings.iterations, start_share)

    def _cold_state(self, topics: Ids, lda: Priors, seeded: dict[str, int]) -> TpmState:
        """Adds the seeded topics to a start that has only the others, and places the anchors."""
        topics = self._with_anchors(with_companions(topics, self._seed_topics, self.train))
        alpha = np.append(lda.alpha, [lda.alpha.min()] * len(seeded))
        return TpmState(topics, self.word_prior.initial(replace(lda, alpha=alpha)))

    def _set_anchors(self, anchors: Anchors, seeded: dict[str, int]) -> None:
        phrases, phrase_ids = self._phrases
        seeds = seed_anchors(self.train, phrases, seeded)
        self._seed_topics = anchor_topics(seeds, phrases)[phrase_ids]
        self._anchors = {phrase: anchors[phrase] for phrase in phrases if phrase in anchors} | seeds
        self._a_seed_of = {
            name: phrase
            for name, topic in seeded.items()
            for phrase in seeds
            if seeds[phrase] == topic
        }

    def _with_anchors(self, topics: Ids) -> Ids:
        phrases, phrase_ids = self._phrases
        anchored = anchor_topics(self._anchors, phrases)[phrase_ids]
        return np.where(anchored >= 0, anchored, topics).astype(np.int32)

    def _sample(
        self,
        initial_state: Callable[[np.random.Generator], Arrays],
        sweeps: int,
        start_share: float,
    ) -> tuple[TrainedModel, History]:
        """Runs the main chain. `start_share` is the share of the time that its start takes."""

        judged = self.valid.sample(_MOST_VALIDATION_WORDS)

        def valid_perplexity(state: Arrays) -> float:
            return self._model(state).log_probabilities(judged).perplexity()

        tolerance = self.hyperparameters.tolerance
        round_sweeps = _SWEEPS_BETWEEN_SAMPLES if self._is_ours else SWEEPS_PER_ROUND
        plan = Plan("sweep", initial_state, sweeps, tolerance, valid_perplexity, round_sweeps)
        state, history = run_chain(self._new_chain(), plan, self.runtime.during(start_share, 1))
        return self._model(state), replace(history, device=self._device or "cpu")

    def _try_new_topics(
        self,
        state: TpmState,
        is_bursting: Mask,
        seeded: dict[str, int],
        sweeps: int,
        runtime: Runtime,
    ) -> TpmState:
        """Gives the bursting phrases spare topics, sweeps, and merges back to K topics."""
        topic_count = state.priors.topic_count
        spare_count = ceil(topic_count / _TOPICS_PER_SPARE)
        spare_topics = topic_count + self.train.phrase_notes % spare_count
        topics = np.where(is_bursting, spare_topics, state.topics).astype(np.int32)
        alpha = np.append(state.priors.alpha, [state.priors.alpha.min()] * spare_count)
        with_spares = TpmState(topics, replace(state.priors, alpha=alpha))

        plan = Plan("trying new topics", lambda _: with_spares.to_arrays(), sweeps)
        arrays, _ = run_chain(self._new_chain(), plan, runtime)
        tried = TpmState.from_arrays(arrays)
        word_weights = self._model(arrays).word_weights()

        # The phrases of an incoherent spare go back, which leaves it empty and so merged first.
        is_coherent = are_coherent(word_weights[topic_count:], self.train)
        refused = topic_count + np.flatnonzero(~is_coherent)
        topics = np.where(np.isin(tried.topics, refused), state.topics, tried.topics)
        word_weights[refused] = 0
        fixed = list(seeded.values())
        return _merge_topics(replace(tried, topics=topics), word_weights, topic_count, fixed)

    @property
    def _is_ours(self) -> bool:
        settings = self.hyperparameters
        if not isinstance(settings, TpmHyperparameters):
            return False
        return settings.profile == "default" and settings.candidates == 1

    @cached_property
    def _phrases(self) -> tuple[list[Phrase], Ids]:
        return self.train.distinct_phrases()

    @cached_property
    def _corpus(self) -> PhraseCorpus:
        return PhraseCorpus.from_phrases(self.train, self._anchors)

    @cached_property
    def _device(self) -> str | None:
        backend = self.hyperparameters.backend
        return sampling_device(backend, self.runtime.device, len(self.train.words))

    def _new_chain(self) -> TpmChain:
        samples = _SAMPLES if self._is_ours else 1
        is_seed = self._seed_topics >= 0
        threads = self.runtime.threads
        return TpmChain(self._corpus, self.word_prior, threads, self._device, samples, is_seed)

    def _model(self, arrays: Arrays) -> TrainedModel:
        """Builds a state's model. Merges renumber topics, so the anchors' are read from it."""
        state = TpmState.from_arrays(arrays)
        corpus = self._corpus
        topic_of_dish = np.zeros(len(corpus.anchored), np.int32)
        topic_of_dish[corpus.dishes] = state.topics
        anchors = {one: int(topic_of_dish[corpus.ngrams.dishes[one]]) for one in self._anchors}
        extras = Extras(
            samples=1 + len(state.earlier),
            alpha_factor=_ALPHA_FACTOR if self._is_ours else 1.0,
            anchors=anchors,
            seeded={name: anchors[seed] for name, seed in self._a_seed_of.items()},
        )
        counts = pool([state.counts, *state.earlier])
        return self.build_model(corpus.ngrams, counts, state.priors, extras)


def _merge_topics(
    state: TpmState, word_weights: Reals, topic_count: int, seeded: list[int]
) -> TpmState:
    """Merges the topics that are least missed, but no seeded one, until `topic_count` are left."""
    alpha = state.priors.alpha
    new_numbers = np.arange(len(alpha))  # of each topic as it was
    is_spare = new_numbers >= topic_count
    while len(alpha) > topic_count:
        kept, merged = cheapest_merge(word_weights, is_spare, new_numbers[seeded].tolist())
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
