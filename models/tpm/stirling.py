"""The chance that a dish loses a table when one of its customers leaves.

With n customers at t tables it is S(n-1, t-1) / S(n, t), where S is the generalised Stirling
number for the discount. That sums over all table sizes, so a seating is just (n, t).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clintopics.models.compiled import inlined, kernel
from clintopics.models.notes import Ints, Reals

# Beyond this many customers the chance times n is smooth in n, so a row is kept for every
# _ROWS_PER_OCTAVE-th of a doubling and the rest interpolated, within one part in a thousand.
_EXACT_ROWS = 1024
_ROWS_PER_OCTAVE = 64


class Closing(NamedTuple):
    scaled: NDArray[np.float32]  # [depths, rows, tables]: the chance times n
    customers: Ints  # [rows]: each row's n

    def covers(self, customers: int, tables: int) -> bool:
        """With room for the growth that a few sweeps bring."""
        return bool(1.25 * customers <= self.customers[-1] and 1.5 * tables <= self.scaled.shape[2])


def closing_for(discounts: Reals, customers: int, tables: int) -> Closing:
    """For a seating whose largest dishes have these counts, and may double."""
    if not discounts.any():  # LDA's dishes have one table, or one for each customer
        tables = 1
    return closing_table(discounts, 2 * customers + 64, 2 * tables + 64)


def closing_table(discounts: Reals, customers: int, tables: int) -> Closing:
    """Covers up to that many customers and tables."""
    octaves = np.log2(max(customers / _EXACT_ROWS, 1))
    steps = np.arange(int(octaves * _ROWS_PER_OCTAVE) + 3) / _ROWS_PER_OCTAVE
    rows = np.concatenate([np.arange(_EXACT_ROWS), np.ceil(_EXACT_ROWS * 2**steps)]).astype(
        np.int64
    )
    if customers < _EXACT_ROWS:
        rows = rows[: customers + 2]
    scaled = np.zeros((len(discounts), len(rows), tables + 1), np.float32)
    for depth, discount in enumerate(discounts):
        _fill(discount, rows, scaled[depth], np.zeros((2, scaled.shape[2])))
    return Closing(scaled, rows)


@kernel
def _fill(discount: float, rows: Ints, scaled: NDArray[np.float32], ratios: Reals) -> None:
    """`ratios` holds S(n, t-1) / S(n, t) for this n and the next, which cannot overflow."""
    row = 2
    for n in range(1, rows[-1]):
        now, then = ratios[n % 2], ratios[(n + 1) % 2]
        last = min(n, len(now) - 1)
        keep = n + 1 == rows[row]
        for t in range(2, last + 1):
            chance = now[t] / (now[t] + n - t * discount)
            then[t] = chance * (now[t - 1] + n - (t - 1) * discount)
            if keep:
                scaled[row, t] = chance * (n + 1)
        if n + 1 < len(now):
            then[n + 1] = now[n] + n - n * discount
        if keep:
            for t in range(n + 1, len(now)):
                scaled[row, t] = n + 1
            row += 1


@inlined
def closing_chance(closing: Closing, depth: int, customers: int, tables: int) -> float:
    if tables == customers:
        return 1.0
    if tables == 1:
        return 0.0
    scaled, rows = closing.scaled, closing.customers
    t = min(tables, scaled.shape[2] - 1)
    if customers < _EXACT_ROWS:
        return float(scaled[depth, min(customers, len(rows) - 1), t] / customers)
    row = min(_EXACT_ROWS + int(np.log2(customers / _EXACT_ROWS) * _ROWS_PER_OCTAVE), len(rows) - 2)
    share = min((customers - rows[row]) / (rows[row + 1] - rows[row]), 1.0)
    return float(
        ((1 - share) * scaled[depth, row, t] + share * scaled[depth, row + 1, t]) / customers
    )
