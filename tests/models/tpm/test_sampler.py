"""The sampler against a posterior enumerated from the generative story, with explicit tables."""

from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest

from clintopics.models.notes import Notes
from clintopics.models.tpm.counts import Priors
from clintopics.models.tpm.draws import new_state
from clintopics.models.tpm.restaurants import leave, probability, seat, settle
from clintopics.models.tpm.sampler import CpuSampler, Phrases
from clintopics.models.tpm.stirling import closing_table
from clintopics.models.tpm.tree import Ngrams

# Phrases that share a first word and differ later, and words repeated inside a phrase.
CORPUS = [[(0, 1, 1), (0, 2)], [(0, 1), (2, 2)]]
V, ALPHA, DISCOUNT, CONCENTRATION = 3, np.array([0.6, 1.1]), 0.3, 0.8
SWEEPS = 60_000
PHRASES = [phrase for note in CORPUS for phrase in note]


def seatings(tables, context, word, one_table):
    """Every way to seat a customer: (probability, tables), with tables[context, word] as sizes."""
    sizes = tables.get((context, word), ())
    here = [size for (c, _), dish in tables.items() if c == context for size in dish]
    total = CONCENTRATION + sum(here)
    ways = [
        (
            (size - DISCOUNT) / total,
            tables | {(context, word): (*sizes[:i], size + 1, *sizes[i + 1 :])},
        )
        for i, size in enumerate(sizes)
    ]
    opening = (CONCENTRATION + DISCOUNT * len(here)) / total
    above = seatings(tables, context[1:], word, one_table) if context else [(1 / V, tables)]
    opened = [(opening * p, after | {(context, word): (*sizes, 1)}) for p, after in above]
    if one_table and sizes:
        return [(sum(p for p, _ in ways + opened), ways[0][1])]
    return ways + opened


def enumerated_posterior(one_table=False):
    """Over each phrase's topic, and the number of tables in all."""
    posterior = defaultdict(float)
    for topics in product(range(2), repeat=len(PHRASES)):
        prior, remaining = 1.0, iter(topics)
        for note in CORPUS:
            counts = ALPHA.copy()
            for _, topic in zip(note, remaining, strict=False):
                prior *= counts[topic] / counts.sum()
                counts[topic] += 1
        by_topic = []
        for topic in range(2):
            states = [(1.0, {})]
            for phrase in (p for p, k in zip(PHRASES, topics, strict=True) if k == topic):
                for i, word in enumerate(phrase):
                    states = [
                        (p * q, after)
                        for p, tables in states
                        for q, after in seatings(tables, phrase[:i], word, one_table)
                    ]
            by_topic.append([(p, sum(map(len, tables.values()))) for p, tables in states])
        for (p, first), (q, second) in product(*by_topic):
            posterior[topics, first + second] += prior * p * q
    return normalised(posterior)


def normalised(weights):
    return {state: weight / sum(weights.values()) for state, weight in weights.items()}


def topics_only(distribution):
    result = defaultdict(float)
    for (topics, _), p in distribution.items():
        result[topics] += p
    return result


def total_variation(first, second):
    return sum(abs(first.get(s, 0) - second.get(s, 0)) for s in {*first, *second}) / 2


def new_sampler():
    notes = Notes.from_phrases(CORPUS, vocabulary_size=V)
    topics = np.zeros(len(PHRASES), np.int32)
    generator = np.random.default_rng(1)
    priors = Priors(ALPHA, np.full(4, DISCOUNT), np.full(4, CONCENTRATION))
    return CpuSampler(Phrases.of(notes), topics, priors, generator)


def frequencies(sampler, sweep, sweeps):
    seen = Counter()
    for _ in range(sweeps):
        sweep()
        seen[tuple(sampler.topics.tolist()), int(sampler.counts().tables.sum())] += 1
    return normalised(seen)


def approximate_sweep(sampler, words_that_choose):
    """Draws a phrase's topic from frozen counts of its first so many words, and always accepts."""
    generator = np.random.default_rng(2)
    seating, topics = sampler.seating, sampler.topics
    dishes = Ngrams(PHRASES, V).dishes
    state, closing = new_state(generator), closing_table(seating.discount, 20, 20)

    def sweep():
        for i, phrase in enumerate(PHRASES):
            path = [dishes[phrase[:end]] for end in range(1, len(phrase) + 1)]
            for dish in reversed(path):
                settle(
                    seating, dish, topics[i], leave(seating, closing, dish, topics[i], state), -1
                )
            weights = ALPHA + (np.arange(2) == topics[i ^ 1])  # its note's other phrase
            for dish in path[:words_that_choose]:
                weights *= [probability(seating, dish, k) for k in range(2)]
            topics[i] = generator.random() * weights.sum() > weights[0]
            for dish in path:
                settle(seating, dish, topics[i], seat(seating, dish, topics[i], state), 1)

    return sweep


def test_frequencies_match_the_enumerated_posterior():
    sampler = new_sampler()
    sampled = frequencies(sampler, sampler.sweep, SWEEPS)
    assert total_variation(sampled, enumerated_posterior()) < 0.02


def test_the_corpus_exposes_one_table_a_dish():
    exact, kneser_ney = enumerated_posterior(), enumerated_posterior(one_table=True)
    assert total_variation(exact, kneser_ney) > 0.1


@pytest.mark.parametrize("words_that_choose", [1, 3], ids=["first word", "frozen product"])
def test_the_corpus_exposes_approximate_rules(words_that_choose):
    sampler = new_sampler()
    sampled = frequencies(sampler, approximate_sweep(sampler, words_that_choose), 6000)
    assert total_variation(topics_only(sampled), topics_only(enumerated_posterior())) > 0.05
