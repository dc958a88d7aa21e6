"""How the priors start and how they are resampled between rounds of sweeps.

The prior of a note's topics is always a Dirichlet, α. The prior of a topic's words, a `WordPrior`,
decides which model the samplers fit. With a discount of 0, Eq. 3 at the root is LDA's estimate
(c_w + β) / (c + V β), where the concentration is V β.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from clintopics.models.compiled import RandomState, kernel, new_random_state, uniform
from clintopics.models.notes import Ids, Ints, Reals
from clintopics.models.tpm.counts import MAX_DEPTH, Counts, Priors, Tree
from clintopics.models.tpm.stirling import StirlingRatios, closing_probability, stirling_ratios

# The values that training starts from.
INITIAL_ALPHA_SUM = 5.0
INITIAL_BETA = 0.01
_INITIAL_DISCOUNT = 0.5
_INITIAL_CONCENTRATION = 10.0

# The gamma priors of each α and of each concentration. The discount's prior is uniform.
_ALPHA_SHAPE = 1.0
_ALPHA_RATE = 1.0
CONCENTRATION_SHAPE = 1.0
CONCENTRATION_RATE = 0.1

# The steps of one resampling.
_ALPHA_STEPS = 10
_PITMAN_YOR_STEPS = 20
_FIXED_POINT_STEPS = 100

_PACKING = 2**32
_IGNORE_CONTEXT = 1e15  # a concentration at which a restaurant passes every word to its parent


def lda_priors(topic_count: int, vocabulary_size: int) -> Priors:
    """Returns the initial priors of LDA on words, which has only the root."""
    return Priors(
        alpha=np.full(topic_count, INITIAL_ALPHA_SUM / topic_count),
        discount=np.zeros(1),
        concentration=np.array([INITIAL_BETA * vocabulary_size]),
    )


def pitman_yor_priors(alpha: Reals) -> Priors:
    """Returns the initial priors of TPM, with the given α."""
    return Priors(
        alpha=alpha,
        discount=np.full(MAX_DEPTH + 1, _INITIAL_DISCOUNT),
        concentration=np.full(MAX_DEPTH + 1, _INITIAL_CONCENTRATION),
    )


# α


def resample_alpha(
    alpha: Reals,
    topics: Ids,
    note_starts: Ints,
    generator: np.random.Generator,
    steps: int = _ALPHA_STEPS,
) -> Reals:
    """Resamples α given the notes' topics, by the auxiliary variables of Teh et al. (2006)."""
    sizes = np.diff(note_starts)
    sizes = sizes[sizes > 0]  # [notes]
    state = new_random_state(generator)
    for _ in range(steps):
        from_prior = np.zeros(len(alpha), np.int64)  # [K]
        note_counts = np.zeros(len(alpha), np.int64)
        _count_draws_from_prior(alpha, topics, note_starts, note_counts, from_prior, state)
        fractions = generator.beta(alpha.sum(), sizes).clip(1e-300)  # [notes]
        rate = _ALPHA_RATE - np.log(fractions).sum()
        alpha = generator.gamma(_ALPHA_SHAPE + from_prior) / rate
    return alpha.clip(1e-6)


@kernel
def _count_draws_from_prior(
    alpha: Reals,
    topics: Ids,
    note_starts: Ints,
    note_counts: Ints,
    from_prior: Ints,
    state: RandomState,
) -> None:
    """Draws how many uses of each topic came from α, and not from an earlier use in the note."""
    for note in range(len(note_starts) - 1):
        for k in range(len(note_counts)):
            note_counts[k] = 0
        for i in range(note_starts[note], note_starts[note + 1]):
            k = topics[i]
            if uniform(state) * (alpha[k] + note_counts[k]) < alpha[k]:
                from_prior[k] += 1
            note_counts[k] += 1


# The discount and the concentration of each depth


def resample_pitman_yor(
    tree: Tree, counts: Counts, priors: Priors, generator: np.random.Generator
) -> Priors:
    """Resamples each depth's discount and concentration given the seating."""
    discounts = priors.discount.copy()
    concentrations = priors.concentration.copy()
    ratios = stirling_ratios(discounts, int(counts.customers.max()), int(counts.tables.max()))
    state = new_random_state(generator)
    totals = counts.by_restaurant(tree)
    for depth in range(len(discounts)):
        at_depth = tree.depth[tree.restaurant[counts.node]] == depth
        has_joins = at_depth & (counts.customers > counts.tables)
        customers = counts.customers[has_joins]
        tables = counts.tables[has_joins]
        joins = np.empty((customers - tables).sum(), np.int64)
        _draw_joins(ratios, depth, customers, tables, joins, state)

        # A restaurant with one customer says nothing about either parameter.
        informative = (tree.depth[totals.node] == depth) & (totals.customers > 1)
        discounts[depth], concentrations[depth] = _resample_depth(
            discounts[depth],
            concentrations[depth],
            joins,
            totals.customers[informative],
            totals.tables[informative],
            generator,
        )
    return Priors(priors.alpha, discounts, concentrations)


