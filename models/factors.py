"""Factorises the notes into components, from which the topics of both models start.

This is non-negative matrix factorisation (NMF) of the notes' tf-idf over whole phrases:

    X [notes, phrases]  ≈  W [notes, K]  H [K, phrases]

Topic models give most of their topics to the commonest words, which say how a note is written. So
the phrases that say what it is about weigh more in X, and conditions weigh most.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import svds

from clintopics.models.notes import CONDITIONS, Ids, Mask, Notes, Phrase, Reals

Floats = NDArray[np.float32]

# The weights of a phrase, beside 1 for a plain word.
_MENTION_WEIGHT = 1.7
_CONDITION_WEIGHT = 2.5
_IDF_POWER = 0.25  # the full idf favours rare phrases too much
_ANCHOR_SHARE = 0.3  # of a component's squared norm, for a condition to be its anchor
_FLOOR = 1e-3  # of a factor's mean, so that a phrase can start in any topic
_MOST_NOTES = 50_000  # H is fitted to a sample of this many
_FOLDING_PASSES = 10  # to find W for any notes, given H
_PHRASES_AT_ONCE = 50_000
_TINY = 1e-12


@dataclass(frozen=True)
class Start:
    """Where a Gibbs sampler starts."""

    topics: Ids  # [phrases of the notes]
    anchors: dict[Phrase, int]  # the phrases that keep their topic, with that topic


def start_from_factors(
    notes: Notes, topic_count: int, passes: int, generator: np.random.Generator
) -> Start:
    """Factorises the notes, and draws each phrase's topic in proportion to W_dk H_kp."""
    phrases, phrase_ids = notes.distinct_phrases()
    is_condition = np.array([notes.groups.get(phrase) in CONDITIONS for phrase in phrases])
    x = _tf_idf(notes, phrases, phrase_ids, is_condition)
    sample = np.sort(generator.permutation(len(notes))[:_MOST_NOTES])
    h = factorise(x[sample], topic_count, passes, generator)

    topics = np.empty(len(phrase_ids), np.int32)
    note_of_phrase = notes.phrase_notes
    by_phrase = h.T + _FLOOR * h.mean() + _TINY  # [distinct phrases, K]
    for first in range(0, len(topics), _PHRASES_AT_ONCE):
        some = slice(first, first + _PHRASES_AT_ONCE)
        own_notes, rows = np.unique(note_of_phrase[some], return_inverse=True)
        w = _fold_in(x[own_notes], h).T  # [these notes, K]
        weights = (w[rows] + _FLOOR * w.mean() + _TINY) * by_phrase[phrase_ids[some]]
        topics[some] = _draw(weights, generator)

    return Start(topics, _anchors(h, phrases, is_condition))


def _anchors(h: Floats, phrases: list[Phrase], is_condition: Mask) -> dict[Phrase, int]:
    """Returns the conditions that dominate a component, and their longer forms in the same one.

    So "febrile seizure" follows "seizure", but "chest pain" leaves "pain" for the heart's topic.
    """
    shares = h**2 / (h**2).sum(axis=1, keepdims=True).clip(_TINY)  # [K, distinct phrases]
    homes = {phrases[one]: int(shares[:, one].argmax()) for one in np.flatnonzero(is_condition)}
    is_dominant = is_condition & (shares.max(axis=0) >= _ANCHOR_SHARE)
    dominant = {phrases[one]: homes[phrases[one]] for one in np.flatnonzero(is_dominant)}
    return {
        phrase: home
        for phrase, home in homes.items()
        if any(dominant.get(phrase[start:]) == home for start in range(len(phrase)))
    }


def factorise(
    x: sparse.csr_array, count: int, passes: int, generator: np.random.Generator
) -> Floats:
    """Returns H [count, columns], by hierarchical alternating least squares (HALS)."""
    w, h = _initial_factors(x, count, generator)
    by_column = x.T.tocsr()
    for _ in range(passes):
        _improve(w, h, x)
        _improve(h, w, by_column)
    return h


