"""The seating of every topic's restaurants, and how a customer arrives and leaves.

The root serves every word in many topics, so its counts are dense. A longer context occurs in few
topics, so its counts are sparse.

A change of the seating takes two steps. `add_customer` or `remove_customer` changes the dishes'
counts, c_uw and t_uw, and `update_totals` then changes the restaurants' sums, c_u. and t_u.. The
first step touches only dishes of one word, so threads that own different words can take it at once.
"""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import Floats, RandomState, inlined, uniform
from clintopics.models.notes import Ids, Ints, Mask, Reals, spans, starts_of
from clintopics.models.tpm.counts import Counts, Priors, Tree
from clintopics.models.tpm.simd import aligned, padded
from clintopics.models.tpm.stirling import StirlingRatios, closing_probability

# The columns of the root's counts and totals.
ROOT_CUSTOMERS = 0
ROOT_TABLES = 1

# The columns of an entry below the root. Their order affects how the compiler vectorises the loops
# of `weights.py`, so time a sweep before you change it.
TOPIC = 0
CUSTOMERS = 1
TABLES = 2

_DENSE_SHARE = 0.25  # a node with customers in more of the topics gets an entry for every topic


class Root(NamedTuple):
    """The restaurant of the empty context in every topic, with K padded to whole blocks.

    The parts of Eq. 3 are kept up to date, so that one multiplication and one addition give

        P_∅(w) = discounted[w] * inverse_total + backoff
    """

    counts: Ids  # [V, K, 2]: c_∅w and t_∅w
    discounted: Floats  # [V, K]: c_∅w - a t_∅w
    totals: Ints  # [K, 2]: c_∅. and t_∅.
    inverse_total: Floats  # [K]: 1 / (c_∅. + b)
    backoff: Floats  # [K]: (a t_∅. + b) / (c_∅. + b) / V
    discount: float  # a
    concentration: float  # b
    base: float  # G_0(w) = 1 / V


class SparseCounts(NamedTuple):
    """The counts of the dishes, or of the restaurants, below the root. Each is a node here."""

    spans: Ints  # [nodes, 2]: where a node's entries start and end; there is room after the end
    entries: Ids  # [slots, 3]: TOPIC, CUSTOMERS and TABLES; a node's largest drift to its front
    dense: Mask  # [nodes]: those with an entry for every topic, in order


class Seating(NamedTuple):
    """The paper's Λ for all topics, with the priors that Eq. 3 needs."""

    tree: Tree
    root: Root
    dishes: SparseCounts  # c_uw and t_uw
    restaurants: SparseCounts  # c_u. and t_u.
    discount: Reals  # [depths]
    concentration: Reals  # [depths]


# Probabilities, arriving and leaving


@inlined
def probability(seating: Seating, dish: int, topic: int) -> float:
    """Computes Eq. 3 for one dish in one topic.

    The recursion is unrolled from the longest context to the root. `reach` is the product of the
    back-off weights so far, that is the share of the probability that is left to shorter contexts.
    """
    tree = seating.tree
    root = seating.root
    result = 0.0
    reach = 1.0
    while dish >= tree.vocabulary_size:
        restaurant = tree.restaurant[dish]
        all_customers, all_tables = look_up(seating.restaurants, restaurant, topic)
        if all_customers:  # an empty restaurant leaves everything to its parent
            customers, tables = look_up(seating.dishes, dish, topic)
            depth = tree.depth[restaurant]
            discount = seating.discount[depth]
            concentration = seating.concentration[depth]
            reach /= concentration + all_customers
            result += reach * (customers - discount * tables)
            reach *= concentration + discount * all_tables
        dish = tree.parent[dish]
    at_root = root.discounted[dish, topic] * root.inverse_total[topic] + root.backoff[topic]
    return float(result + reach * at_root)


