"""Counts of the nodes below the root, each of which has customers in only a few topics."""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import inlined
from clintopics.models.gibbs.counts import Counts
from clintopics.models.notes import Ids, Ints, Mask, starts_of

TOPIC, CUSTOMERS, TABLES = range(3)


class Sparse(NamedTuple):
    spans: Ints  # [nodes, 2]: where each one's entries start and end; it has room to grow
    entries: Ids  # [slots, 3]; those with many customers drift to the front


def new_sparse(counts: Counts, wanted: Mask, room: Ints) -> Sparse:
    """Holds the rows of `counts` that are `wanted`, with `room` for that many topics a node."""
    nodes = counts.node[wanted]
    used = np.bincount(nodes, minlength=len(room))
    starts = starts_of(np.maximum(room, used))
    entries = np.zeros((starts[-1], 3), np.int32)
    slots = starts[nodes] + np.arange(len(nodes)) - starts_of(used)[nodes]
    rows = np.stack([counts.topic, counts.customers, counts.tables], 1)[wanted]
    entries[slots] = rows[np.lexsort((-rows[:, CUSTOMERS], nodes))]
    return Sparse(np.stack([starts[:-1], starts[:-1] + used], 1), entries)


def rows_of(nodes: Sparse) -> Ids:
    """[rows, 4]: node, topic, customers and tables, sorted."""
    used = nodes.spans[:, 1] - nodes.spans[:, 0]
    owners = np.repeat(np.arange(len(used)), used)
    entries = nodes.entries[
        nodes.spans[owners, 0] + np.arange(len(owners)) - starts_of(used)[owners]
    ]
    rows: Ids = np.column_stack([owners, entries]).astype(np.int32)
    return np.asarray(rows[np.lexsort((entries[:, TOPIC], owners))])


@inlined
def look_up(nodes: Sparse, node: int, topic: int) -> tuple[int, int]:
    """Customers and tables."""
    entries = nodes.entries
    for entry in entries[nodes.spans[node, 0] : nodes.spans[node, 1]]:
        if entry[TOPIC] == topic:
            return entry[CUSTOMERS], entry[TABLES]
    return 0, 0


@inlined
def change(nodes: Sparse, node: int, topic: int, customers: int, tables: int) -> None:
    entries, slot, end = nodes.entries, nodes.spans[node, 0], nodes.spans[node, 1]
    while slot < end and entries[slot, TOPIC] != topic:
        slot += 1
    if slot == end:
        entries[slot, TOPIC], entries[slot, CUSTOMERS], entries[slot, TABLES] = topic, 0, 0
        nodes.spans[node, 1] += 1
    entries[slot, CUSTOMERS] += customers
    entries[slot, TABLES] += tables
    if entries[slot, CUSTOMERS] == 0:
        for column in range(3):
            entries[slot, column] = entries[end - 1, column]
        nodes.spans[node, 1] -= 1
    elif (
        slot > nodes.spans[node, 0] and entries[slot, CUSTOMERS] > entries[slot - 1, CUSTOMERS] + 2
    ):
        for column in range(3):
            entries[slot, column], entries[slot - 1, column] = (
                entries[slot - 1, column],
                entries[slot, column],
            )