def _tf_idf(
    notes: Notes, phrases: list[Phrase], phrase_ids: Ids, is_condition: Mask
) -> sparse.csr_array:
    """Returns X, with sublinear counts and rows of length 1."""
    ones = np.ones(len(phrase_ids), np.float32)
    shape = (len(notes), len(phrases))
    counts = sparse.csr_array((ones, phrase_ids, notes.note_starts), shape, copy=True)
    counts.sum_duplicates()
    x = (counts + counts @ _shorter_conditions(phrases, is_condition)).tocsr()

    is_mention = np.array([phrase in notes.groups for phrase in phrases])
    weights = np.select([is_condition, is_mention], [_CONDITION_WEIGHT, _MENTION_WEIGHT], 1.0)
    if notes.groups:  # in a corpus of notes, word 0 is <unk>
        weights[[phrase == (0,) for phrase in phrases]] = 0
    note_counts = np.bincount(x.indices, minlength=len(phrases))
    idf = 1 + np.log((1 + len(notes)) / (1 + note_counts))
    x.data = (1 + np.log(x.data)) * (weights * idf**_IDF_POWER)[x.indices]
    lengths = np.sqrt((x * x).sum(axis=1)).clip(_TINY)
    return sparse.csr_array(sparse.diags_array(1 / lengths) @ x, dtype=np.float32)


def _shorter_conditions(phrases: list[Phrase], is_condition: Mask) -> sparse.csr_array:
    """Links each condition to those that it ends in, so that "arm pain" also counts as "pain"."""
    numbers = {phrases[number]: number for number in np.flatnonzero(is_condition)}
    links = [
        (number, numbers[phrase[start:]])
        for phrase, number in numbers.items()
        for start in range(1, len(phrase))
        if phrase[start:] in numbers
    ]
    rows, columns = np.array(links, np.int64).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(links), np.float32), (rows, columns)), (len(phrases),) * 2)


def _initial_factors(
    x: sparse.csr_array, count: int, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Returns Wᵀ and H by NNDSVDa (Boutsidis and Gallopoulos 2008).

    Each pair of singular vectors gives its positive or its negative parts, whichever are larger.
    Zeros become about X's mean, and so do the components that a tiny X has no vectors for.
    """
    mean = float(x.mean())
    w = mean * generator.uniform(0.9, 1.1, (count, x.shape[0])).astype(np.float32)
    h = mean * generator.uniform(0.9, 1.1, (count, x.shape[1])).astype(np.float32)
    rank = min(count, min(x.shape) - 1)
    if rank < 1 or mean == 0:
        return w, h
    left, values, right = svds(x, rank, v0=generator.random(min(x.shape)), tol=1e-3)
    for k in range(rank):
        parts = [((sign * left[:, k]).clip(0), (sign * right[k]).clip(0)) for sign in (1, -1)]
        u, v = max(parts, key=lambda part: float(np.linalg.norm(part[0]) * np.linalg.norm(part[1])))
        ratio = (np.linalg.norm(v) + _TINY) / (np.linalg.norm(u) + _TINY)
        w[k] = np.where(u > 0, np.sqrt(values[k] * ratio) * u, w[k])
        h[k] = np.where(v > 0, np.sqrt(values[k] / ratio) * v, h[k])
    return w, h


def _improve(factor: Floats, other: Floats, x: sparse.csr_array, passes: int = 1) -> None:
    """Solves for each row of `factor` [K, X's rows] in turn, given `other` [K, X's columns]."""
    gram = other @ other.T
    products = np.ascontiguousarray((x @ np.ascontiguousarray(other.T)).T)
    for _ in range(passes):
        for k in range(len(factor)):
            step = (products[k] - gram[k] @ factor) / max(gram[k, k], _TINY)
            factor[k] = (factor[k] + step).clip(0)


def _fold_in(x: sparse.csr_array, h: Floats) -> Floats:
    """Returns Wᵀ for these rows of X."""
    w = np.zeros((len(h), x.shape[0]), np.float32)
    _improve(w, h, x, _FOLDING_PASSES)
    return w


def _draw(weights: Reals, generator: np.random.Generator) -> Ids:
    """Draws a column for each row, in proportion to its weights."""
    sums = weights.cumsum(axis=1, dtype=np.float64)
    targets = generator.random((len(sums), 1)) * sums[:, -1:]
    return np.asarray((sums[:, :-1] < targets).sum(axis=1), np.int32)
