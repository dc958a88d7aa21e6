"""Counts of the nodes below the root, most of which have customers in only a few topics."""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import inlined
from clintopics.models.notes import Ids, Ints, Mask, starts_of
from clintopics.models.tpm.counts import Counts

TOPIC, CUSTOMERS, TABLES = range(3)


_DENSE_SHARE = 0.25  # of the topics; with customers in more, a node gets an entry for every one


class Sparse(NamedTuple):
    spans: Ints  # [nodes, 2]: where each one's entries start and end; it has room to grow
    entries: Ids  # [slots, 3]; those with many customers drift to the front
    dense: Mask  # [nodes]: those whose entry k is topic k's


def new_sparse(counts: Counts, wanted: Mask, room: Ints, topics: int) -> Sparse:
    """Holds the rows of `counts` that are `wanted`, with `room` for that many topics a node."""
    nodes = counts.node[wanted]
    used = np.bincount(nodes, minlength=len(room))
    dense = (room == topics) & (used > _DENSE_SHARE * topics)
    starts = starts_of(np.maximum(room, used))
    entries = np.zeros((starts[-1], 3), np.int32)
    entries[starts[:-1][dense, None] + np.arange(topics), TOPIC] = np.arange(topics)
    rows = np.stack([counts.topic, counts.customers, counts.tables], 1)[wanted]
    rows = rows[np.lexsort((-rows[:, CUSTOMERS], nodes))]
    places = np.where(dense[nodes], rows[:, TOPIC], np.arange(len(nodes)) - starts_of(used)[nodes])
    entries[starts[nodes] + places] = rows
    ends = starts[:-1] + np.where(dense, topics, used)
    return Sparse(np.stack([starts[:-1], ends], 1), entries, dense)


def rows_of(nodes: Sparse) -> Ids:
    """[rows, 4]: node, topic, customers and tables, sorted."""
    used = nodes.spans[:, 1] - nodes.spans[:, 0]
    owners = np.repeat(np.arange(len(used)), used)
    entries = nodes.entries[
        nodes.spans[owners, 0] + np.arange(len(owners)) - starts_of(used)[owners]
    ]
    rows: Ids = np.column_stack([owners, entries]).astype(np.int32)
    rows = rows[np.lexsort((entries[:, TOPIC], owners))]
    return np.asarray(rows[rows[:, 1 + CUSTOMERS] > 0])


@inlined
def look_up(nodes: Sparse, node: int, topic: int) -> tuple[int, int]:
    """Customers and tables."""
    entries = nodes.entries
    if nodes.dense[node]:
        slot = nodes.spans[node, 0] + topic
        return entries[slot, CUSTOMERS], entries[slot, TABLES]
    for entry in entries[nodes.spans[node, 0] : nodes.spans[node, 1]]:
        if entry[TOPIC] == topic:
            return entry[CUSTOMERS], entry[TABLES]
    return 0, 0


@inlined
def change(nodes: Sparse, node: int, topic: int, customers: int, tables: int) -> None:
    entries, slot, end = nodes.entries, nodes.spans[node, 0], nodes.spans[node, 1]
    if nodes.dense[node]:
        entries[slot + topic, CUSTOMERS] += customers
        entries[slot + topic, TABLES] += tables
        return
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
