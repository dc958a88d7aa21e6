"""The plain forms of the equations, and what a trained TPM computes."""

from dataclasses import replace

import numpy as np
import pytest

from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.notes import Notes
from clintopics.models.tpm import inference
from clintopics.models.tpm.counts import NO_COUNTS, Priors
from clintopics.models.tpm.model import Restaurant, Tpm, predictive_probability, topic_weights

SETTINGS = TpmHyperparameters(topics=2, iterations=60, start_iterations=30)


@pytest.fixture(scope="module")
def model(train, valid):
    return Tpm.fit(train, valid, SETTINGS, Runtime())[0]


def notes_of(*notes):
    return Notes.from_phrases(notes, vocabulary_size=12)


def test_the_plain_equations_give_an_example_worked_by_hand():
    """One topic and two words. The paper's a and b are 0.5 and 1 at the root, 0.25 and 2 below."""
    seating = {
        (): Restaurant(customers=np.array([[3], [2]]), tables=np.array([[2], [1]])),
        (0,): Restaurant(customers=np.array([[0], [3]]), tables=np.array([[0], [2]])),
    }
    priors = Priors(np.array([0.1]), np.array([0.5, 0.25]), np.array([1.0, 2.0]))
    first_at_root = 2 / 6 + 2.5 / 6 / 2
    second_at_root = 1.5 / 6 + 2.5 / 6 / 2
    second_after_first = 2.5 / 5 + 2.5 / 5 * second_at_root

    assert predictive_probability(seating, priors, (), 0) == pytest.approx(first_at_root)
    assert predictive_probability(seating, priors, (1,), 1) == pytest.approx(second_at_root)
    assert predictive_probability(seating, priors, (0,), 1) == pytest.approx(second_after_first)
    assert predictive_probability(seating, priors, (1, 0), 1) == pytest.approx(second_after_first)
    weights = topic_weights(seating, priors, np.array([4]), (0, 1))
    assert weights == pytest.approx(4.1 * first_at_root * second_after_first)


@pytest.mark.parametrize("context", [(), (0,), (0, 1), (5, 0, 1), (11, 11), (0, 1, 2, 3, 4)])
def test_next_word_probabilities_sum_to_one(model, context):
    total = sum(model.next_word_probabilities(context, word) for word in range(12))
    np.testing.assert_allclose(total, 1, rtol=1e-5)


def test_a_word_depends_on_its_phrase(model):
    topic = model.next_word_probabilities((), 0).argmax()
    assert model.next_word_probabilities((0, 1), 2)[topic] > 0.9
    assert model.next_word_probabilities((), 2)[topic] < 0.4


def test_a_model_without_counts_scores_the_vocabulary_size(model, valid):
    uniform = Tpm(model.ngrams, NO_COUNTS, model.priors)
    assert uniform.log_probabilities(valid).perplexity() == pytest.approx(12)


def test_completion_scores_the_second_half_with_the_first_halfs_proportions(model):
    first = [(3,), (4,)]
    scored = model.log_probabilities(notes_of([*first, (0, 1), (9,)]))
    theta = model.topic_proportions(notes_of(first))[0]
    p = model.next_word_probabilities
    assert scored.words.tolist() == [0, 1, 9]
    expected = [
        theta @ p((), 0),
        theta @ (p((), 0) * p((0,), 1)) / (theta @ p((), 0)),
        theta @ p((), 9),
    ]
    np.testing.assert_allclose(np.exp(scored.log_probabilities), expected, rtol=1e-6)


def test_unseen_notes_get_their_theme_whatever_is_scored_beside_them(model):
    together = model.topic_proportions(notes_of([(3,), (4,)] * 5, [], [(9,)], [(10, 9, 10)] * 4))
    np.testing.assert_allclose(together.sum(axis=1), 1)
    assert together[0].max() > 0.9
    assert together[0].argmax() != together[2].argmax() == together[3].argmax()
    np.testing.assert_array_equal(together[2], model.topic_proportions(notes_of([(9,)]))[0])


def test_term_weights_add_up_to_the_training_counts(model, train):
    weights = model.word_weights()
    np.testing.assert_allclose(weights.sum(axis=0) * len(train.words), train.word_counts())
    phrases, numbers = train.distinct_phrases()
    longer = {p: n for p, n in zip(phrases, np.bincount(numbers), strict=True) if len(p) > 1}
    own, uses = model.phrase_weights([], np.zeros(0))
    assert dict(zip(own, uses.sum(axis=0), strict=True)) == longer


def test_training_stops_when_the_likelihood_levels_off(train, valid):
    def sweeps(tolerance):
        settings = replace(SETTINGS, iterations=400, tolerance=tolerance)
        return Tpm.fit(train, valid, settings, Runtime())[1].curves["valid_perplexity"][-1][0]

    assert sweeps(0) == 400
    assert sweeps(0.01) == 150  # the earliest that it may stop


def test_topics_are_drawn_for_all_notes_alike_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(inference, "_NOTES_AT_ONCE", 7)
    log_likelihoods = np.log([[1e-30, 1, 1e-30], [1e-30, 0.5, 0.5]])
    tokens = np.tile(np.array([0, 1], np.int32), 100)
    arguments = (log_likelihoods, tokens, np.arange(0, 201, 4), np.ones(3))
    one, three = (inference.draw_topics(*arguments, np.random.default_rng(0), n) for n in (1, 3))
    assert (one == three).all()
    assert (set(one[::2]), set(one[1::2])) == ({1}, {1, 2})


def test_proportions_that_settle_early_are_those_of_all_passes():
    generator = np.random.default_rng(0)
    likelihoods = generator.dirichlet(np.full(20, 0.1), 30) + 1e-9
    alpha = np.full(20, 0.2)
    shares = likelihoods / likelihoods.sum(axis=1, keepdims=True)
    for _ in range(49):
        for token, own in enumerate(likelihoods):
            weights = own * (shares.sum(axis=0) - shares[token] + alpha)
            shares[token] = weights / weights.sum()

    tokens = np.arange(30, dtype=np.int32)
    (theta,) = inference.infer_proportions(
        np.log(likelihoods), tokens, np.array([0]), np.array([30]), alpha
    )
    assert theta == pytest.approx((shares.sum(axis=0) + alpha) / 34, abs=5e-5)
