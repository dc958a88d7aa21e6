"""The probability that a dish loses a table when one of its customers leaves.

The samplers do not record who sits at which table, only that a dish has n customers at t tables.
Summed over all the ways to seat them, the customer who leaves was alone with probability

    S(n - 1, t - 1) / S(n, t)

where S is the generalised Stirling number for the discount a:

    S(n + 1, t) = S(n, t - 1) + (n - t a) S(n, t)

These ratios are computed ahead for each depth, and looked up during a sweep.
"""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import Floats, inlined, kernel
from clintopics.models.notes import Ints, Reals

# Below this many customers, every n has a row. Beyond it the ratio times n is smooth in n, so only
# some rows are kept and the others interpolated, within one part in a thousand.
_EXACT_ROWS = 1024
_ROWS_PER_DOUBLING = 64


class StirlingRatios(NamedTuple):
    """S(n - 1, t - 1) / S(n, t) for each depth's discount."""

    times_n: Floats  # [depths, rows, tables]: the ratio times n
    customers: Ints  # [rows]: each row's n

    def covers(self, customers: int, tables: int) -> bool:
        """Tells whether a dish of this size fits, with room for the growth of a few sweeps."""
        customers_fit = 1.25 * customers <= self.customers[-1]
        tables_fit = 1.5 * tables <= self.times_n.shape[2]
        return bool(customers_fit and tables_fit)


def stirling_ratios(discounts: Reals, customers: int, tables: int) -> StirlingRatios:
    """Computes the ratios for dishes of up to that many customers and tables."""
    doublings = np.log2(max(customers / _EXACT_ROWS, 1))
    exponents = np.arange(int(doublings * _ROWS_PER_DOUBLING) + 3) / _ROWS_PER_DOUBLING
    spaced_rows = np.ceil(_EXACT_ROWS * 2**exponents)
    rows = np.concatenate([np.arange(_EXACT_ROWS), spaced_rows]).astype(np.int64)
    if customers < _EXACT_ROWS:
        rows = rows[: customers + 2]

    times_n = np.zeros((len(discounts), len(rows), tables + 1), np.float32)
    for depth, discount in enumerate(discounts):
        _fill_ratios(discount, rows, times_n[depth], np.zeros((2, tables + 1)))
    return StirlingRatios(times_n, rows)


def stirling_ratios_with_room(discounts: Reals, customers: int, tables: int) -> StirlingRatios:
    """Computes the ratios for a seating whose largest dishes have these counts and may double."""
    if not discounts.any():  # LDA's dishes have one table, or one for each customer
        tables = 1
    return stirling_ratios(discounts, 2 * customers + 64, 2 * tables + 64)


@inlined
def closing_probability(ratios: StirlingRatios, depth: int, customers: int, tables: int) -> float:
    """Looks up the probability that a customer who leaves such a dish closes a table."""
    if tables == customers:
        return 1.0
    if tables == 1:
        return 0.0
    times_n = ratios.times_n
    rows = ratios.customers
    column = min(tables, times_n.shape[2] - 1)
    if customers < _EXACT_ROWS:
        return float(times_n[depth, min(customers, len(rows) - 1), column] / customers)

    row = _EXACT_ROWS + int(np.log2(customers / _EXACT_ROWS) * _ROWS_PER_DOUBLING)
    row = min(row, len(rows) - 2)
    fraction = min((customers - rows[row]) / (rows[row + 1] - rows[row]), 1.0)
    from_below = (1 - fraction) * times_n[depth, row, column]
    from_above = fraction * times_n[depth, row + 1, column]
    return float((from_below + from_above) / customers)


@kernel
def _fill_ratios(discount: float, rows: Ints, times_n: Floats, scratch: Reals) -> None:
    """Runs the recurrence over n, and fills `times_n` [rows, tables] at the given rows.

    S itself would overflow, so `scratch` [2, tables] holds S(n, t - 1) / S(n, t) for this n and
    for the next.
    """
    row = 2
    for n in range(1, rows[-1]):
        current = scratch[n % 2]
        following = scratch[(n + 1) % 2]
        last = min(n, len(current) - 1)
        has_row = n + 1 == rows[row]
        for t in range(2, last + 1):
            ratio = current[t] / (current[t] + n - t * discount)  # S(n, t - 1) / S(n + 1, t)
            following[t] = ratio * (current[t - 1] + n - (t - 1) * discount)
            if has_row:
                times_n[row, t] = ratio * (n + 1)
        if n + 1 < len(current):
            following[n + 1] = current[n] + n - n * discount
        if has_row:
            for t in range(n + 1, len(current)):  # every customer sits alone
                times_n[row, t] = n + 1
            row += 1
