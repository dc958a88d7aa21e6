"""Tests whether a count of patients is above what was expected, for many events at once.

    O   the patients who were observed with an event
    E   those who were expected to have it

A group's O is compared with all other patients (`against_others`), or a period's with the periods
before it (`against_past`). The ratio is shrunk as in the information component of Norén, Hopstadius
and Bate (2013): it is (O + ½) / (E + ½), and its posterior is Gamma(O + ½, rate E + ½).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from clintopics.models.notes import Reals

_PRIOR = 0.5  # patients, added to both sides of a ratio
_TAIL = 0.025


class Excess(NamedTuple):
    """O, E and the one-sided p-value, for each event."""

    observed: Reals
    expected: Reals
    p_value: Reals

    @property
    def ratio(self) -> Reals:
        """O / E, pulled towards 1 where the counts are small."""
        return (self.observed + _PRIOR) / (self.expected + _PRIOR)

    @property
    def least_ratio(self) -> Reals:
        """The lower end of the ratio's 95% interval."""
        quantile = special.gammaincinv(self.observed + _PRIOR, _TAIL)
        return np.asarray(quantile / (self.expected + _PRIOR))


def against_others(cases: Reals, sizes: Reals, other_cases: Reals, other_sizes: Reals) -> Excess:
    """Compares a group with the other patients of the same strata, as Mantel and Haenszel do.

    `cases` [strata, events] and `sizes` [strata] count the group's patients, and the other two the
    rest. Without an association, a stratum's cases fall into the group by its share of the stratum.
    The p-value is the binomial tail at the mean of those shares, which errs on the high side.
    """
    shares = sizes / (sizes + other_sizes).clip(1)
    all_cases = (cases + other_cases) * (sizes > 0)[:, None]
    total = all_cases.sum(axis=0)
    observed = cases.sum(axis=0)
    pooled = shares @ all_cases

    # `pooled` includes the excess itself, so E is scaled to the rate among the others alone.
    expected = pooled * (total - observed + _PRIOR) / (total - pooled + _PRIOR)
    share = (pooled / total.clip(1)).clip(max=1)
    tail = special.betainc(observed.clip(1), total - observed + 1, share)
    return Excess(observed, expected, np.where(observed > 0, tail, 1))


def against_past(
    observed: Reals, size: float, cases: Reals, sizes: Reals, baselines: list[list[int]]
) -> Excess:
    """Compares a period with earlier ones, by a quasi-Poisson model as Farrington et al. (1996) do.

    `cases` [periods, events] and `sizes` [periods] are of the earlier periods. Each baseline lists
    some of them, and an event is held against the one in which its rate is highest. The first also
    gives the dispersion. The p-value is the tail of a negative binomial, whose variance allows both
    for the dispersion and for the baseline's own uncertainty.
    """
    counts = np.array([cases[periods].sum(axis=0) for periods in baselines])
    exposures = np.array([sizes[periods].sum() for periods in baselines])
    highest = np.argmax(counts / exposures[:, None], axis=0)
    count = counts[highest, np.arange(len(observed))] + _PRIOR
    expected = size * count / exposures[highest]

    usual = baselines[0]
    fitted = np.outer(sizes[usual], (counts[0] + _PRIOR) / exposures[0])
    pearson = ((cases[usual] - fitted) ** 2 / fitted).sum(axis=0)
    dispersion = (pearson / (len(usual) - 1)).clip(1)

    variance = dispersion * expected * (1 + expected / count)
    shape = expected**2 / (variance - expected)
    tail = special.betainc(observed.clip(1), shape, 1 - expected / variance)
    return Excess(observed, expected, np.where(observed > 0, tail, 1))


def discovery_rates(p_values: Reals, tests: int) -> Reals:
    """Returns the q-values of Benjamini and Hochberg (1995).

    `tests` counts the whole family. Those that `p_values` leaves out are taken to have p = 1.
    """
    order = np.argsort(p_values)
    scaled = p_values[order] * tests / np.arange(1, len(order) + 1)
    q_values = np.empty_like(p_values)
    q_values[order] = np.minimum.accumulate(scaled[::-1])[::-1].clip(max=1)
    return q_values
