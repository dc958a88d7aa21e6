"""Weighs all topics for a word or a phrase. Nothing here changes the seating."""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import inlined
from clintopics.models.notes import Ids
from clintopics.models.tpm.draws import State, Weights, pick, uniform
from clintopics.models.tpm.restaurants import Root, Seating
from clintopics.models.tpm.simd import BLOCK, aligned, padded, prefetch, sum_block, weigh_block
from clintopics.models.tpm.sparse import CUSTOMERS, TABLES, TOPIC
from clintopics.models.tpm.tree import Tree

_AHEAD = 4


class Scratch(NamedTuple):
    """One for each thread."""

    alpha: Weights  # [K]
    in_note: Ids  # [K]: the phrases of the note at hand
    prior: Weights  # [K]: in_note + alpha
    weights: Weights  # [K]
    sums: Weights  # [K / BLOCK]
    share: Weights  # [K]
    kept: Weights  # [K]: zero between words
    path: Ids  # [longest phrase]: the phrase's dishes, from its last word to its first
    closed: Ids  # likewise: tables closed by each word's leaving
    opened: Ids  # and opened by its seating


def new_scratch(topics: int, longest: int) -> Scratch:
    width = padded(topics)
    reals = aligned(np.zeros((7, width + BLOCK)))[:, :width]
    whole = np.zeros((4, max(width, longest) + BLOCK), np.int32)
    sums = reals[3, : width // BLOCK]
    return Scratch(reals[0], whole[0, :width], reals[1], reals[2], sums, *reals[4:6], *whole[1:])


@inlined
def open_note(scratch: Scratch, topics: Ids) -> None:
    for k in range(len(scratch.prior)):
        scratch.in_note[k] = 0
    for topic in topics:
        scratch.in_note[topic] += 1
    for k in range(len(scratch.prior)):
        scratch.prior[k] = scratch.in_note[k] + scratch.alpha[k]


@inlined
def count_in_note(scratch: Scratch, topic: int, change: int) -> None:
    scratch.in_note[topic] += change
    scratch.prior[topic] = np.float32(scratch.in_note[topic]) + scratch.alpha[topic]


@inlined
def trace(tree: Tree, dish: int, path: Ids) -> int:
    length = 0
    while dish >= 0:
        path[length] = dish
        dish = tree.previous[dish]
        length += 1
    return length


@inlined
def look_ahead(root: Root, dishes: Ids, topics: Ids, place: int) -> None:
    """Fetches a coming word's counts, which are often in another core's cache or in none."""
    ahead = min(place + _AHEAD, len(dishes) - 1)
    row = min(dishes[ahead], len(root.own) - 1) * root.own.shape[1]
    prefetch(root.counts, 2 * (row + topics[ahead]))
    for at in range(0, min(root.own.shape[1], 16 * BLOCK), BLOCK):
        prefetch(root.own, row + at)


@inlined
def draw_word(
    root: Root, word: int, old: int, closed: int, scratch: Scratch, state: State
) -> tuple[int, int, float]:
    """The new topic, the tables opened if it stays, and the weights' sum.

    The word's own topic is weighed as if it had left and `closed` a table or none. Most words
    stay, and then nothing need be written.
    """
    weights, sums, own = scratch.weights, scratch.sums, root.own[word]
    total = 0.0
    for block in range(len(sums)):
        sums[block] = weigh_block(
            weights, scratch.prior, own, root.inverse, root.smoothing, block * BLOCK
        )
        total += sums[block]
    d, b = root.discount, root.concentration
    share = (scratch.in_note[old] - 1 + scratch.alpha[old]) / (b + root.totals[old, 0] - 1)
    joining = share * (root.counts[word, old, 0] - 1 - d * (root.counts[word, old, 1] - closed))
    staying = joining + share * (b + d * (root.totals[old, 1] - closed)) * root.base
    total = max(total - weights[old], 0.0) + staying
    left = uniform(state) * total
    if left < staying:
        return old, int(left >= joining) if d else closed, total
    sums[old // BLOCK] -= weights[old]
    weights[old] = 0
    return pick(weights, sums, left - staying, old), closed, total


@inlined
def _pass_level(seating: Seating, dish: int, scratch: Scratch) -> None:
    """Eq. 3 from below: adds the dish's own share of the weights to `kept`, and leaves in the
    weights what reaches its parent. A topic without customers in the restaurant passes all."""
    weights, share, kept = scratch.weights, scratch.share, scratch.kept
    restaurant = seating.tree.restaurant[dish]
    depth = seating.tree.depth[restaurant]
    d, b = np.float32(seating.discount[depth]), np.float32(seating.concentration[depth])
    spans, every, dense = seating.restaurants
    entries = every[spans[restaurant, 0] : spans[restaurant, 1]]
    if dense[restaurant]:  # the compiler vectorises this one
        for k in range(len(entries)):
            share[k] = part = weights[k] / (b + np.float32(entries[k, CUSTOMERS]))
            weights[k] = part * (b + d * np.float32(entries[k, TABLES]))
    else:
        for entry in entries:
            topic = np.uint32(entry[TOPIC])
            share[topic] = part = weights[topic] / (b + np.float32(entry[CUSTOMERS]))
            weights[topic] = part * (b + d * np.float32(entry[TABLES]))
    spans, every, dense = seating.dishes
    entries = every[spans[dish, 0] : spans[dish, 1]]
    if dense[dish]:
        for k in range(len(entries)):
            own = np.float32(entries[k, CUSTOMERS]) - d * np.float32(entries[k, TABLES])
            kept[k] += share[k] * own
    else:
        for entry in entries:
            own = np.float32(entry[CUSTOMERS]) - d * np.float32(entry[TABLES])
            kept[np.uint32(entry[TOPIC])] += share[np.uint32(entry[TOPIC])] * own


@inlined
def _add_kept(seating: Seating, pair: int, scratch: Scratch) -> float:
    """A deeper dish has customers only in topics in which its parents have some."""
    weights, kept, total = scratch.weights, scratch.kept, np.float32(0)
    spans, entries, dense = seating.dishes
    if dense[pair]:
        for k in range(len(kept)):
            weights[k] += kept[k]
            total += kept[k]
            kept[k] = 0
    else:
        for entry in entries[spans[pair, 0] : spans[pair, 1]]:
            topic = np.uint32(entry[TOPIC])
            weights[topic] += kept[topic]
            total += kept[topic]
            kept[topic] = 0
    return float(total)


@inlined
def weigh_phrase(seating: Seating, length: int, scratch: Scratch) -> float:
    """Weighs the phrase in `scratch.path`. Returns the factor that the weights were divided by."""
    tree, root, weights = seating.tree, seating.root, scratch.weights
    factor = 1.0
    for j in range(length - 1, -1, -1):
        dish = pair = scratch.path[j]
        prior = weights if dish >= tree.words else scratch.prior
        while dish >= tree.words:
            _pass_level(seating, dish, scratch)
            pair, dish = dish, tree.parent[dish]
        own, total = root.own[dish], 0.0
        for at in range(0, len(weights), BLOCK):
            total += weigh_block(weights, prior, own, root.inverse, root.smoothing, at)
        total += _add_kept(seating, pair, scratch)
        if total < 1e-9:  # a long phrase would underflow single precision
            factor *= total
            for topic in range(len(weights)):
                weights[topic] *= np.float32(1 / total)
    return factor


@inlined
def draw_phrase(old: int, scratch: Scratch, state: State) -> tuple[int, float]:
    """A topic by `scratch.weights`, and their sum."""
    total = 0.0
    for block in range(len(scratch.sums)):
        scratch.sums[block] = sum_block(scratch.weights, block * BLOCK)
        total += scratch.sums[block]
    return pick(scratch.weights, scratch.sums, uniform(state) * total, old), total