@inlined
def add_customer(seating: Seating, dish: int, topic: int, state: RandomState) -> int:
    """Seats a customer at a dish, and returns the number of tables that opened.

    The customer joins a table or opens one in proportion to the two terms of Eq. 3. A new table
    sends a customer to the parent dish, who chooses in the same way.
    """
    tree = seating.tree
    opened = 0
    while dish >= tree.vocabulary_size:
        restaurant = tree.restaurant[dish]
        parent = tree.parent[dish]
        customers, tables = look_up(seating.dishes, dish, topic)
        if customers:
            depth = tree.depth[restaurant]
            discount = seating.discount[depth]
            concentration = seating.concentration[depth]
            joining = customers - discount * tables
            _, all_tables = look_up(seating.restaurants, restaurant, topic)
            backoff = concentration + discount * all_tables
            if uniform(state) * (joining + backoff * probability(seating, parent, topic)) < joining:
                add_counts(seating.dishes, dish, topic, 1, 0)
                return opened
        add_counts(seating.dishes, dish, topic, 1, 1)
        opened += 1
        dish = parent
    opens = opens_root_table(seating.root, dish, topic, state)
    add_root_counts(seating.root, dish, topic, 1, opens)
    return opened + opens


@inlined
def remove_customer(
    seating: Seating, ratios: StirlingRatios, dish: int, topic: int, state: RandomState
) -> int:
    """Removes a customer from a dish, and returns the number of tables that closed.

    A table that closes takes its own customer away from the parent dish.
    """
    tree = seating.tree
    closed = 0
    while dish >= tree.vocabulary_size:
        customers, tables = look_up(seating.dishes, dish, topic)
        depth = tree.depth[tree.restaurant[dish]]
        closes = int(uniform(state) < closing_probability(ratios, depth, customers, tables))
        add_counts(seating.dishes, dish, topic, -1, -closes)
        if not closes:
            return closed
        closed += 1
        dish = tree.parent[dish]
    closes = int(uniform(state) < root_closing_probability(seating.root, ratios, dish, topic))
    add_root_counts(seating.root, dish, topic, -1, -closes)
    return closed + closes


@inlined
def update_totals(seating: Seating, dish: int, topic: int, tables: int, sign: int) -> None:
    """Updates the restaurants' sums after `add_customer` (sign 1) or `remove_customer` (sign -1).

    `tables` is what that call returned. So many restaurants, from the dish's own towards the root,
    gained or lost a customer and a table, and the next one only a customer.
    """
    tree = seating.tree
    while tables >= 0 and dish >= tree.vocabulary_size:
        add_counts(seating.restaurants, tree.restaurant[dish], topic, sign, sign * (tables > 0))
        dish = tree.parent[dish]
        tables -= 1
    if tables >= 0:
        add_root_totals(seating.root, topic, sign, sign * tables)


@inlined
def undo(seating: Seating, dish: int, topic: int, tables: int, sign: int) -> None:
    """Reverses a `remove_customer` (sign 1) or an `add_customer` (sign -1), sums included.

    `tables` is what that call returned.
    """
    update_totals(seating, dish, topic, tables, sign)
    while tables >= 0 and dish >= seating.tree.vocabulary_size:
        add_counts(seating.dishes, dish, topic, sign, sign * (tables > 0))
        dish = seating.tree.parent[dish]
        tables -= 1
    if tables >= 0:
        add_root_counts(seating.root, dish, topic, sign, sign * tables)


# The root's dense counts


@inlined
def opens_root_table(root: Root, word: int, topic: int, state: RandomState) -> int:
    """Draws whether a customer who arrives at the root opens a table (1) or joins one (0)."""
    joining = root.discounted[word, topic] * root.inverse_total[topic]
    opening = root.backoff[topic]
    # Without a discount the root's tables do not enter Eq. 3, so a word keeps just one.
    if root.discount == 0 or joining == 0:
        return int(joining == 0)
    return int(uniform(state) * (joining + opening) >= joining)


@inlined
def root_closing_probability(root: Root, ratios: StirlingRatios, word: int, topic: int) -> float:
    """Looks up the probability that a customer who leaves the root closes a table."""
    customers = root.counts[word, topic, ROOT_CUSTOMERS]
    tables = root.counts[word, topic, ROOT_TABLES]
    return closing_probability(ratios, 0, customers, tables)


