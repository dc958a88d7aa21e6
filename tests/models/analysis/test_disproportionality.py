import numpy as np
import pytest
from scipy import stats

from clintopics.models.analysis.disproportionality import (
    Excess,
    against_others,
    against_past,
    discovery_rates,
)


def array(*rows):
    return np.array(rows, float)


def test_one_stratum_gives_the_reporting_ratio_and_the_binomial_tail():
    excess = against_others(array([30]), array(100), array([90]), array(900))
    assert excess.expected[0] == pytest.approx(10, rel=0.01)
    assert excess.p_value[0] == pytest.approx(stats.binom.sf(29, 120, 0.1))


def test_a_group_that_is_only_older_has_no_excess():
    young_and_old = array([1], [90]), array(100, 900), array([9], [10]), array(900, 100)
    excess = against_others(*young_and_old)
    assert excess.ratio[0] == pytest.approx(1, abs=0.01)
    assert excess.p_value[0] > 0.4


def test_small_counts_are_shrunk():
    excess = Excess(array(1, 100), array(0.01, 1), array(0, 0))
    assert excess.ratio[0] < 3 < 60 < excess.ratio[1]
    assert excess.least_ratio[0] < 1 < 50 < excess.least_ratio[1]


def test_without_an_excess_few_p_values_are_small():
    chance = np.random.default_rng(0)
    rates = chance.uniform(0.001, 0.2, (3, 4000))
    sizes, others = array(50, 200, 20), array(2000, 300, 900)
    cases = [chance.binomial(n.astype(int)[:, None], rates) * 1.0 for n in (sizes, others)]
    assert np.mean(against_others(cases[0], sizes, cases[1], others).p_value < 0.05) <= 0.05

    months = chance.negative_binomial(5, 0.2, (13, 4000)) * 1.0  # five times Poisson's variance
    excess = against_past(months[0], 500, months, np.full(13, 500.0), [list(range(1, 13))])
    assert np.mean(excess.p_value < 0.05) <= 0.08


def test_a_peak_is_a_rise_unless_its_season_had_it_before():
    cases = np.full((13, 1), 5.0)
    cases[12] = 40
    sizes, before = np.full(13, 500.0), list(range(1, 12))
    assert against_past(array(40), 500, cases, sizes, [before]).p_value[0] < 1e-9
    assert against_past(array(40), 500, cases, sizes, [before, [12]]).p_value[0] > 0.3


def test_discovery_rates_count_the_tests_that_are_left_out():
    p_values = array(0.03, 0.0001, 0.002)
    whole = stats.false_discovery_control([*p_values, *[1] * 7])
    assert discovery_rates(p_values, 10) == pytest.approx(whole[:3])
