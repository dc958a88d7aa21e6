"""Topical N-Grams (TNG; Wang, McCallum and Wei 2007), a topic model that finds its own phrases.

Each word of a note is generated in three draws:

1. A switch, from a distribution (prior δ) that belongs to the word before and that word's topic.
2. A topic, from the note's proportions θ (prior α).
3. The word. If the switch says unigram, it comes from the topic's distribution over words (prior
   β). If it says bigram, it comes from the topic's distribution after the word before (prior γ).

A phrase is a unigram and the bigrams that follow it. `tng_gibbs.py` has the sweep.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from clintopics.models.baselines import tng_gibbs
from clintopics.models.baselines.tng_gibbs import (
    BIGRAM,
    SCRATCH_ROWS,
    UNIGRAM,
    Switches,
    TngCounts,
    TngPriors,
    Tokens,
)
from clintopics.models.checkpoints import Arrays
from clintopics.models.compiled import Floats, new_random_state
from clintopics.models.hyperparameters import TngHyperparameters
from clintopics.models.interface import (
    History,
    PhraseWeights,
    Runtime,
    Scored,
    read_description,
    write_description,
)
from clintopics.models.notes import Ids, Ints, Notes, Phrase, Reals, spans, starts_of
from clintopics.models.tpm.chains import Plan, run_chain
from clintopics.models.tpm.inference import infer_proportions
from clintopics.models.tpm.priors import (
    INITIAL_ALPHA_SUM,
    INITIAL_BETA,
    fit_dirichlet_concentration,
    resample_alpha,
)


class _PairPredictions(NamedTuple):
    """The probability of the second word of each distinct pair in some notes, in every topic."""

    pair_ids: Ids  # [words]: each word with the one before it, as a row of the others
    likelihoods: Floats  # [pairs, 2, K]: as a unigram and as a bigram
    log_likelihoods: Reals  # [pairs, K]: summed over the switch, for inferring θ


@dataclass
class Tng:
    """A trained TNG: the counts of the last sweep, and the phrases that its switches formed."""

    counts: TngCounts
    priors: TngPriors
    pairs: Ints  # [P]: the sorted keys of the pairs that may be bigrams
    phrases: list[Phrase]
    phrase_counts: Floats  # [phrases, K]
    protocol: str = "completion-of-words"

    @staticmethod
    def fit(
        train: Notes, valid: Notes, hyperparameters: TngHyperparameters, runtime: Runtime
    ) -> tuple["Tng", History]:
        """Trains a model from random topics and switches, on one thread."""
        topic_count = hyperparameters.topic_count(len(train.words), len(train))
        switch_prior = [hyperparameters.unigram_prior, hyperparameters.bigram_prior]
        priors = TngPriors(
            alpha=np.full(topic_count, INITIAL_ALPHA_SUM / topic_count),
            unigram=INITIAL_BETA,
            bigram=INITIAL_BETA,
            switch=np.array(switch_prior, np.float64),
        )
        chain = TngChain(train)
        plan = Plan(
            name="sweep",
            initial_state=partial(chain.initial_state, priors),
            sweeps=hyperparameters.iterations,
            tolerance=hyperparameters.tolerance,
            valid_perplexity=lambda state: chain.model(state).log_probabilities(valid).perplexity(),
        )
        state, history = run_chain(chain, plan, runtime)
        return chain.model(state), history

    def topic_proportions(self, notes: Notes) -> Reals:
        """Infers θ [notes, K] from the whole of each note."""
        predictions = self._predict(notes)
        return self._infer_theta(predictions, notes.word_starts[:-1], notes.word_starts[1:])

    def log_probabilities(self, notes: Notes) -> Scored:
        """Scores the second half of each note, under the θ of the first half.

        The model is not told the phrases, so it sums over each word's switch.
        """
        edges = notes.halved().word_starts
        starts = edges[:-1:2].copy()  # [notes]: into the words
        middles = edges[1::2].copy()
        ends = edges[2::2]
        predictions = self._predict(notes)
        theta = self._infer_theta(predictions, starts, middles)

        bigram_probabilities = self._bigram_probabilities(self.counts.switches)  # [V, K]
        scores = np.empty(len(notes.words))
        scratch = np.empty(theta.shape[1])
        for note in range(len(notes)):
            whole_note = slice(starts[note], ends[note])
            tng_gibbs.score_note(
                predictions.likelihoods,
                predictions.pair_ids[whole_note],
                bigram_probabilities,
                notes.words[whole_note],
                theta[note],
                scratch,
                scores[whole_note],
            )
        scored = spans(middles, ends)
        return Scored(notes.words[scored], scores[scored], starts_of(ends - middles))

    def word_weights(self) -> Reals:
        """Returns [K, V]: the share of the training words that are word w in topic k."""
        counts = self.counts.unigrams.astype(np.float64)  # [V, K]
        second_words = self.pairs % len(counts)
        np.add.at(counts, second_words, self.counts.bigrams[:-1])
        return np.asarray(counts.T / counts.sum())

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        """Returns the model's own phrases, and their counts [K, phrases]."""
        return self.phrases, self.phrase_counts.T.astype(np.float64)

    def metadata_weights(self) -> None:
        """Returns None, since the model does not see metadata."""

    def save(self, folder: Path) -> None:
        """Writes the priors and phrases to model.json, and the counts to weights.safetensors."""
        priors = {name: value.tolist() for name, value in _priors_to_arrays(self.priors).items()}
        write_description(folder, {"model": "tng", "priors": priors, "phrases": self.phrases})
        arrays: Arrays = {
            "pairs": self.pairs,
            "phrase_uses": self.phrase_counts,
            "fresh": self.counts.unigrams,
            "totals": self.counts.unigram_totals,
            "continued": self.counts.bigrams,
            "after": self.counts.bigram_totals,
            "switches": self.counts.switches,
        }
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        """Reads a model that `save` wrote."""
        description = read_description(folder)
        arrays = load_file(folder / "weights.safetensors")
        counts = TngCounts(
            unigrams=arrays["fresh"],
            unigram_totals=arrays["totals"],
            bigrams=arrays["continued"],
            bigram_totals=arrays["after"],
            switches=arrays["switches"],
        )
        priors = _priors_from_arrays(description["priors"])
        phrases = [tuple(phrase) for phrase in description["phrases"]]
        return cls(counts, priors, arrays["pairs"], phrases, arrays["phrase_uses"])

    def _infer_theta(self, predictions: _PairPredictions, starts: Ints, ends: Ints) -> Reals:
        return infer_proportions(
            predictions.log_likelihoods, predictions.pair_ids, starts, ends, self.priors.alpha
        )

    def _bigram_probabilities(self, switches: Floats) -> Floats:
        """Turns counts [V, 2, K] of switches into the probabilities [V, K] of a bigram."""
        smoothed = switches + self.priors.switch[:, None]
        return np.asarray(smoothed[:, BIGRAM] / smoothed.sum(axis=1), np.float32)

    def _predict(self, notes: Notes) -> _PairPredictions:
        """Computes the probability of each word after the one before it."""
        counts = self.counts
        beta = self.priors.unigram
        gamma = self.priors.bigram
        vocabulary_size = len(counts.unigrams)

        keys = _pair_keys(notes)
        keys = np.where(keys < 0, notes.words - vocabulary_size, keys)  # as if after word -1
        keys, pair_ids = np.unique(keys, return_inverse=True)
        previous_words, words = np.divmod(keys, vocabulary_size)  # [pairs]

        unigrams = counts.unigrams[words]  # [pairs, K]
        as_unigram = (unigrams + beta) / (counts.unigram_totals + vocabulary_size * beta)
        bigrams = counts.bigrams[_pair_ids(keys.clip(min=-1), self.pairs)]  # [pairs, K]
        bigram_totals = counts.bigram_totals[previous_words]
        as_bigram = (bigrams + gamma) / (bigram_totals + vocabulary_size * gamma)

        # θ is inferred without the topic of the word before, so the switches of all are pooled.
        pooled = self._bigram_probabilities(counts.switches.sum(axis=2, keepdims=True))  # [V, 1]
        bigram_probability = pooled[previous_words] * (previous_words >= 0)[:, None]
        mixture = (1 - bigram_probability) * as_unigram + bigram_probability * as_bigram
        return _PairPredictions(
            pair_ids=pair_ids.astype(np.int32),
            likelihoods=np.stack([as_unigram, as_bigram], axis=1).astype(np.float32),
            log_likelihoods=np.log(mixture, dtype=np.float64),
        )