@inlined
def add_root_counts(root: Root, word: int, topic: int, customers: int, tables: int) -> None:
    """Adds to a word's counts at the root, and updates the part of Eq. 3 that they enter."""
    new_customers = root.counts[word, topic, ROOT_CUSTOMERS] + customers
    new_tables = root.counts[word, topic, ROOT_TABLES] + tables
    root.counts[word, topic, ROOT_CUSTOMERS] = new_customers
    root.counts[word, topic, ROOT_TABLES] = new_tables
    root.discounted[word, topic] = new_customers - root.discount * new_tables


@inlined
def add_root_totals(root: Root, topic: int, customers: int, tables: int) -> None:
    """Adds to a topic's sums at the root, and updates the parts of Eq. 3 that they enter."""
    all_customers = root.totals[topic, ROOT_CUSTOMERS] + customers
    all_tables = root.totals[topic, ROOT_TABLES] + tables
    root.totals[topic, ROOT_CUSTOMERS] = all_customers
    root.totals[topic, ROOT_TABLES] = all_tables
    inverse = 1 / (root.concentration + all_customers)
    root.inverse_total[topic] = inverse
    root.backoff[topic] = (root.concentration + root.discount * all_tables) * root.base * inverse


# The sparse counts below the root


@inlined
def look_up(nodes: SparseCounts, node: int, topic: int) -> tuple[int, int]:
    """Returns a node's customers and tables in a topic."""
    entries = nodes.entries
    if nodes.dense[node]:
        slot = nodes.spans[node, 0] + topic
        return entries[slot, CUSTOMERS], entries[slot, TABLES]
    for entry in entries[nodes.spans[node, 0] : nodes.spans[node, 1]]:
        if entry[TOPIC] == topic:
            return entry[CUSTOMERS], entry[TABLES]
    return 0, 0


@inlined
def add_counts(nodes: SparseCounts, node: int, topic: int, customers: int, tables: int) -> None:
    """Adds to a node's customers and tables in a topic. The numbers may be negative."""
    entries = nodes.entries
    slot = nodes.spans[node, 0]
    end = nodes.spans[node, 1]
    if nodes.dense[node]:
        entries[slot + topic, CUSTOMERS] += customers
        entries[slot + topic, TABLES] += tables
        return

    while slot < end and entries[slot, TOPIC] != topic:
        slot += 1
    if slot == end:  # the topic's first customer
        entries[slot, TOPIC] = topic
        entries[slot, CUSTOMERS] = 0
        entries[slot, TABLES] = 0
        nodes.spans[node, 1] += 1
    entries[slot, CUSTOMERS] += customers
    entries[slot, TABLES] += tables

    if entries[slot, CUSTOMERS] == 0:  # the node's last entry fills the gap
        for column in range(3):
            entries[slot, column] = entries[end - 1, column]
        nodes.spans[node, 1] -= 1
    elif (
        slot > nodes.spans[node, 0] and entries[slot, CUSTOMERS] > entries[slot - 1, CUSTOMERS] + 2
    ):  # a growing entry moves forward, where a search finds it sooner
        for column in range(3):
            overtaken = entries[slot - 1, column]
            entries[slot - 1, column] = entries[slot, column]
            entries[slot, column] = overtaken


# From a list of counts to a seating, and back


def new_seating(
    tree: Tree, counts: Counts, priors: Priors, occurrences: Ints | None = None
) -> Seating:
    """Lays out a list of counts for the kernels.

    A seating that is to change needs room to grow. `occurrences` [dishes] then gives the most
    customers that each dish can get.
    """
    topic_count = priors.topic_count
    if occurrences is None:
        occurrences = np.zeros(len(tree.word), np.int64)
    by_dish = occurrences * (tree.parent >= 0)  # the root needs no sparse entries
    by_restaurant = np.bincount(tree.restaurant, by_dish, len(tree.depth)).astype(np.int64)
    totals = counts.by_restaurant(tree)
    return Seating(
        tree=tree,
        root=_new_root(counts, priors, tree.vocabulary_size),
        dishes=_new_sparse(counts, counts.node >= tree.vocabulary_size, by_dish, topic_count),
        restaurants=_new_sparse(totals, totals.node > 0, by_restaurant, topic_count),
        discount=priors.discount,
        concentration=priors.concentration,
    )


