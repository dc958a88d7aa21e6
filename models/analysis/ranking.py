"""Chooses the terms that describe a topic or a metadata value. A term is a word or a phrase.

`top_terms` ranks by *joint weights* [topics, terms], which are proportional to P(topic, term). A
model that counts has them at once. A neural model has only logits, from which `joint_weights`
makes them.
"""

from collections.abc import Sequence

import numpy as np

from clintopics.models.notes import Ints, Mask, Phrase, Reals

_FREQUENCY_WEIGHT = 0.7  # λ of the relevance
_FEWEST_USES = 1  # expected in a topic, for a word to belong to it


def top_terms(weights: Reals, shown: Mask, count: int) -> list[tuple[Ints, Reals]]:
    """Returns each topic's `count` most relevant terms, and their probabilities in the topic.

    Relevance (Sievert and Shirley 2014) favours terms that are frequent in the topic and special
    to it:

        lift      = P(term | topic) / P(term)
        relevance = λ ln P(term | topic) + (1 − λ) ln lift

    `weights` are joint weights [topics, terms]. Only the terms that `shown` marks are ranked, and
    the probabilities are among those. A term without weight in a topic is never listed for it.
    """
    weights = weights * shown
    overall_probabilities = weights.sum(axis=0) / max(weights.sum(), np.finfo(float).tiny)
    ranked = []
    for topic_weights in weights:
        terms = np.flatnonzero(topic_weights)
        probabilities = topic_weights[terms] / topic_weights.sum()
        log_lifts = np.log(probabilities / overall_probabilities[terms])
        relevance = _FREQUENCY_WEIGHT * np.log(probabilities) + (1 - _FREQUENCY_WEIGHT) * log_lifts
        best = np.argsort(-relevance, kind="stable")[:count]
        ranked.append((terms[best], probabilities[best]))
    return ranked


def joint_weights(logits: Reals, prevalence: Reals, counts: Ints) -> Reals:
    """Turns logits [topics, terms] into joint weights, by sharing out each term's count.

        P(topic | term) ∝ prevalence[topic] · exp(logits[topic, term])
        P(topic, term)  = P(topic | term) · counts[term] / Σ counts

    Adding a constant to all of a term's logits changes nothing, as it should: a network can move
    such a constant into its bias. And since a term keeps its count, a rare word's noisy logit
    cannot outrank a common word.
    """
    highest = logits.max(axis=0, initial=-np.inf)  # subtracted only to keep exp from overflowing
    shares = prevalence[:, None] * np.exp(logits - highest)
    topic_given_term = shares / shares.sum(axis=0)
    return np.asarray(topic_given_term * counts / max(counts.sum(), 1))


def word_weights_from_logits(logits: Reals, prevalence: Reals, counts: Ints) -> Reals:
    """Returns `joint_weights`, but 0 where a topic would not use a word even once."""
    weights = joint_weights(logits, prevalence, counts)
    expected_uses = weights * counts.sum()
    return np.where(expected_uses >= _FEWEST_USES, weights, 0)


def phrase_weights_from_logits(
    logits: Reals, prevalence: Reals, phrases: Sequence[Phrase], counts: Ints
) -> Reals:
    """Returns the expected uses [topics, phrases] of phrases, for a model that knows only words.

    `logits` are the words', and `counts` the phrases'. A phrase takes its words' mean logit.
    """
    means = np.array([logits[:, list(phrase)].mean(axis=1) for phrase in phrases])
    phrase_logits = means.reshape(len(phrases), len(logits)).T  # the right shape even with none
    return np.asarray(joint_weights(phrase_logits, prevalence, counts) * counts.sum())


def lifted_terms(
    logits: Reals, prevalence: Reals, counts: Ints, count: int
) -> list[tuple[Ints, Reals]]:
    """Returns up to `count` terms that each metadata value makes likelier, and their log-lifts.

    `logits` are [values, terms], `prevalence` is each value's share, and `counts` are the terms'.

        log-lift[value, term] = logits[value, term] − Σ_v prevalence[v] · logits[v, term]
        score[value, term]    = log-lift[value, term] · √P(value, term)

    Terms rank by their score, as they would by a z-score, because a rare term's lift is noise.
    """
    all_log_lifts = logits - prevalence @ logits
    all_weights = joint_weights(logits, prevalence, counts)
    ranked = []
    for log_lifts, weights in zip(all_log_lifts, all_weights, strict=True):
        scores = log_lifts * np.sqrt(weights)
        best = np.argsort(-scores, kind="stable")[:count]
        best = best[scores[best] > 0]
        ranked.append((best, log_lifts[best]))
    return ranked