class TngChain:
    """TNG's sampler as a `Chain`.

    Only a pair of words from enough patients may be a bigram, so that the model holds no other.
    """

    def __init__(self, train: Notes) -> None:
        self._train = train
        self.word_count = len(train.words)
        keys = _pair_keys(train)
        distinct, rows = np.unique(keys, return_inverse=True)
        is_widespread = train.widespread(rows, np.arange(len(keys)), len(distinct))
        self._pairs = distinct[is_widespread & (distinct >= 0)]  # [P]
        self._pair_ids = _pair_ids(keys, self._pairs)  # [words]

    def initial_state(self, priors: TngPriors, generator: np.random.Generator) -> Arrays:
        """Draws a first state, with uniform topics and switches."""
        topics = generator.integers(len(priors.alpha), size=self.word_count, dtype=np.int32)
        may_be_bigram = self._pair_ids < len(self._pairs)
        switches = may_be_bigram & (generator.random(self.word_count) < 0.5)
        return tng_state(topics, switches.astype(np.int8), priors)

    def start(self, state: Arrays, generator: np.random.Generator) -> None:
        """Prepares to sweep from a state, whose topics and switches then change in place."""
        self.tokens, self._priors, self._counts = self._read_state(state)
        self._scratch = np.zeros((SCRATCH_ROWS, len(self._priors.alpha)), np.float32)
        self.reseed(generator)

    def reseed(self, generator: np.random.Generator) -> None:
        """Takes the random numbers of the coming sweeps from this generator."""
        self._random = new_random_state(generator)

    def sweep(self) -> float:
        """Resamples the whole corpus once, and returns its log-likelihood."""
        return tng_gibbs.sweep(self._counts, self._priors, self.tokens, self._scratch, self._random)

    def end_round(self, generator: np.random.Generator) -> Arrays:
        """Resamples α, fits β and γ, and returns the state."""
        priors = self._priors
        tokens = self.tokens
        size = self._train.vocabulary_size
        no_contexts = np.zeros(size, np.int64)
        first_words = self._pairs // size
        self._priors = TngPriors(
            alpha=resample_alpha(priors.alpha, tokens.topics, tokens.note_starts, generator),
            unigram=_fit_prior(priors.unigram, self._counts.unigrams, no_contexts, size),
            bigram=_fit_prior(priors.bigram, self._counts.bigrams, first_words, size),
            switch=priors.switch,
        )
        return tng_state(tokens.topics, tokens.switches, self._priors)

    def model(self, state: Arrays) -> Tng:
        """Builds the model of a state. A phrase is counted in the topic of its last word."""
        tokens, priors, counts = self._read_state(state)
        notes = self._train.cut_at(np.flatnonzero(tokens.switches == UNIGRAM))
        phrases, phrase_ids = notes.distinct_phrases()
        first_words = notes.phrase_starts[:-1]
        last_words = notes.phrase_starts[1:] - 1
        is_widespread = notes.widespread(phrase_ids.astype(np.int64), first_words, len(phrases))
        kept = [row for row in np.flatnonzero(is_widespread) if len(phrases[row]) > 1]

        ones = np.ones(len(phrase_ids))
        indices = (phrase_ids, tokens.topics[last_words])
        shape = (len(phrases), len(priors.alpha))
        phrase_counts = sparse.csr_array((ones, indices), shape, np.float32)[kept].toarray()
        return Tng(counts, priors, self._pairs, [phrases[row] for row in kept], phrase_counts)

    def _read_state(self, state: Arrays) -> tuple[Tokens, TngPriors, TngCounts]:
        train = self._train
        tokens = Tokens(
            words=train.words,
            pairs=self._pair_ids,
            topics=state["topics"],
            switches=state["continues"],
            note_starts=train.word_starts,
        )
        priors = _priors_from_arrays(state)
        counts = tng_gibbs.count(tokens, train.vocabulary_size, len(self._pairs), len(priors.alpha))
        return tokens, priors, counts


