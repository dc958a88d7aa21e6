"""The choice of terms, on cases small enough to work out by hand."""

import numpy as np

from clintopics.models.analysis.ranking import joint_weights, lifted_terms, top_terms


def test_relevance_prefers_a_topics_own_word_and_skips_hidden_and_absent_ones():
    weights = np.array([[10.0, 8, 50, 0], [90, 0, 50, 5]])
    (terms, probabilities), _ = top_terms(weights, np.array([True, True, False, True]), 10)
    assert terms.tolist() == [1, 0]
    np.testing.assert_allclose(probabilities, [8 / 18, 10 / 18])


def test_tilting_ignores_a_constant_for_each_word_and_keeps_its_frequency():
    logits = np.array([[1.0, 0, 3], [0, 2, 3]])
    prevalence = np.array([0.7, 0.3])
    counts = np.array([5, 10, 85])
    weights = joint_weights(logits, prevalence, counts)
    np.testing.assert_allclose(
        weights, joint_weights(logits + np.array([7, -2, 40]), prevalence, counts)
    )
    np.testing.assert_allclose(weights.sum(axis=0), counts / 100)
    np.testing.assert_allclose(weights[0] / weights[1], 0.7 / 0.3 * np.exp([1, -2, 0]))


def test_a_value_shows_the_words_that_it_lifts_and_common_ones_first():
    logits = np.array([[1.0, 2.0, 0.0], [0.0, 0.0, 0.0]])
    counts = np.array([900, 2, 50])
    (words, lifts), (others, _) = lifted_terms(logits, np.array([0.5, 0.5]), counts, 5)
    assert words.tolist() == [0, 1]
    assert lifts.tolist() == [0.5, 1.0]
    assert others.tolist() == []
