"""Each topic's hierarchy of Pitman-Yor restaurants: probabilities, seating and leaving."""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import kernel
from clintopics.models.gibbs.draws import State, Weights, uniform
from clintopics.models.gibbs.stirling import Closing, closing_chance
from clintopics.models.gibbs.tree import Tree
from clintopics.models.notes import Ids, Reals


class Seating(NamedTuple):
    """The paper's Eq. 3 is P(dish) = own * inverse + backoff * P(parent)."""

    customers: Ids  # [dishes, K]
    tables: Ids  # [dishes, K]
    own: Weights  # [dishes, K]: customers - discount * tables
    all_customers: Ids  # [restaurants, K]
    all_tables: Ids  # [restaurants, K]
    inverse: Weights  # [restaurants, K]: 1 / (concentration + all_customers)
    backoff: Weights  # [restaurants, K]: (concentration + discount * all_tables) * inverse
    discount: Reals  # [depths]
    concentration: Reals  # [depths]
    base: float  # 1 / V


def new_seating(
    tree: Tree, customers: Ids, tables: Ids, discount: Reals, concentration: Reals
) -> Seating:
    """Works out everything else from the dishes' counts and the hyperparameters."""
    all_customers, all_tables = np.zeros((2, len(tree.depth), customers.shape[1]), np.int32)
    np.add.at(all_customers, tree.restaurant, customers)
    np.add.at(all_tables, tree.restaurant, tables)
    d, b = discount[tree.depth, None], concentration[tree.depth, None]
    return Seating(
        customers,
        tables,
        (customers - d[tree.restaurant] * tables).astype(np.float32),
        all_customers,
        all_tables,
        (1 / (b + all_customers)).astype(np.float32),
        ((b + d * all_tables) / (b + all_customers)).astype(np.float32),
        discount,
        concentration,
        1 / int((tree.parent < 0).sum()),
    )


@kernel
def probability(tree: Tree, seating: Seating, dish: int, topic: int) -> float:
    """Of a dish in one topic; dish -1 stands for any word under the uniform base."""
    result, reach = 0.0, 1.0
    while dish >= 0:
        restaurant = tree.restaurant[dish]
        result += reach * seating.own[dish, topic] * seating.inverse[restaurant, topic]
        reach *= seating.backoff[restaurant, topic]
        dish = tree.parent[dish]
    return result + reach * seating.base


@kernel
def multiply_by_probabilities(
    tree: Tree, seating: Seating, dish: int, weights: Weights, result: Weights
) -> None:
    """Multiplies `weights` by the dish's probability in every topic; `result` is scratch."""
    word, base = tree.word[dish], np.float32(seating.base)
    own, inverse, backoff = seating.own[word], seating.inverse[0], seating.backoff[0]
    for k in range(len(weights)):
        result[k] = own[k] * inverse[k] + backoff[k] * base
    done = word
    while done != dish:
        child = dish
        while tree.parent[child] != done:
            child = tree.parent[child]
        restaurant = tree.restaurant[child]
        own, inverse = seating.own[child], seating.inverse[restaurant]
        backoff = seating.backoff[restaurant]
        for k in range(len(weights)):
            result[k] = own[k] * inverse[k] + backoff[k] * result[k]
        done = child
    for k in range(len(weights)):
        weights[k] *= result[k]


@kernel
def _change(
    tree: Tree, seating: Seating, dish: int, topic: int, customers: int, tables: int
) -> None:
    restaurant = tree.restaurant[dish]
    depth = tree.depth[restaurant]
    d, b = seating.discount[depth], seating.concentration[depth]
    seating.customers[dish, topic] += customers
    seating.tables[dish, topic] += tables
    seating.all_customers[restaurant, topic] += customers
    seating.all_tables[restaurant, topic] += tables
    seating.own[dish, topic] = seating.customers[dish, topic] - d * seating.tables[dish, topic]
    inverse = 1 / (b + seating.all_customers[restaurant, topic])
    seating.inverse[restaurant, topic] = inverse
    seating.backoff[restaurant, topic] = (b + d * seating.all_tables[restaurant, topic]) * inverse


@kernel
def seat(tree: Tree, seating: Seating, dish: int, topic: int, state: State) -> int:
    """Seats a customer. Each new table sends one to the parent; returns how many opened."""
    opened = 0
    while dish >= 0:
        restaurant, parent = tree.restaurant[dish], tree.parent[dish]
        old = seating.own[dish, topic] * seating.inverse[restaurant, topic]
        new = seating.backoff[restaurant, topic] * probability(tree, seating, parent, topic)
        if uniform(state) * (old + new) < old:
            _change(tree, seating, dish, topic, 1, 0)
            break
        _change(tree, seating, dish, topic, 1, 1)
        opened += 1
        dish = parent
    return opened


@kernel
def leave(
    tree: Tree, seating: Seating, closing: Closing, dish: int, topic: int, state: State
) -> int:
    """Removes a customer, and one from the parent for each table closed; returns how many."""
    closed = 0
    while dish >= 0:
        depth = tree.depth[tree.restaurant[dish]]
        customers, tables = seating.customers[dish, topic], seating.tables[dish, topic]
        if uniform(state) >= closing_chance(closing, depth, customers, tables):
            _change(tree, seating, dish, topic, -1, 0)
            break
        _change(tree, seating, dish, topic, -1, -1)
        closed += 1
        dish = tree.parent[dish]
    return closed


@kernel
def undo(tree: Tree, seating: Seating, dish: int, topic: int, tables: int, sign: int) -> None:
    """Takes back a `leave` (sign 1) or a `seat` (sign -1) that returned `tables`."""
    for _ in range(tables):
        _change(tree, seating, dish, topic, sign, sign)
        dish = tree.parent[dish]
    if dish >= 0:
        _change(tree, seating, dish, topic, sign, 0)
