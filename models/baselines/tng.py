"""Topical N-Grams (Wang, McCallum and Wei 2007), which finds its own phrases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from clintopics.models.baselines import bigrams
from clintopics.models.baselines.bigrams import Bigrams, Smoothing, Tokens, pair_keys, pair_numbers
from clintopics.models.checkpoints import Arrays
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
from clintopics.models.tpm.chain import Plan, run_chain
from clintopics.models.tpm.dirichlet import fit_word_prior, infer_proportions, resample_alpha
from clintopics.models.tpm.draws import Weights, new_state

_FIRST_SMOOTHING = 0.01


class TngChain:
    """Only a pair from enough patients may be a bigram, so that the model holds no other."""

    def __init__(self, train: Notes) -> None:
        self._train, self.words, keys = train, len(train.words), pair_keys(train)
        distinct, kinds = np.unique(keys, return_inverse=True)
        wide = train.widespread(kinds, np.arange(len(keys)), len(distinct))
        self._pairs = distinct[wide & (distinct >= 0)]
        self._numbers = pair_numbers(keys, self._pairs)

    def first(self, priors: Smoothing, generator: np.random.Generator) -> Arrays:
        topics = generator.integers(len(priors.alpha), size=self.words, dtype=np.int32)
        continues = (self._numbers < len(self._pairs)) & (generator.random(self.words) < 0.5)
        return state_of(topics, continues.astype(np.int8), priors)

    def open(self, state: Arrays, generator: np.random.Generator) -> None:
        self.tokens, self._priors, self._counts = self._read(state)
        self._rows = np.zeros((4, len(self._priors.alpha)), np.float32)
        self.reseed(generator)

    def reseed(self, generator: np.random.Generator) -> None:
        self._state = new_state(generator)

    def sweep(self) -> float:
        return bigrams.sweep(self._counts, self._priors, self.tokens, self._rows, self._state)

    def end_round(self, generator: np.random.Generator) -> Arrays:
        priors, tokens, counts = self._priors, self.tokens, self._counts
        words, topics = counts.fresh.shape
        alpha = resample_alpha(priors.alpha, tokens.topics, tokens.note_starts, generator)

        def fitted(prior: float, table: Weights, contexts: Ints) -> float:
            rows, columns = np.nonzero(table)
            groups = (contexts[rows] * topics + columns).astype(np.int32)
            uses = table[rows, columns].astype(np.int32)
            return (
                fit_word_prior(prior * words, groups, uses, words) / words if len(rows) else prior
            )

        word = fitted(priors.word, counts.fresh, np.zeros(words, np.int64))
        pair = fitted(priors.pair, counts.continued, self._pairs // words)
        self._priors = Smoothing(alpha, word, pair, priors.switch)
        return state_of(tokens.topics, tokens.continues, self._priors)

    def model(self, state: Arrays) -> "Tng":
        """A phrase is a run of continued words, in the topic of its last."""
        tokens, priors, counts = self._read(state)
        runs = self._train.cut_at(np.flatnonzero(tokens.continues == 0))
        distinct, numbers = runs.distinct_phrases()
        wide = runs.widespread(numbers.astype(np.int64), runs.phrase_starts[:-1], len(distinct))
        kept = [row for row in np.flatnonzero(wide) if len(distinct[row]) > 1]
        entries = np.ones(len(numbers)), (numbers, tokens.topics[runs.phrase_starts[1:] - 1])
        uses = sparse.csr_array(entries, (len(distinct), len(priors.alpha)), np.float32)
        return Tng(counts, priors, self._pairs, [distinct[n] for n in kept], uses[kept].toarray())

    def _read(self, state: Arrays) -> tuple[Tokens, Smoothing, Bigrams]:
        train, drawn = self._train, (state["topics"], state["continues"])
        tokens = Tokens(train.words, self._numbers, *drawn, train.word_starts)
        priors = Smoothing(
            state["alpha"], float(state["word"]), float(state["pair"]), state["switch"]
        )
        sizes = train.vocabulary_size, len(self._pairs), len(priors.alpha)
        return tokens, priors, bigrams.count(tokens, *sizes)


def state_of(topics: Ids, continues: bigrams.Flags, priors: Smoothing) -> Arrays:
    arrays = {name: np.asarray(value) for name, value in priors._asdict().items()}
    return {"topics": topics, "continues": continues, **arrays}


@dataclass
class Tng:
    counts: Bigrams
    priors: Smoothing
    pairs: Ints  # the keys of the rows of `counts.continued`
    phrases: list[Phrase]
    phrase_uses: Weights  # [phrases, K]
    protocol: str = "completion-of-words"

    @staticmethod
    def fit(
        train: Notes, valid: Notes, hyperparameters: TngHyperparameters, runtime: Runtime
    ) -> tuple["Tng", History]:
        topics = hyperparameters.topic_count(len(train.words))
        switch = np.array([hyperparameters.unigram_prior, hyperparameters.bigram_prior], np.float64)
        priors = Smoothing(np.full(topics, 5 / topics), _FIRST_SMOOTHING, _FIRST_SMOOTHING, switch)
        chain = TngChain(train)
        plan = Plan(
            "sweep",
            partial(chain.first, priors),
            hyperparameters.iterations,
            hyperparameters.tolerance,
            lambda state: chain.model(state).log_probabilities(valid).perplexity(),
        )
        state, history = run_chain(chain, plan, runtime)
        return chain.model(state), history

    def log_probabilities(self, notes: Notes) -> Scored:
        """Document completion. It is not told the phrases, and sums over both ways to each word."""
        (ways, kinds, logs), edges = self._ways(notes), notes.halved().word_starts
        starts, middles, ends = edges[:-1:2].copy(), edges[1::2].copy(), edges[2::2]
        theta = infer_proportions(logs, kinds, starts, middles, self.priors.alpha)
        scores, shares, room = np.empty(len(kinds)), self._shares(), np.empty(theta.shape[1])
        for note, span in enumerate(map(slice, starts, ends)):
            words = notes.words[span]
            bigrams.score(ways, kinds[span], shares, words, theta[note], room, scores[span])
        places = spans(middles, ends)
        return Scored(notes.words[places], scores[places], starts_of(ends - middles))

    def topic_proportions(self, notes: Notes) -> Reals:
        (_, kinds, logs), starts = self._ways(notes), notes.word_starts
        return infer_proportions(logs, kinds, starts[:-1], starts[1:], self.priors.alpha)

    def word_weights(self) -> Reals:
        uses = self.counts.fresh.astype(np.float64)
        np.add.at(uses, self.pairs % len(uses), self.counts.continued[:-1])
        return np.asarray(uses.T / uses.sum())

    def phrase_weights(self, phrases: Sequence[Phrase], counts: Ints) -> PhraseWeights:
        return self.phrases, self.phrase_uses.T.astype(np.float64)

    def metadata_weights(self) -> None:
        return None

    def save(self, folder: Path) -> None:
        priors = {name: np.asarray(value).tolist() for name, value in self.priors._asdict().items()}
        write_description(folder, {"model": "tng", "priors": priors, "phrases": self.phrases})
        arrays = {"pairs": self.pairs, "phrase_uses": self.phrase_uses, **self.counts._asdict()}
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> Self:
        description, arrays = read_description(folder), load_file(folder / "weights.safetensors")
        alpha, word, pair, switch = map(description["priors"].get, Smoothing._fields)
        pairs, uses = arrays.pop("pairs"), arrays.pop("phrase_uses")
        priors = Smoothing(np.array(alpha), word, pair, np.array(switch))
        return cls(Bigrams(**arrays), priors, pairs, list(map(tuple, description["phrases"])), uses)

    def _shares(self, *, pooled: bool = False) -> Weights:
        """[V, K]: the chance that a word in a topic is continued; [V, 1] over all topics."""
        seen = self.counts.switches.sum(axis=2, keepdims=True) if pooled else self.counts.switches
        seen = seen + self.priors.switch[:, None]
        return np.asarray(seen[:, 1] / seen.sum(axis=1), np.float32)

    def _ways(self, notes: Notes) -> tuple[Weights, Ids, Reals]:
        """For each distinct pair, its second word's probabilities [2, K] if it starts afresh and
        if it continues; each word's pair; and the logs of their mixture, for inferring θ."""
        counts, (_, beta, gamma, _), size = self.counts, self.priors, len(self.counts.fresh)
        keys = pair_keys(notes)
        keys, kinds = np.unique(np.where(keys < 0, notes.words - size, keys), return_inverse=True)
        before, words = np.divmod(keys, size)
        afresh = (counts.fresh[words] + beta) / (counts.totals + size * beta)
        continued = counts.continued[pair_numbers(keys.clip(min=-1), self.pairs)]
        onward = (continued + gamma) / (counts.after[before] + size * gamma)
        share = self._shares(pooled=True)[before] * (before >= 0)[:, None]
        logs = np.log((1 - share) * afresh + share * onward, dtype=np.float64)
        return np.stack([afresh, onward], 1).astype(np.float32), kinds.astype(np.int32), logs
