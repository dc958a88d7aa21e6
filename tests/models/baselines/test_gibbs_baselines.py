"""LDA, ToPMine and TNG, against posteriors and counts that are computed directly."""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import gammaln

from clintopics.models.baselines.tng import TngChain
from clintopics.models.baselines.tng_gibbs import TngPriors
from clintopics.models.baselines.topmine import Topmine
from clintopics.models.baselines.topmine_phrases import join_phrases, mine
from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.models.interface import Runtime, model_class
from clintopics.models.notes import Notes
from clintopics.models.tpm.counts import PhraseCorpus
from clintopics.models.tpm.priors import DIRICHLET, fit_dirichlet_concentration, lda_priors
from clintopics.models.tpm.sampler import NumbaSampler


def notes_of(notes, size):
    return Notes.from_phrases([[(word,) for word in n] for n in notes], vocabulary_size=size)


def log_polya(draws, prior):
    """Of (urn, colour) draws, each urn with the same Dirichlet prior."""
    colours, urns = Counter(draws), Counter(urn for urn, _ in draws)
    return sum(gammaln(n + prior[c]) - gammaln(prior[c]) for (_, c), n in colours.items()) - sum(
        gammaln(n + sum(prior)) - gammaln(sum(prior)) for n in urns.values()
    )


def distance(log_joints, visits):
    exact = np.exp(list(log_joints.values()))
    seen = np.array([visits[state] for state in log_joints]) / visits.total()
    return np.abs(exact / exact.sum() - seen).sum() / 2


@pytest.mark.slow
def test_phrase_lda_samples_its_exact_posterior():
    notes, alpha = [[(0, 1), (0,)], [(0, 1, 1), (2,), (1,)]], [0.4, 0.9]
    phrases = [(number, phrase) for number, note in enumerate(notes) for phrase in note]
    log_joints = {
        topics: log_polya([(n, k) for (n, _), k in zip(phrases, topics, strict=True)], alpha)
        + log_polya(
            [(k, w) for (_, p), k in zip(phrases, topics, strict=True) for w in p], [0.3] * 3
        )
        for topics in product(range(2), repeat=5)
    }
    priors = replace(lda_priors(2, 3), alpha=np.array(alpha), concentration=np.array([0.9]))
    corpus, visits = (
        PhraseCorpus.from_phrases(Notes.from_phrases(notes, vocabulary_size=3)),
        Counter(),
    )
    first = np.zeros(5, np.int32)
    sampler = NumbaSampler(corpus, first, DIRICHLET.initial(priors), np.random.default_rng(0))
    for _ in range(40_000):
        sampler.sweep()
        visits[tuple(sampler.topics)] += 1
    assert distance(log_joints, visits) < 0.02


@pytest.mark.slow
def test_tng_samples_its_exact_posterior():
    words, priors = [0, 1, 0, 1], TngPriors(np.array([0.4, 0.9]), 0.3, 0.2, np.array([0.5, 0.7]))
    log_joints = {}
    for topics, later in product(product(range(2), repeat=4), product(range(2), repeat=3)):
        steps = list(zip([None, *words], words, topics, (0, *later), strict=False))
        log_joints[topics, (0, *later)] = (
            log_polya([(0, k) for k in topics], priors.alpha)
            + log_polya([(k, w) for _, w, k, x in steps if not x], [priors.unigram] * 2)
            + log_polya([((v, k), w) for v, w, k, x in steps if x], [priors.bigram] * 2)
            + log_polya([((words[i], topics[i]), later[i]) for i in range(3)], priors.switch)
        )
    sampler, visits, generator = TngChain(notes_of([words], 2)), Counter(), np.random.default_rng(0)
    sampler.start(sampler.initial_state(priors, generator), generator)
    for _ in range(120_000):
        sampler.sweep()
        visits[tuple(sampler.tokens.topics.tolist()), tuple(sampler.tokens.switches.tolist())] += 1
    assert distance(log_joints, visits) < 0.02


def test_the_word_prior_is_recovered():
    generator = np.random.default_rng(0)
    counts = np.array(
        [generator.multinomial(2000, p) for p in generator.dirichlet([0.05] * 400, 40)]
    )
    topics, words = np.nonzero(counts)
    assert fit_dirichlet_concentration(4.0, topics, counts[topics, words], 400) == pytest.approx(
        20, rel=0.1
    )


def test_mining_counts_as_a_plain_count_does():
    generator = np.random.default_rng(0)
    lists = [generator.integers(3, size=generator.integers(12)).tolist() for _ in range(40)]
    notes = notes_of(lists, 3)
    plain = Counter(
        tuple(n[i : i + size])
        for n in lists
        for size in range(1, 5)
        for i in range(len(n) - size + 1)
    )
    frequent = mine(notes, support=4, longest=4)
    found = {
        tuple(notes.words[place : place + size]): frequent.counts[number]
        for size, numbers in enumerate(frequent.find(notes, 4), 1)
        for place, number in enumerate(numbers)
        if number >= 0
    }
    assert found == {ngram: uses for ngram, uses in plain.items() if uses >= 4}


def test_the_most_significant_pair_joins_first_and_chance_pairs_stay_apart():
    generator = np.random.default_rng(0)
    noise = [generator.integers(3, 9, size=30).tolist() for _ in range(60)]
    frequent = mine(notes_of([*noise, *[[0, 1]] * 30, *[[1, 2]] * 60], 9), support=5, longest=3)
    unseen = notes_of([[3, 4, 0, 1, 5], [], [0, 1, 2], [1], [2]], 9)
    cut = join_phrases(unseen, frequent, significance=4, longest=3)
    assert np.diff(cut.phrase_starts).tolist() == [1, 1, 2, 1, 1, 2, 1, 1]
    assert np.diff(cut.note_starts).tolist() == [4, 0, 2, 1, 1]


@pytest.mark.parametrize("name", ["topmine", "tng"])
def test_a_model_keeps_no_phrase_of_too_few_patients(name):
    generator = np.random.default_rng(0)
    noise = [generator.integers(4, 40, size=20).tolist() for _ in range(100)]
    notes = notes_of([[*n, *([0, 1] if i < 50 else [2, 3])] for i, n in enumerate(noise)], 40)
    patients = np.minimum(np.arange(100), 53)  # four have the second pair

    def kept(least):
        train = replace(notes, patients=patients, min_patients=least)
        settings = HYPERPARAMETERS[name](topics=2, iterations=20)
        model = model_class(name).fit(train, train, settings, Runtime())[0]
        pairs = model.extra_arrays["keys"] if name == "topmine" else model.pairs
        return {(0, 1), (2, 3)} & {
            *model.phrase_weights([], None)[0],
            *zip(*np.divmod(pairs, 40), strict=True),
        }

    assert kept(4) == {(0, 1), (2, 3)}
    assert kept(5) == {(0, 1)}


def test_phrase_lda_ignores_a_words_context_under_either_sampler(train, valid):
    for backend in ("numba", "torch"):
        settings = HYPERPARAMETERS["topmine"](topics=2, iterations=10, mine=False, backend=backend)
        model = Topmine.fit(train, valid, settings, Runtime())[0]
        in_context, alone = (model.next_word_probabilities(context, 2) for context in ((0, 1), ()))
        np.testing.assert_allclose(in_context, alone, rtol=1e-5)
        assert model.counts.customers[model.counts.node < 12].sum() == len(train.words)
