"""Every fast form of Eq. 3, against the plain one in model.py."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from clintopics.models.compiled import new_random_state
from clintopics.models.notes import Notes
from clintopics.models.tpm.counts import MAX_DEPTH, NO_COUNTS, PhraseCorpus, Priors
from clintopics.models.tpm.model import Tpm, predictive_probability, topic_weights
from clintopics.models.tpm.parallel import probability_after_leaving
from clintopics.models.tpm.restaurants import new_seating, probability
from clintopics.models.tpm.sampler import NumbaSampler
from clintopics.models.tpm.stirling import closing_probability, stirling_ratios
from clintopics.models.tpm.torch_sampler import TorchSampler
from clintopics.models.tpm.weights import (
    draw_word_topic,
    new_scratch,
    start_note,
    trace_phrase,
    weigh_phrase,
)

V = 40
K = 19  # more topics than one block of a vector
PRIORS = Priors(
    alpha=np.linspace(0.2, 2, K),
    discount=np.array([0.6, 0.1, 0.8, 0.3]),
    concentration=np.array([0.4, 3.0, 0.2, 1.5]),
)
SINGLE_PRECISION = 1e-5

COMMON = [(0,), (1,), (2,), (0, 1), (1, 2), (0, 1, 2), (2, 2, 2), (0, 1, 2, 0, 1, 3)]
RARE = [(3,), (0, 2), (3, 0, 1), tuple(range(4, 24))]
PHRASES = COMMON * 40 + RARE * 2
NOTE_TOPICS = np.array([0, 3, 3, 17, 18], np.int32)
NOTE_COUNTS = np.bincount(NOTE_TOPICS, minlength=K)


@pytest.fixture(scope="module")
def corpus():
    return PhraseCorpus.from_phrases(Notes.from_phrases([PHRASES], vocabulary_size=V))


@pytest.fixture(scope="module")
def sampler(corpus):
    """The phrases, seated in random topics."""
    generator = np.random.default_rng(0)
    topics = generator.integers(K, size=len(PHRASES), dtype=np.int32)
    return NumbaSampler(corpus, topics, PRIORS, generator)


@pytest.fixture(scope="module")
def model(corpus, sampler):
    return Tpm(corpus.ngrams, sampler.counts(), PRIORS)


@pytest.fixture(scope="module")
def plain(model):
    return model.plain_seating()


@pytest.fixture(scope="module")
def expected(corpus, plain):
    """Eq. 3 of every dish in every topic."""
    ngrams = corpus.ngrams.dishes
    return np.array([predictive_probability(plain, PRIORS, n[:-1], n[-1]) for n in ngrams])


@pytest.fixture
def scratch(corpus):
    scratch = new_scratch(K, corpus.ngrams.max_length)
    scratch.alpha[:K] = PRIORS.alpha
    start_note(scratch, NOTE_TOPICS)
    return scratch


def test_the_seating_has_dense_and_sparse_nodes(sampler):
    for nodes in (sampler.seating.dishes, sampler.seating.restaurants):
        has_entries = nodes.spans[:, 1] > nodes.spans[:, 0]
        assert set(nodes.dense[has_entries]) == {True, False}


def test_one_word_in_one_topic(sampler, expected):
    for dish in range(0, len(expected), 3):
        found = [probability(sampler.seating, dish, topic) for topic in range(K)]
        np.testing.assert_allclose(found, expected[dish], rtol=SINGLE_PRECISION)


@pytest.mark.parametrize("phrase", COMMON + RARE, ids=lambda phrase: str(phrase[:6]))
def test_a_phrase_in_all_topics(corpus, sampler, plain, scratch, phrase):
    length = trace_phrase(corpus.ngrams.tree, corpus.ngrams.dishes[phrase], scratch.path)
    factor = weigh_phrase(sampler.seating, length, scratch)
    found = scratch.weights.astype(np.float64) * factor
    weights = topic_weights(plain, PRIORS, NOTE_COUNTS, phrase)
    np.testing.assert_allclose(found[:K], weights, rtol=1e-4, atol=1e-30 * weights.max())
    assert not found[K:].any()
    assert not scratch.joining.any()


def test_weights_that_would_underflow_are_rescaled(corpus, scratch):
    """In a seating without customers, each of the 20 words has the probability 1 / V."""
    phrase = RARE[-1]
    empty = new_seating(corpus.ngrams.tree, NO_COUNTS, PRIORS)
    length = trace_phrase(corpus.ngrams.tree, corpus.ngrams.dishes[phrase], scratch.path)
    factor = weigh_phrase(empty, length, scratch)
    found = scratch.weights[:K].astype(np.float64) * factor
    assert factor < 1e-20
    np.testing.assert_allclose(found, (NOTE_COUNTS + PRIORS.alpha) / float(V) ** length, rtol=1e-4)


@pytest.mark.parametrize("closed", [0, 1])
def test_a_lone_word_that_is_still_seated(sampler, plain, scratch, closed):
    word = 1
    old = 3
    without = deepcopy(plain)
    without[()].customers[word, old] -= 1
    without[()].tables[word, old] -= closed
    weights = topic_weights(without, PRIORS, NOTE_COUNTS - (np.arange(K) == old), (word,))

    state = new_random_state(np.random.default_rng(0))
    root = sampler.seating.root
    draws = [draw_word_topic(root, word, old, closed, scratch, state) for _ in range(4000)]
    topics, _, totals = np.array(draws).T
    np.testing.assert_allclose(totals, weights.sum(), rtol=SINGLE_PRECISION)
    frequencies = np.bincount(topics.astype(int), minlength=K) / len(draws)
    np.testing.assert_allclose(frequencies, weights / weights.sum(), atol=0.02)


@pytest.mark.parametrize("ngram", COMMON, ids=str)
def test_a_word_after_its_expected_leaving(corpus, sampler, plain, ngram):
    ratios = stirling_ratios(PRIORS.discount, 100, 100)
    word = ngram[-1]
    topics = np.flatnonzero(plain[ngram[:-1]].customers[word])
    without = deepcopy(plain)
    for topic in topics:
        leaving = 1.0
        for start in range(len(ngram)):
            context = ngram[start:-1]
            customers = int(plain[context].customers[word, topic])
            tables = int(plain[context].tables[word, topic])
            without[context].customers[word, topic] -= leaving
            leaving *= closing_probability(ratios, min(len(context), MAX_DEPTH), customers, tables)
            without[context].tables[word, topic] -= leaving

    dish = corpus.ngrams.dishes[ngram]
    found = [probability_after_leaving(sampler.seating, ratios, dish, topic) for topic in topics]
    assert len(found) > 10
    np.testing.assert_allclose(
        found, predictive_probability(without, PRIORS, ngram[:-1], word)[topics], rtol=1e-9
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_many_words_in_torch(corpus, sampler, expected, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    in_torch = TorchSampler(
        corpus, sampler.topics, PRIORS, sampler.counts(), threads=1, device=device
    )
    np.testing.assert_allclose(in_torch.probabilities().cpu(), expected, rtol=SINGLE_PRECISION)


@pytest.mark.parametrize(
    "context", [(), (0,), (0, 1), (0, 1, 2, 0, 1), (39,), (39, 0, 1), (0, 39, 1)], ids=str
)
def test_words_and_contexts_that_training_may_not_have_seen(model, plain, context):
    for word in (0, 1, 2, 3, 39):
        np.testing.assert_allclose(
            model.next_word_probabilities(context, word),
            predictive_probability(plain, PRIORS, context, word),
            rtol=SINGLE_PRECISION,
        )
