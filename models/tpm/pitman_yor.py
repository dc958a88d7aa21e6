"""Resamples each depth's discount and concentration, by the auxiliary variables of Teh (2006)."""

import numpy as np

from clintopics.models.compiled import kernel
from clintopics.models.notes import Ids
from clintopics.models.tpm.counts import Counts, Priors
from clintopics.models.tpm.draws import State, new_state, uniform
from clintopics.models.tpm.stirling import Closing, closing_chance, closing_table
from clintopics.models.tpm.tree import Tree

# The discount's prior is uniform, and the concentration's is this gamma distribution.
CONCENTRATION_SHAPE, CONCENTRATION_RATE = 1.0, 0.1
_ROUNDS = 20


def resample_priors(
    tree: Tree, counts: Counts, priors: Priors, generator: np.random.Generator
) -> Priors:
    """With new discounts and concentrations."""
    discounts, concentrations = priors.discount.copy(), priors.concentration.copy()
    closing = closing_table(discounts, int(counts.customers.max()), int(counts.tables.max()))
    state, totals = new_state(generator), counts.by_restaurant(tree)
    for depth in range(len(discounts)):
        shared = (tree.depth[tree.restaurant[counts.node]] == depth) & (
            counts.customers > counts.tables
        )
        customers, tables = counts.customers[shared], counts.tables[shared]
        joins = np.empty((int((customers - tables).sum()), 2), np.int32)
        _trace_joins(closing, depth, customers, tables, joins, state)
        busy = (tree.depth[totals.node] == depth) & (totals.customers > 1)
        guests, laid = totals.customers[busy], totals.tables[busy]

        # Equal terms are drawn together, as binomials.
        (seated, occupied), repeats = _distinct_rows(joins)
        earlier = np.arange(1, laid.max(initial=1))
        opening = len(laid) - np.searchsorted(np.sort(laid), earlier, side="right")
        d, b = discounts[depth], concentrations[depth]
        for _ in range(_ROUNDS):
            by_concentration = generator.binomial(opening, b / (b + d * earlier)).sum()
            founders = occupied * (1 - d)
            against = generator.binomial(repeats, founders / (founders + (seated - occupied))).sum()
            log_shares = np.log(generator.beta(b + 1, guests - 1)).sum()
            d = generator.beta(1 + opening.sum() - by_concentration, 1 + against)
            b = generator.gamma(CONCENTRATION_SHAPE + by_concentration) / (
                CONCENTRATION_RATE - log_shares
            )
            d, b = min(max(d, 1e-4), 0.999), max(b, 1e-4)
        discounts[depth], concentrations[depth] = d, b
    return Priors(priors.alpha, discounts, concentrations)


def _distinct_rows(pairs: Ids) -> tuple[tuple[Ids, Ids], Ids]:
    packed, repeats = np.unique(
        pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1], return_counts=True
    )
    return (packed >> 32, packed & 0xFFFFFFFF), repeats


@kernel
def _trace_joins(
    closing: Closing, depth: int, customers: Ids, tables: Ids, joins: Ids, state: State
) -> None:
    """Draws an order of arrival for each dish, and lists the (customers, tables) that each
    customer found who joined a table. The discount's likelihood is a product over these."""
    row = 0
    for dish in range(len(customers)):
        n, t = customers[dish], tables[dish]
        while n > t:
            if uniform(state) < closing_chance(closing, depth, n, t):
                t -= 1
            else:
                joins[row, 0], joins[row, 1] = n - 1, t
                row += 1
            n -= 1
