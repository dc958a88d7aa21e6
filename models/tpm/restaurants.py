"""Each topic's hierarchy of Pitman-Yor restaurants: probabilities, seating and leaving.

`seat` and `leave` change only dishes, and a dish's parents have its word. So threads that own
different words can seat at once, and `settle` the restaurants' totals afterwards.
"""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import inlined, kernel
from clintopics.models.notes import Ids, Ints, Reals
from clintopics.models.tpm.counts import Counts, Priors
from clintopics.models.tpm.draws import State, Weights, uniform
from clintopics.models.tpm.simd import aligned, padded
from clintopics.models.tpm.sparse import Sparse, change, look_up, new_sparse, rows_of
from clintopics.models.tpm.stirling import Closing, closing_chance
from clintopics.models.tpm.tree import Tree


class Root(NamedTuple):
    """Dense, with K padded. By the paper's Eq. 3, P(word) = own * inverse + smoothing."""

    counts: Ids  # [V, K, 2]: customers and tables
    own: Weights  # [V, K]: customers - discount * tables
    totals: Ints  # [K, 2]
    inverse: Weights  # [K]: 1 / (concentration + all customers)
    smoothing: Weights  # [K]: (concentration + discount * all tables) * inverse / V
    discount: float
    concentration: float
    base: float  # 1 / V


class Seating(NamedTuple):
    tree: Tree
    root: Root
    dishes: Sparse
    restaurants: Sparse
    discount: Reals  # [depths]
    concentration: Reals  # [depths]


def new_seating(tree: Tree, counts: Counts, priors: Priors, uses: Ints | None = None) -> Seating:
    """A seating that is to change needs `uses`: the most customers that each dish can get."""
    words, topics = tree.words, len(priors.alpha)
    at_root = counts.node < words
    dense = np.zeros((words, padded(topics), 2), np.int32)
    pairs = np.stack([counts.customers, counts.tables], 1)
    dense[counts.node[at_root], counts.topic[at_root]] = pairs[at_root]
    totals, d, b = dense.sum(axis=0), float(priors.discount[0]), float(priors.concentration[0])
    inverse = (np.arange(padded(topics)) < topics) / (b + totals[:, 0])
    root = Root(
        aligned(dense, np.int32),
        aligned(dense[..., 0] - d * dense[..., 1]),
        totals,
        aligned(inverse),
        aligned((b + d * totals[:, 1]) * inverse / words),
        d,
        b,
        1 / words,
    )
    deep = np.zeros(len(tree.word), np.int64) if uses is None else uses * (tree.parent >= 0)
    guests = np.bincount(tree.restaurant, deep, len(tree.depth)).astype(np.int64)
    sums = counts.by_restaurant(tree)
    dishes = new_sparse(counts, ~at_root, deep.clip(max=topics), topics)
    restaurants = new_sparse(sums, sums.node > 0, guests.clip(max=topics), topics)
    return Seating(tree, root, dishes, restaurants, priors.discount, priors.concentration)


def counts_of(seating: Seating) -> Counts:
    dense = seating.root.counts
    word, topic = np.nonzero(dense[..., 0])
    rows = np.concatenate(
        [np.column_stack([word, topic, dense[word, topic]]), rows_of(seating.dishes)]
    )
    return Counts(*np.ascontiguousarray(rows.T, np.int32))


@inlined
def change_word(root: Root, word: int, topic: int, customers: int, tables: int) -> None:
    now, laid = root.counts[word, topic, 0] + customers, root.counts[word, topic, 1] + tables
    root.counts[word, topic, 0], root.counts[word, topic, 1] = now, laid
    root.own[word, topic] = now - root.discount * laid


@inlined
def change_totals(root: Root, topic: int, customers: int, tables: int) -> None:
    now, laid = root.totals[topic, 0] + customers, root.totals[topic, 1] + tables
    root.totals[topic, 0], root.totals[topic, 1] = now, laid
    inverse = 1 / (root.concentration + now)
    root.inverse[topic] = inverse
    root.smoothing[topic] = (root.concentration + root.discount * laid) * root.base * inverse


