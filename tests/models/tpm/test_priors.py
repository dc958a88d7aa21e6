"""Stirling ratios and the hyperparameters' samplers, against direct computation."""

import numpy as np
import pytest
from scipy.special import gammaln

from clintopics.models.tpm.counts import Counts, Ngrams, Priors
from clintopics.models.tpm.priors import CONCENTRATION_RATE, resample_alpha, resample_pitman_yor
from clintopics.models.tpm.stirling import closing_probability, stirling_ratios


def log_stirling(discount, customers, tables):
    table = np.full((customers + 1, tables + 1), -np.inf)
    table[0, 0] = 0
    t = np.arange(1, tables + 1)
    for n in range(customers):
        joining = np.log(np.maximum(n - t * discount, 1e-300))
        table[n + 1, 1:] = np.logaddexp(table[n, :-1], table[n, 1:] + joining)
    return table


@pytest.mark.parametrize("discount", [0.05, 0.5, 0.9])
def test_closing_probability_is_a_ratio_of_stirling_numbers(discount):
    exact = log_stirling(discount, 6000, 300)
    ratios = stirling_ratios(np.array([discount]), 6000, 300)
    for n in (2, 3, 17, 300, 1023, 1024, 1030, 2047, 2048, 3333, 6000):
        for t in (t for t in (1, 2, 3, 16, 299) if t <= n):
            expected = np.exp(exact[n - 1, t - 1] - exact[n, t])
            tolerance = 1e-6 if n <= 1024 else 1e-3
            assert closing_probability(ratios, 0, n, t) == pytest.approx(expected, rel=tolerance)


@pytest.mark.slow
def test_discount_and_concentration_follow_their_posterior():
    customers = np.array([[30, 4], [9, 12], [1, 0], [5, 2]], np.int32)
    tables = np.array([[6, 2], [3, 2], [1, 0], [2, 2]], np.int32)
    discounts = np.linspace(0.005, 0.995, 100)
    concentrations = np.linspace(0.01, 30, 1500)
    log_density = np.tile(-CONCENTRATION_RATE * concentrations, (100, 1))
    for row, d in zip(log_density, discounts, strict=True):
        row += log_stirling(d, 30, 6)[customers, tables].sum()
        for all_customers, all_tables in zip(
            customers.sum(axis=0), tables.sum(axis=0), strict=True
        ):
            row += np.log(concentrations[:, None] + d * np.arange(1, all_tables)).sum(axis=1)
            row -= gammaln(concentrations + all_customers) - gammaln(concentrations + 1)
    density = np.exp(log_density - log_density.max())
    density /= density.sum()

    tree = Ngrams([], 4).tree
    generator = np.random.default_rng(0)
    counts = Counts(*np.nonzero(customers), customers[customers > 0], tables[customers > 0])
    priors = Priors(np.ones(2), np.array([0.5]), np.array([1.0]))
    draws = []
    for _ in range(1500):
        priors = resample_pitman_yor(tree, counts, priors, generator)
        draws.append([priors.discount[0], priors.concentration[0]])
    discount, concentration = np.mean(draws, axis=0)
    assert discount == pytest.approx(density.sum(axis=1) @ discounts, abs=0.02)
    assert concentration == pytest.approx(density.sum(axis=0) @ concentrations, rel=0.08)


def test_alpha_is_recovered_from_the_topics_that_it_generated():
    generator = np.random.default_rng(0)
    truth = np.array([0.1, 0.5, 2.0])
    notes = [generator.choice(3, 40, p=generator.dirichlet(truth)) for _ in range(1500)]
    topics = np.concatenate(notes).astype(np.int32)
    starts = np.arange(1501) * 40
    alpha = resample_alpha(np.ones(3), topics, starts, generator, steps=100)
    np.testing.assert_allclose(alpha, truth, rtol=0.15)
