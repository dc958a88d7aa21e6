"""A seating as a plain list, in which samplers, the saved model and the priors meet."""

from dataclasses import dataclass

import numpy as np

from clintopics.models.notes import Ids, Reals
from clintopics.models.tpm.tree import Tree


@dataclass(frozen=True)
class Counts:
    """A row for each node and topic that has customers, sorted. A node is a dish or restaurant."""

    node: Ids
    topic: Ids
    customers: Ids
    tables: Ids

    def by_restaurant(self, tree: Tree) -> "Counts":
        keys = tree.restaurant[self.node].astype(np.int64) << 32 | self.topic
        distinct, rows = np.unique(keys, return_inverse=True)
        sums = (
            np.bincount(rows, column, len(distinct)) for column in (self.customers, self.tables)
        )
        return Counts(*(c.astype(np.int32) for c in (distinct >> 32, distinct & 0xFFFFFFFF, *sums)))


@dataclass(frozen=True)
class Priors:
    alpha: Reals  # [K]
    discount: Reals  # [depths]
    concentration: Reals  # [depths]


NO_COUNTS = Counts(*np.zeros((4, 0), np.int32))