def tng_state(topics: Ids, switches: Switches, priors: TngPriors) -> Arrays:
    """Returns the state of a `TngChain`, under the names that a checkpoint stores."""
    return {"topics": topics, "continues": switches, **_priors_to_arrays(priors)}


def _priors_to_arrays(priors: TngPriors) -> Arrays:
    return {
        "alpha": priors.alpha,
        "word": np.asarray(priors.unigram),
        "pair": np.asarray(priors.bigram),
        "switch": priors.switch,
    }


def _priors_from_arrays(arrays: Arrays) -> TngPriors:
    return TngPriors(
        alpha=np.asarray(arrays["alpha"]),
        unigram=float(arrays["word"]),
        bigram=float(arrays["pair"]),
        switch=np.asarray(arrays["switch"]),
    )


def _fit_prior(prior: float, counts: Floats, contexts: Ints, vocabulary_size: int) -> float:
    """Fits β or γ to `counts` [rows, K], in which the rows of a context are one distribution."""
    rows, topics = np.nonzero(counts)
    if len(rows) == 0:
        return prior
    groups = (contexts[rows] * counts.shape[1] + topics).astype(np.int32)
    values = counts[rows, topics].astype(np.int32)
    fitted = fit_dirichlet_concentration(prior * vocabulary_size, groups, values, vocabulary_size)
    return fitted / vocabulary_size


def _pair_keys(notes: Notes) -> Ints:
    """Returns (the word before) * V + the word for each word, or -1 for the first of a note."""
    keys = np.roll(notes.words, 1).astype(np.int64) * notes.vocabulary_size + notes.words
    keys[notes.word_starts[notes.word_starts < len(keys)]] = -1
    return keys


def _pair_ids(keys: Ints, pairs: Ints) -> Ids:
    """Returns each key's row in the sorted `pairs` [P], or P if it is not among them."""
    rows = np.searchsorted(pairs, keys)
    is_known = np.append(pairs, -2)[rows] == keys  # a row may lie past the end
    return np.where(is_known, rows, len(pairs)).astype(np.int32)
