"""Which terms a topic or a metadata value shows."""

from collections.abc import Sequence

import numpy as np

from clintopics.models.notes import Ints, Mask, Phrase, Reals

_FREQUENCY_WEIGHT = 0.7
_FEWEST_USES = 1  # expected in a topic, for a word to belong to it


def top_terms(weights: Reals, shown: Mask, count: int) -> list[tuple[Ints, Reals]]:
    """For each row of joint weights [topics, terms], its top terms and their probabilities.

    Ranks by relevance (Sievert and Shirley 2014). A term without weight is never listed.
    """
    weights = weights * shown
    overall = weights.sum(axis=0) / max(weights.sum(), np.finfo(float).tiny)
    ranked = []
    for row in weights:
        terms = np.flatnonzero(row)
        probabilities = row[terms] / row.sum()
        lift = probabilities / overall[terms]
        relevance = _FREQUENCY_WEIGHT * np.log(probabilities) + (1 - _FREQUENCY_WEIGHT) * np.log(
            lift
        )
        best = np.argsort(-relevance, kind="stable")[:count]
        ranked.append((terms[best], probabilities[best]))
    return ranked


def tilted(logits: Reals, prevalence: Reals, counts: Ints) -> Reals:
    """Joint weights [rows, terms] from logits that are defined up to a constant for each term.

    Each term's count is shared among the rows by prevalence times exp(logit). That centres the
    logits, and keeps a rare word's noisy weight from outranking a common word.
    """
    shares = prevalence[:, None] * np.exp(logits - logits.max(axis=0, initial=-np.inf))
    return np.asarray(shares / shares.sum(axis=0) * counts / max(counts.sum(), 1))


def tilted_words(logits: Reals, prevalence: Reals, counts: Ints) -> Reals:
    weights = tilted(logits, prevalence, counts)
    return np.where(weights * counts.sum() >= _FEWEST_USES, weights, 0)


def tilted_phrases(
    logits: Reals, prevalence: Reals, phrases: Sequence[Phrase], counts: Ints
) -> Reals:
    """Expected uses, for a model that knows only words: a phrase takes their mean logit."""
    means = np.array([logits[:, list(phrase)].mean(axis=1) for phrase in phrases])
    shares = tilted(means.reshape(len(phrases), len(logits)).T, prevalence, counts)
    return np.asarray(shares * counts.sum())


def lifted_terms(
    logits: Reals, prevalence: Reals, counts: Ints, count: int
) -> list[tuple[Ints, Reals]]:
    """For each row of logits, the terms that it makes likelier and their log-lifts.

    A log-lift is a logit less the term's mean logit, weighted by prevalence. Terms rank by it
    times the root of their expected count, as a z-score would, since rare terms' lifts are noise.
    """
    lifts = logits - prevalence @ logits
    ranked = []
    for lift, expected in zip(lifts, tilted(logits, prevalence, counts), strict=True):
        scores = lift * np.sqrt(expected)
        best = np.argsort(-scores, kind="stable")[: min(count, int((scores > 0).sum()))]
        ranked.append((best, lift[best]))
    return ranked
