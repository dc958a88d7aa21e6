"""The exact sweep, against a posterior enumerated from the generative story, table by table."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import pytest

from clintopics.models.compiled import new_random_state
from clintopics.models.notes import Notes
from clintopics.models.tpm.counts import Ngrams, PhraseCorpus, Priors
from clintopics.models.tpm.restaurants import (
    ROOT_TABLES,
    TABLES,
    add_customer,
    probability,
    remove_customer,
    update_totals,
)
from clintopics.models.tpm.sampler import NumbaSampler
from clintopics.models.tpm.stirling import stirling_ratios

V = 3
ALPHA = (0.6, 1.1)


@dataclass(frozen=True)
class Case:
    """A tiny corpus, and a discount and a concentration for each depth."""

    notes: tuple
    discounts: tuple = (0.2, 0.7, 0.1, 0.8)
    concentrations: tuple = (0.4, 3.0, 0.2, 1.5)

    @property
    def phrases(self):
        return [phrase for note in self.notes for phrase in note]


# Phrases that share a first word and differ later, and words repeated inside a phrase.
PHRASES = Case((((0, 1, 1), (0, 2)), ((0, 1), (2, 2))), (0.3,) * 4, (0.8,) * 4)
# Lone words have a step of their own, and share the root's tables with a phrase.
LONE_WORDS = Case((((0,), (0, 1), (1,)), ((0,), (0,))))
# The last word's context is longer than the deepest depth.
UNEQUAL_DEPTHS = Case((((0, 1, 2, 0, 1), (1,)), ((0, 1, 2, 0, 1),)))


def ways_to_seat(case, tables, context, word, one_table):
    """Lists every way to seat a customer, as its probability and the tables afterwards.

    `tables[context, word]` holds the size of each table of that dish.
    """
    depth = min(len(context), 3)
    discount = case.discounts[depth]
    concentration = case.concentrations[depth]
    dish = (context, word)
    sizes = tables.get(dish, ())
    all_sizes = [size for (other, _), each in tables.items() if other == context for size in each]
    total = concentration + sum(all_sizes)

    joined = []
    for i, size in enumerate(sizes):
        grown = (*sizes[:i], size + 1, *sizes[i + 1 :])
        joined.append(((size - discount) / total, tables | {dish: grown}))

    opening = (concentration + discount * len(all_sizes)) / total
    in_parent = [(1 / V, tables)]
    if context:
        in_parent = ways_to_seat(case, tables, context[1:], word, one_table)
    opened = [(opening * p, after | {dish: (*sizes, 1)}) for p, after in in_parent]

    if one_table and sizes:  # Kneser-Ney: the same probability, but no second table
        return [(sum(p for p, _ in joined + opened), joined[0][1])]
    return joined + opened


@cache
def likelihood_by_tables(case, phrases, one_table):
    """Returns the probability of one topic's phrases, by the number of its tables."""
    seatings = [(1.0, {})]
    for phrase in phrases:
        for i, word in enumerate(phrase):
            seatings = [
                (p * q, after)
                for p, tables in seatings
                for q, after in ways_to_seat(case, tables, phrase[:i], word, one_table)
            ]
    likelihood = defaultdict(float)
    for p, tables in seatings:
        likelihood[sum(len(sizes) for sizes in tables.values())] += p
    return likelihood


def prior_of_topics(case, topics):
    prior = 1.0
    remaining = iter(topics)
    for note in case.notes:
        counts = list(ALPHA)
        for _ in note:
            topic = next(remaining)
            prior *= counts[topic] / sum(counts)
            counts[topic] += 1
    return prior


def enumerated_posterior(case, one_table=False):
    """Returns the posterior over the phrases' topics and the number of tables in all."""
    posterior = defaultdict(float)
    for topics in product(range(2), repeat=len(case.phrases)):
        prior = prior_of_topics(case, topics)
        by_topic = []
        for topic in range(2):
            phrases = tuple(p for p, k in zip(case.phrases, topics, strict=True) if k == topic)
            by_topic.append(likelihood_by_tables(case, phrases, one_table).items())
        for (first_tables, p), (second_tables, q) in product(*by_topic):
            posterior[topics, first_tables + second_tables] += prior * p * q
    return normalised(posterior)


def normalised(weights):
    total = sum(weights.values())
    return {state: weight / total for state, weight in weights.items()}


def topics_only(distribution):
    result = defaultdict(float)
    for (topics, _), p in distribution.items():
        result[topics] += p
    return result