def seating_counts(seating: Seating) -> Counts:
    """Lists the counts of all dishes. This is the inverse of `new_seating`."""
    root = seating.root.counts
    word, topic = np.nonzero(root[..., ROOT_CUSTOMERS])
    below = sparse_counts(seating.dishes)
    return Counts(
        node=np.concatenate([word, below.node], dtype=np.int32),
        topic=np.concatenate([topic, below.topic], dtype=np.int32),
        customers=np.concatenate([root[word, topic, ROOT_CUSTOMERS], below.customers]),
        tables=np.concatenate([root[word, topic, ROOT_TABLES], below.tables]),
    )


def sparse_counts(nodes: SparseCounts) -> Counts:
    """Lists the entries that have customers, sorted by node and topic."""
    starts = nodes.spans[:, 0]
    ends = nodes.spans[:, 1]
    entries = nodes.entries[spans(starts, ends)]  # [rows, 3]
    node = np.repeat(np.arange(len(starts), dtype=np.int32), ends - starts)  # [rows]
    rows = np.lexsort((entries[:, TOPIC], node))
    rows = rows[entries[rows, CUSTOMERS] > 0]
    return Counts(node[rows], entries[rows, TOPIC], entries[rows, CUSTOMERS], entries[rows, TABLES])


def _new_root(counts: Counts, priors: Priors, vocabulary_size: int) -> Root:
    discount = float(priors.discount[0])
    concentration = float(priors.concentration[0])
    width = padded(priors.topic_count)

    at_root = counts.node < vocabulary_size
    word = counts.node[at_root]
    topic = counts.topic[at_root]
    dense = np.zeros((vocabulary_size, width, 2), np.int32)
    dense[word, topic, ROOT_CUSTOMERS] = counts.customers[at_root]
    dense[word, topic, ROOT_TABLES] = counts.tables[at_root]

    totals = dense.sum(axis=0)  # [K, 2]
    is_topic = np.arange(width) < priors.topic_count  # the padding gets probability 0
    inverse_total = is_topic / (concentration + totals[:, ROOT_CUSTOMERS])
    backoff = (concentration + discount * totals[:, ROOT_TABLES]) * inverse_total / vocabulary_size
    return Root(
        counts=aligned(dense, np.int32),
        discounted=aligned(dense[..., ROOT_CUSTOMERS] - discount * dense[..., ROOT_TABLES]),
        totals=totals,
        inverse_total=aligned(inverse_total),
        backoff=aligned(backoff),
        discount=discount,
        concentration=concentration,
        base=1 / vocabulary_size,
    )


def _new_sparse(
    counts: Counts, wanted: Mask, max_customers: Ints, topic_count: int
) -> SparseCounts:
    """Lays out the wanted rows of `counts`, with room for each node's `max_customers`."""
    node = counts.node[wanted]  # [rows], sorted
    rows = np.stack([counts.topic, counts.customers, counts.tables], axis=1)[wanted]  # [rows, 3]
    rows = rows[np.lexsort((-rows[:, CUSTOMERS], node))]  # each node's largest first

    room = max_customers.clip(max=topic_count)  # [nodes]: the topics that it can come to have
    used = np.bincount(node, minlength=len(room))  # [nodes]: the topics that it has now
    dense = (room == topic_count) & (used > _DENSE_SHARE * topic_count)
    edges = starts_of(np.maximum(room, used))
    starts = edges[:-1]
    ends = starts + np.where(dense, topic_count, used)

    entries = np.zeros((edges[-1], 3), np.int32)
    entries[starts[dense, None] + np.arange(topic_count), TOPIC] = np.arange(topic_count)
    rank_in_node = np.arange(len(node)) - starts_of(used)[node]
    offsets = np.where(dense[node], rows[:, TOPIC], rank_in_node)
    entries[starts[node] + offsets] = rows
    return SparseCounts(np.stack([starts, ends], axis=1), entries, dense)
