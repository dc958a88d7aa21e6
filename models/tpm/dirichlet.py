"""A topic model's Dirichlet priors, α of the notes and β of LDA's words; and θ of unseen notes."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma

from clintopics.models.compiled import kernel
from clintopics.models.notes import Ids, Ints, Reals
from clintopics.models.tpm.draws import State, new_state, uniform

_SHAPE, _RATE = 1.0, 1.0  # the gamma prior of each α
_ROUNDS = 10
_INFERENCE_PASSES = 50


def resample_alpha(
    alpha: Reals,
    topics: Ids,
    note_starts: Ints,
    generator: np.random.Generator,
    rounds: int = _ROUNDS,
) -> Reals:
    """Gibbs steps with the auxiliary variables of Teh et al. (2006), given each token's topic."""
    sizes = np.diff(note_starts)
    sizes = sizes[sizes > 0]
    state = new_state(generator)
    for _ in range(rounds):
        tables = np.zeros(len(alpha), np.int64)
        _count_tables(alpha, topics, note_starts, np.zeros_like(tables), tables, state)
        shares = generator.beta(alpha.sum(), sizes).clip(1e-300)
        alpha = generator.gamma(_SHAPE + tables) / (_RATE - np.log(shares).sum())
    return alpha.clip(1e-6)


def fit_word_prior(concentration: float, topics: Ids, counts: Ids, words: int) -> float:
    """V times a symmetric β, by Minka's fixed point, from each word's count in each topic."""
    totals, (sizes, repeats) = np.bincount(topics, counts), np.unique(counts, return_counts=True)
    for _ in range(10 * _ROUNDS):
        beta = concentration / words
        gained = repeats @ (digamma(sizes + beta) - digamma(beta))
        spent = (digamma(totals + concentration) - digamma(concentration)).sum()
        concentration = float(np.clip(beta * gained / max(spent, 1e-12), 1e-3, 100.0 * words))
    return concentration


@kernel
def _count_tables(
    alpha: Reals, topics: Ids, note_starts: Ints, seen: Ints, tables: Ints, state: State
) -> None:
    for note in range(len(note_starts) - 1):
        for k in range(len(seen)):
            seen[k] = 0
        for token in range(note_starts[note], note_starts[note + 1]):
            k = topics[token]
            if uniform(state) * (alpha[k] + seen[k]) < alpha[k]:
                tables[k] += 1
            seen[k] += 1


def infer_proportions(
    log_likelihoods: Reals, tokens: Ids, starts: Ints, ends: Ints, alpha: Reals
) -> Reals:
    """θ of each range of tokens under fixed topics, by collapsed variational passes (CVB0).

    They draw nothing, so a note's θ does not depend on the notes scored beside it.
    """
    counts = np.tile(alpha, (len(starts), 1))
    shares = np.empty((int((ends - starts).max(initial=0)), len(alpha)), np.float32)
    _infer(_scaled(log_likelihoods), tokens, starts, ends, alpha, shares, counts)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def draw_topics(
    log_likelihoods: Reals, tokens: Ids, starts: Ints, alpha: Reals, generator: np.random.Generator
) -> Ids:
    """A topic for each token, by Gibbs passes over each note under fixed topics."""
    topics, room = np.zeros(len(tokens), np.int32), np.empty((2, len(alpha)), np.float32)
    _draw(_scaled(log_likelihoods), tokens, starts, alpha, room, topics, new_state(generator))
    return topics


def _scaled(log_likelihoods: Reals) -> NDArray[np.float32]:
    """[types, K]"""
    scaled = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    return np.asarray(scaled.clip(1e-20), np.float32)


@kernel
def _draw(
    likelihoods: NDArray[np.float32],
    tokens: Ids,
    starts: Ints,
    alpha: Reals,
    room: NDArray[np.float32],
    topics: Ids,
    state: State,
) -> None:
    prior, weights = room[0], room[1]
    for note in range(len(starts) - 1):
        for k in range(len(prior)):
            prior[k] = alpha[k]
        for step in range(_ROUNDS):
            for i in range(starts[note], starts[note + 1]):
                if step:
                    prior[topics[i]] = max(prior[topics[i]] - 1, alpha[topics[i]])
                total, likelihood = np.float32(0), likelihoods[tokens[i]]
                for k in range(len(prior)):
                    weights[k] = prior[k] * likelihood[k]
                    total += weights[k]
                left, topic = uniform(state) * total - weights[0], 0
                while left >= 0 and topic < len(prior) - 1:
                    topic += 1
                    left -= weights[topic]
                topics[i] = topic
                prior[topic] += 1


@kernel
def _infer(
    likelihoods: NDArray[np.float32],
    tokens: Ids,
    starts: Ints,
    ends: Ints,
    alpha: Reals,
    shares: NDArray[np.float32],
    counts: Reals,
) -> None:
    for note in range(len(starts)):
        count = counts[note]
        for step in range(_INFERENCE_PASSES):
            for i in range(ends[note] - starts[note]):
                share, likelihood = shares[i], likelihoods[tokens[starts[note] + i]]
                weight_sum = 0.0
                for k in range(len(count)):
                    if step:
                        count[k] = max(count[k] - share[k], alpha[k])
                    # The first pass ignores the note's other tokens, so that their order is moot.
                    share[k] = likelihood[k] * (count[k] if step else alpha[k])
                    weight_sum += share[k]
                for k in range(len(count)):
                    share[k] /= weight_sum
                    count[k] += share[k]