def total_variation(first, second):
    return sum(abs(first.get(s, 0) - second.get(s, 0)) for s in {*first, *second}) / 2


def new_sampler(case):
    corpus = PhraseCorpus.from_phrases(Notes.from_phrases(case.notes, vocabulary_size=V))
    topics = np.zeros(len(case.phrases), np.int32)
    priors = Priors(np.array(ALPHA), np.array(case.discounts), np.array(case.concentrations))
    return NumbaSampler(corpus, topics, priors, np.random.default_rng(1))


def table_count(seating):
    """Counts all tables, without the time that `counts` would take after every sweep."""
    at_root = seating.root.totals[:, ROOT_TABLES].tolist()
    below = seating.dishes.entries[:, TABLES].tolist()
    return sum(at_root) + sum(sum(below[start:end]) for start, end in seating.dishes.spans.tolist())


def frequencies(sampler, sweep, sweeps):
    seen = Counter()
    for _ in range(sweeps):
        sweep()
        seen[tuple(sampler.topics.tolist()), table_count(sampler.seating)] += 1
    assert table_count(sampler.seating) == sampler.counts().tables.sum()
    return normalised(seen)


def approximate_sweep(sampler, words_that_choose):
    """Returns a sweep that weighs only so many words of a phrase, and accepts every proposal."""
    generator = np.random.default_rng(2)
    seating = sampler.seating
    topics = sampler.topics
    dishes = Ngrams(PHRASES.phrases, V).dishes
    state = new_random_state(generator)
    ratios = stirling_ratios(seating.discount, 20, 20)

    def sweep():
        for i, phrase in enumerate(PHRASES.phrases):
            path = [dishes[phrase[:end]] for end in range(1, len(phrase) + 1)]
            for dish in reversed(path):
                closed = remove_customer(seating, ratios, dish, topics[i], state)
                update_totals(seating, dish, topics[i], closed, -1)
            weights = np.array(ALPHA)
            weights[topics[i ^ 1]] += 1  # the note's other phrase
            for dish in path[:words_that_choose]:
                weights *= [probability(seating, dish, k) for k in range(2)]
            topics[i] = generator.random() * weights.sum() > weights[0]
            for dish in path:
                opened = add_customer(seating, dish, topics[i], state)
                update_totals(seating, dish, topics[i], opened, 1)

    return sweep


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [PHRASES, LONE_WORDS, UNEQUAL_DEPTHS], ids=["phrases", "lone words", "unequal depths"]
)
def test_frequencies_match_the_enumerated_posterior(case):
    sampler = new_sampler(case)
    sampled = frequencies(sampler, sampler.sweep, 60_000)
    assert total_variation(sampled, enumerated_posterior(case)) < 0.02


def test_a_short_chain_comes_near_the_enumerated_posterior():
    sampler = new_sampler(LONE_WORDS)
    sampled = frequencies(sampler, sampler.sweep, 6000)
    assert total_variation(sampled, enumerated_posterior(LONE_WORDS)) < 0.06


@pytest.mark.parametrize("case", [PHRASES, LONE_WORDS], ids=["phrases", "lone words"])
def test_the_corpus_would_expose_one_table_for_each_dish(case):
    kneser_ney = enumerated_posterior(case, one_table=True)
    assert total_variation(enumerated_posterior(case), kneser_ney) > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_corpus_would_expose_the_priors_of_a_wrong_depth(depth):
    discounts = list(UNEQUAL_DEPTHS.discounts)
    concentrations = list(UNEQUAL_DEPTHS.concentrations)
    discounts[depth] = discounts[depth - 1]
    concentrations[depth] = concentrations[depth - 1]
    wrong = replace(
        UNEQUAL_DEPTHS, discounts=tuple(discounts), concentrations=tuple(concentrations)
    )
    assert total_variation(enumerated_posterior(UNEQUAL_DEPTHS), enumerated_posterior(wrong)) > 0.3


@pytest.mark.slow
@pytest.mark.parametrize("words_that_choose", [1, 3], ids=["first word", "frozen product"])
def test_the_corpus_would_expose_approximate_rules(words_that_choose):
    sampler = new_sampler(PHRASES)
    sampled = frequencies(sampler, approximate_sweep(sampler, words_that_choose), 6000)
    exact = enumerated_posterior(PHRASES)
    assert total_variation(topics_only(sampled), topics_only(exact)) > 0.05