@inlined
def word_closing(root: Root, closing: Closing, word: int, topic: int) -> float:
    """Without a discount the root's tables do not matter, so a dish keeps just one."""
    return closing_chance(closing, 0, root.counts[word, topic, 0], root.counts[word, topic, 1])


@inlined
def opens_table(root: Root, word: int, topic: int, state: State) -> int:
    old, new = root.own[word, topic] * root.inverse[topic], root.smoothing[topic]
    if root.discount == 0 or old == 0:
        return int(old == 0)
    return int(uniform(state) * (old + new) >= old)


@inlined
def probability(seating: Seating, dish: int, topic: int) -> float:
    tree, root = seating.tree, seating.root
    result, reach = 0.0, 1.0
    while dish >= tree.words:
        restaurant = tree.restaurant[dish]
        guests, laid = look_up(seating.restaurants, restaurant, topic)
        if guests:
            customers, tables = look_up(seating.dishes, dish, topic)
            depth = tree.depth[restaurant]
            d, b = seating.discount[depth], seating.concentration[depth]
            reach /= b + guests
            result += reach * (customers - d * tables)
            reach *= b + d * laid
        dish = tree.parent[dish]
    return float(
        result + reach * (root.own[dish, topic] * root.inverse[topic] + root.smoothing[topic])
    )


@inlined
def seat(seating: Seating, dish: int, topic: int, state: State) -> int:
    """Seats a customer. Each new table sends one to the parent; returns how many opened."""
    tree, opened = seating.tree, 0
    while dish >= tree.words:
        restaurant, parent = tree.restaurant[dish], tree.parent[dish]
        customers, tables = look_up(seating.dishes, dish, topic)
        if customers:
            depth = tree.depth[restaurant]
            d, b = seating.discount[depth], seating.concentration[depth]
            old = customers - d * tables
            new = b + d * look_up(seating.restaurants, restaurant, topic)[1]
            if uniform(state) * (old + new * probability(seating, parent, topic)) < old:
                change(seating.dishes, dish, topic, 1, 0)
                return opened
        change(seating.dishes, dish, topic, 1, 1)
        opened += 1
        dish = parent
    table = opens_table(seating.root, dish, topic, state)
    change_word(seating.root, dish, topic, 1, table)
    return opened + table


@inlined
def leave(seating: Seating, closing: Closing, dish: int, topic: int, state: State) -> int:
    """Removes a customer, and one from the parent for each table closed; returns how many."""
    tree, closed = seating.tree, 0
    while dish >= tree.words:
        customers, tables = look_up(seating.dishes, dish, topic)
        depth = tree.depth[tree.restaurant[dish]]
        table = int(uniform(state) < closing_chance(closing, depth, customers, tables))
        change(seating.dishes, dish, topic, -1, -table)
        if not table:
            return closed
        closed += 1
        dish = tree.parent[dish]
    table = int(uniform(state) < word_closing(seating.root, closing, dish, topic))
    change_word(seating.root, dish, topic, -1, -table)
    return closed + table


@inlined
def settle(seating: Seating, dish: int, topic: int, tables: int, sign: int) -> None:
    """Books in the restaurants a `seat` (sign 1) or `leave` (sign -1) that returned `tables`."""
    tree = seating.tree
    while tables >= 0 and dish >= tree.words:
        change(seating.restaurants, tree.restaurant[dish], topic, sign, sign * (tables > 0))
        dish, tables = tree.parent[dish], tables - 1
    if tables >= 0:
        change_totals(seating.root, topic, sign, sign * tables)


@kernel
def undo(seating: Seating, dish: int, topic: int, tables: int, sign: int) -> None:
    """Takes back a settled `leave` (sign 1) or `seat` (sign -1) that returned `tables`."""
    settle(seating, dish, topic, tables, sign)
    while tables >= 0 and dish >= seating.tree.words:
        change(seating.dishes, dish, topic, sign, sign * (tables > 0))
        dish, tables = seating.tree.parent[dish], tables - 1
    if tables >= 0:
        change_word(seating.root, dish, topic, sign, sign * tables)
