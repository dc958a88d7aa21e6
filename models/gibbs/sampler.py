"""TPM's blocked Gibbs sampler: a phrase's topic and all its words' seats are drawn together."""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import kernel
from clintopics.models.gibbs.dirichlet import resample_alpha
from clintopics.models.gibbs.draws import State, Weights, new_state, pick, total, uniform
from clintopics.models.gibbs.pitman_yor import resample_priors
from clintopics.models.gibbs.restaurants import (
    Seating,
    leave,
    multiply_by_probabilities,
    new_seating,
    probability,
    seat,
    undo,
)
from clintopics.models.gibbs.stirling import Closing, closing_table
from clintopics.models.gibbs.tree import DEEPEST, Ngrams, Tree
from clintopics.models.notes import Ids, Ints, Notes, Reals


class _Tokens(NamedTuple):
    dishes: Ids  # [phrases]: the dish of each phrase's last word, which names the whole phrase
    topics: Ids  # [phrases]
    note_starts: Ints


class _Scratch(NamedTuple):
    in_note: Weights  # [K]: the other phrases of the note at hand
    weights: Weights  # [K]
    probabilities: Weights  # [K]
    path: Ids  # [longest phrase]: the phrase's dishes, from its last word to its first
    closed: Ids  # likewise: tables closed by each word's leaving
    opened: Ids  # and opened by its seating


class Sampler:
    def __init__(
        self,
        notes: Notes,
        topics: Ids,
        alpha: Reals,
        generator: np.random.Generator,
        *,
        discount: float = 0.5,
        concentration: float = 10.0,
    ) -> None:
        """`topics` holds each phrase's first topic, and is changed in place."""
        phrases, numbers = notes.distinct_phrases()
        self.ngrams = Ngrams(phrases, notes.vocabulary_size)
        self.alpha = alpha
        dishes = np.array([self.ngrams.dishes[phrase] for phrase in phrases], np.int32)[numbers]
        self.tokens = _Tokens(dishes, topics, notes.note_starts)
        self._generator, self._state = generator, new_state(generator)
        self._scratch = _Scratch(
            *np.zeros((3, len(alpha)), np.float32),
            *np.zeros((3, max(map(len, phrases))), np.int32),
        )
        customers, tables = np.zeros((2, len(self.ngrams.dishes), len(alpha)), np.int32)
        priors = np.full(DEEPEST + 1, discount), np.full(DEEPEST + 1, concentration)
        self.seating = new_seating(self.ngrams.tree, customers, tables, *priors)
        _seat_all(self.ngrams.tree, self.seating, self.tokens, self._scratch, self._state)
        self._closing = self._new_closing()

    def sweep(self) -> float:
        """Returns the log-likelihood of each phrase given all the others, summed."""
        covered = self._closing.customers[-1], self._closing.scaled.shape[2]
        if (
            self.seating.customers.max() * 1.25 > covered[0]
            or self.seating.tables.max() * 1.5 > covered[1]
        ):
            self._closing = self._new_closing()
        alpha = self.alpha.astype(np.float32)
        tree = self.ngrams.tree
        return _sweep(
            tree, self.seating, self._closing, self.tokens, alpha, self._scratch, self._state
        )

    def resample_hyperparameters(self) -> None:
        tree, tokens = self.ngrams.tree, self.tokens
        self.alpha = resample_alpha(self.alpha, tokens.topics, tokens.note_starts, self._generator)
        priors = resample_priors(tree, self.seating, self._closing, self._generator)
        self.seating = new_seating(tree, self.seating.customers, self.seating.tables, *priors)
        self._closing = self._new_closing()

    def _new_closing(self) -> Closing:
        """With room for far more growth than a sweep brings."""
        seating = self.seating
        customers, tables = int(seating.customers.max()), int(seating.tables.max())
        return closing_table(seating.discount, 2 * customers + 64, 2 * tables + 64)


@kernel
def _trace(tree: Tree, dish: int, path: Ids) -> int:
    length = 0
    while dish >= 0:
        path[length] = dish
        dish = tree.previous[dish]
        length += 1
    return length