def _resample_depth(
    discount: float,
    concentration: float,
    joins: Ints,
    all_customers: Ids,
    all_tables: Ids,
    generator: np.random.Generator,
) -> tuple[float, float]:
    """Resamples one discount a and concentration b, by the auxiliary variables of Teh (2006).

    The seating's likelihood has three kinds of factor. An auxiliary variable for each makes the
    conditional of a a beta distribution, and that of b a gamma distribution.

    - Opening a table beside i others has the factor b + a i. Its variable picks one term.
    - Joining n customers at t tables has n - a t = t (1 - a) + (n - t). Its variable does too.
    - A restaurant of c customers has 1 / ((b + 1) ... (b + c - 1)). Its variable is drawn from
      Beta(b + 1, c - 1).

    Variables of equal factors are drawn together, as one binomial.
    """
    packed, join_counts = np.unique(joins, return_counts=True)
    join_customers, join_tables = np.divmod(packed, _PACKING)
    earlier_tables = np.arange(1, all_tables.max(initial=1))  # i
    at_most_i_tables = np.searchsorted(np.sort(all_tables), earlier_tables, side="right")
    opening_counts = len(all_tables) - at_most_i_tables

    for _ in range(_PITMAN_YOR_STEPS):
        share = concentration / (concentration + discount * earlier_tables)
        picked_concentration = generator.binomial(opening_counts, share).sum()
        first_term = join_tables * (1 - discount)
        share = first_term / (first_term + (join_customers - join_tables))
        picked_one_minus_discount = generator.binomial(join_counts, share).sum()
        log_fractions = np.log(generator.beta(concentration + 1, all_customers - 1)).sum()

        picked_discount = opening_counts.sum() - picked_concentration
        discount = generator.beta(1 + picked_discount, 1 + picked_one_minus_discount)
        rate = CONCENTRATION_RATE - log_fractions
        concentration = generator.gamma(CONCENTRATION_SHAPE + picked_concentration) / rate
        discount = min(max(discount, 1e-4), 0.999)
        concentration = max(concentration, 1e-4)
    return discount, concentration


@kernel
def _draw_joins(
    ratios: StirlingRatios, depth: int, customers: Ids, tables: Ids, joins: Ints, state: RandomState
) -> None:
    """Draws, backwards, the order in which each dish's customers arrived.

    For each customer who joined a table, `joins` gets the customers and tables that the dish had
    just before, packed into one number.
    """
    row = 0
    for dish in range(len(customers)):
        n = customers[dish]
        t = tables[dish]
        while n > t:
            if uniform(state) < closing_probability(ratios, depth, n, t):
                t -= 1
            else:
                joins[row] = (n - 1) * _PACKING + t
                row += 1
            n -= 1


# LDA's β


def fit_dirichlet_concentration(
    concentration: float, groups: Ids, counts: Ids, vocabulary_size: int
) -> float:
    """Fits V β of a symmetric Dirichlet prior by Minka's fixed point, from a first guess.

    `counts` are the non-zero counts of words, and `groups` tells which distribution, such as a
    topic, each belongs to.
    """
    totals = np.bincount(groups, counts)
    distinct_counts, repeats = np.unique(counts, return_counts=True)
    for _ in range(_FIXED_POINT_STEPS):
        beta = concentration / vocabulary_size
        numerator = repeats @ (digamma(distinct_counts + beta) - digamma(beta))
        denominator = (digamma(totals + concentration) - digamma(concentration)).sum()
        updated = beta * numerator / max(denominator, 1e-12)
        concentration = float(np.clip(updated, 1e-3, 100.0 * vocabulary_size))
    return concentration


def _ignore_contexts(lda: Priors) -> Priors:
    """Extends word LDA's priors to phrases, in which a word then ignores the words before it."""
    concentration = np.append(lda.concentration, np.full(MAX_DEPTH, _IGNORE_CONTEXT))
    return Priors(lda.alpha, np.zeros(MAX_DEPTH + 1), concentration)


def _refit_root(
    tree: Tree, counts: Counts, priors: Priors, generator: np.random.Generator
) -> Priors:
    """Fits the root's concentration, V β, to the seating."""
    at_root = counts.node < tree.vocabulary_size
    concentration = priors.concentration.copy()
    concentration[0] = fit_dirichlet_concentration(
        concentration[0], counts.topic[at_root], counts.customers[at_root], tree.vocabulary_size
    )
    return replace(priors, concentration=concentration)


# The priors of a topic's words


class WordPrior(NamedTuple):
    """How a model's discounts and concentrations start, and how each round updates them."""

    initial: Callable[[Priors], Priors]  # from the priors of the word LDA that it starts from
    update: Callable[[Tree, Counts, Priors, np.random.Generator], Priors]


# TPM.
PITMAN_YOR = WordPrior(initial=lambda lda: pitman_yor_priors(lda.alpha), update=resample_pitman_yor)
# The baselines LDA and PhraseLDA.
DIRICHLET = WordPrior(initial=_ignore_contexts, update=_refit_root)
# The word LDA that other models start from, which keeps its β.
FIXED = WordPrior(initial=lambda lda: lda, update=lambda tree, counts, priors, generator: priors)