@kernel
def _seat_all(
    tree: Tree, seating: Seating, tokens: _Tokens, scratch: _Scratch, state: State
) -> None:
    for i in range(len(tokens.dishes)):
        for j in range(_trace(tree, tokens.dishes[i], scratch.path) - 1, -1, -1):
            seat(tree, seating, scratch.path[j], tokens.topics[i], state)


@kernel
def _resample_word(
    tree: Tree,
    seating: Seating,
    closing: Closing,
    word: int,
    old: int,
    alpha: Weights,
    scratch: _Scratch,
    state: State,
) -> tuple[int, float]:
    """A lone word's conditional is exact as it stands."""
    leave(tree, seating, closing, word, old, state)
    weights, in_note, base = scratch.weights, scratch.in_note, np.float32(seating.base)
    own, inverse, backoff = seating.own[word], seating.inverse[0], seating.backoff[0]
    weight_sum = np.float32(0)
    for k in range(len(weights)):
        weights[k] = (in_note[k] + alpha[k]) * (own[k] * inverse[k] + backoff[k] * base)
        weight_sum += weights[k]
    new = pick(weights, weight_sum, old, state)
    seat(tree, seating, word, new, state)
    return new, float(weight_sum)


@kernel
def _resample_phrase(
    tree: Tree,
    seating: Seating,
    closing: Closing,
    dish: int,
    old: int,
    alpha: Weights,
    scratch: _Scratch,
    state: State,
) -> tuple[int, float]:
    """Proposes from frozen counts, and corrects for the words' effect on each other.

    r is the phrase's probability when its words are seated in turn, over the frozen product.
    """
    path, weights = scratch.path, scratch.weights
    length = _trace(tree, dish, path)
    r_old = 1.0
    for j in range(length):
        scratch.closed[j] = leave(tree, seating, closing, path[j], old, state)
        r_old *= probability(tree, seating, path[j], old)

    for k in range(len(weights)):
        weights[k] = scratch.in_note[k] + alpha[k]
    likelihood = 1.0
    for j in range(length):
        multiply_by_probabilities(tree, seating, path[j], weights, scratch.probabilities)
        weight_sum = total(weights)
        likelihood *= float(weight_sum)
        for k in range(len(weights)):
            weights[k] /= weight_sum  # a long phrase would underflow single precision
    new = pick(weights, np.float32(1), old, state)

    r_new = 1.0
    for j in range(length):
        r_old /= probability(tree, seating, path[j], old)
        r_new /= probability(tree, seating, path[j], new)
    for j in range(length - 1, -1, -1):
        r_new *= probability(tree, seating, path[j], new)
        scratch.opened[j] = seat(tree, seating, path[j], new, state)
    if uniform(state) * r_old < r_new:
        return new, likelihood
    for j in range(length):
        undo(tree, seating, path[j], new, scratch.opened[j], -1)
    for j in range(length):
        undo(tree, seating, path[j], old, scratch.closed[j], 1)
    return old, likelihood


@kernel
def _sweep(
    tree: Tree,
    seating: Seating,
    closing: Closing,
    tokens: _Tokens,
    alpha: Weights,
    scratch: _Scratch,
    state: State,
) -> float:
    in_note, topics, alpha_sum = scratch.in_note, tokens.topics, total(alpha)
    log_likelihood, product = 0.0, 1.0
    for note in range(len(tokens.note_starts) - 1):
        first, end = tokens.note_starts[note], tokens.note_starts[note + 1]
        for k in range(len(in_note)):
            in_note[k] = 0
        for i in range(first, end):
            in_note[topics[i]] += 1
        for i in range(first, end):
            dish, old = tokens.dishes[i], topics[i]
            in_note[old] -= 1
            if tree.previous[dish] < 0:
                new, weight = _resample_word(
                    tree, seating, closing, dish, old, alpha, scratch, state
                )
            else:
                new, weight = _resample_phrase(
                    tree, seating, closing, dish, old, alpha, scratch, state
                )
            topics[i] = new
            in_note[new] += 1
            product *= weight / (end - first - 1 + alpha_sum)
            if product < 1e-100:  # a logarithm for every phrase would show in the sweep's time
                log_likelihood += np.log(product)
                product = 1.0
    return float(log_likelihood + np.log(product))
