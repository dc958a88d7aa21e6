"""Weighs all topics for a word or a phrase at once, and draws one of them.

These are fast forms of `model.topic_weights`, in single precision and a block of topics at a time.
A sweep spends most of its time here. Nothing in this file changes the seating.
"""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import Floats, RandomState, inlined, uniform
from clintopics.models.notes import Ids
from clintopics.models.tpm.counts import Tree
from clintopics.models.tpm.restaurants import (
    CUSTOMERS,
    ROOT_CUSTOMERS,
    ROOT_TABLES,
    TABLES,
    TOPIC,
    Root,
    Seating,
)
from clintopics.models.tpm.simd import BLOCK, aligned, padded, prefetch, sum_block, weigh_block

_PREFETCH_DISTANCE = 4  # phrases
_PREFETCH_TOPICS = 16 * BLOCK
_RESCALE_BELOW = 1e-9  # or a long phrase's weights would underflow single precision


class Scratch(NamedTuple):
    """One thread's working arrays, since a kernel cannot allocate. K is padded to whole blocks."""

    alpha: Floats  # [K]
    note_counts: Ids  # [K]: C_dk of the note at hand
    note_weights: Floats  # [K]: C_dk + α_k
    weights: Floats  # [K]: of the phrase at hand
    block_sums: Floats  # [K / BLOCK]: of `weights`
    scaled: Floats  # [K]: weights / (c_u. + b), in the restaurant at hand
    joining: Floats  # [K]: Eq. 3's first terms, summed over a word's contexts; 0 between words
    path: Ids  # [longest phrase]: the dishes of the phrase's words, from its last to its first
    closed: Ids  # [longest phrase]: the tables that each of those words closed by leaving
    opened: Ids  # [longest phrase]: the tables that each opened by arriving


def new_scratch(topic_count: int, max_length: int) -> Scratch:
    """Allocates one thread's arrays, padded so that they share no cache line with another's."""
    width = padded(topic_count)
    floats = aligned(np.zeros((6, width + BLOCK)))
    integers = np.zeros((4, max(width, max_length) + BLOCK), np.int32)
    return Scratch(
        alpha=floats[0, :width],
        note_counts=integers[0, :width],
        note_weights=floats[1, :width],
        weights=floats[2, :width],
        block_sums=floats[3, : width // BLOCK],
        scaled=floats[4, :width],
        joining=floats[5, :width],
        path=integers[1],
        closed=integers[2],
        opened=integers[3],
    )


# The note's factor, C_dk + α_k


@inlined
def start_note(scratch: Scratch, topics: Ids) -> None:
    """Counts the topics of a note's phrases, before any of them is resampled."""
    for k in range(len(scratch.note_weights)):
        scratch.note_counts[k] = 0
    for topic in topics:
        scratch.note_counts[topic] += 1
    for k in range(len(scratch.note_weights)):
        scratch.note_weights[k] = scratch.note_counts[k] + scratch.alpha[k]


@inlined
def count_in_note(scratch: Scratch, topic: int, change: int) -> None:
    """Changes the number of the note's phrases that have a topic."""
    scratch.note_counts[topic] += change
    scratch.note_weights[topic] = np.float32(scratch.note_counts[topic]) + scratch.alpha[topic]


# Lone words


@inlined
def prefetch_word(root: Root, dishes: Ids, topics: Ids, position: int) -> None:
    """Fetches a coming word's counts, which are often in another core's cache or in none."""
    coming = min(position + _PREFETCH_DISTANCE, len(dishes) - 1)
    width = root.discounted.shape[1]
    row_start = min(dishes[coming], len(root.discounted) - 1) * width
    prefetch(root.counts, 2 * (row_start + topics[coming]))
    for start in range(0, min(width, _PREFETCH_TOPICS), BLOCK):
        prefetch(root.discounted, row_start + start)


@inlined
def draw_word_topic(
    root: Root, word: int, old: int, closed: int, scratch: Scratch, state: RandomState
) -> tuple[int, int, float]:
    """Draws a lone word's topic by Eq. 3 at the root, while the word is still seated.

    Most words keep their topic, and then no count need be written. So the `old` topic is weighed
    as if the word had left it and had `closed` one table or none.

    Returns the new topic, the tables that the word opens if it stays, and the sum of the weights.
    """
    weights = scratch.weights
    block_sums = scratch.block_sums
    discounted = root.discounted[word]
    total = 0.0
    for block in range(len(block_sums)):
        start = block * BLOCK
        block_sums[block] = weigh_block(
            weights, scratch.note_weights, discounted, root.inverse_total, root.backoff, start
        )
        total += block_sums[block]

    # The old topic's weight without this word, as Eq. 3's two terms.
    discount = root.discount
    concentration = root.concentration
    note_weight = scratch.note_counts[old] - 1 + scratch.alpha[old]
    scale = note_weight / (concentration + root.totals[old, ROOT_CUSTOMERS] - 1)
    customers = root.counts[word, old, ROOT_CUSTOMERS] - 1
    tables = root.counts[word, old, ROOT_TABLES] - closed
    joining = scale * (customers - discount * tables)
    all_tables = root.totals[old, ROOT_TABLES] - closed
    opening = scale * (concentration + discount * all_tables) * root.base
    staying = joining + opening
    total = max(total - weights[old], 0.0) + staying

    # One random number chooses among joining, opening, and all the other topics.
    target = uniform(state) * total
    if target < staying:
        opened = int(target >= joining) if discount else closed
        return old, opened, total
    block_sums[old // BLOCK] -= weights[old]
    weights[old] = 0
    return _search(weights, block_sums, target - staying, old), closed, total


# Phrases of several words


@inlined
def trace_phrase(tree: Tree, dish: int, path: Ids) -> int:
    """Fills `path` with the dishes of a phrase's words, last word first, and returns how many."""
    length = 0
    while dish >= 0:
        path[length] = dish
        dish = tree.previous[dish]
        length += 1
    return length


@inlined
def weigh_phrase(seating: Seating, length: int, scratch: Scratch) -> float:
    """Sets `scratch.weights` to C_dk + α_k times Eq. 3 of each word in `scratch.path`.

    Returns the factor by which the weights were divided to keep them from underflowing.
    """
    tree = seating.tree
    root = seating.root
    weights = scratch.weights
    factor = 1.0
    for j in range(length - 1, -1, -1):
        dish = scratch.path[j]
        bigram = dish  # ends as the last dish before the root; the first word has none
        # The first word starts from the note's factor, and each later one from the product so far.
        product = weights if dish >= tree.vocabulary_size else scratch.note_weights
        while dish >= tree.vocabulary_size:
            _back_off(seating, dish, scratch)
            bigram = dish
            dish = tree.parent[dish]

        discounted = root.discounted[dish]
        total = 0.0
        for start in range(0, len(weights), BLOCK):
            total += weigh_block(
                weights, product, discounted, root.inverse_total, root.backoff, start
            )
        total += _add_joining(seating, bigram, scratch)

        if total < _RESCALE_BELOW:
            factor *= total
            for k in range(len(weights)):
                weights[k] *= np.float32(1 / total)
    return factor


@inlined
def _back_off(seating: Seating, dish: int, scratch: Scratch) -> None:
    """Applies one level of Eq. 3 to the weights of all topics.

    The weights times the first term are added to `scratch.joining`. The weights themselves are
    multiplied by the back-off weight, ready for the parent. That weight is 1 in a topic without
    customers in the restaurant, so such topics are skipped.
    """
    weights = scratch.weights
    scaled = scratch.scaled
    joining = scratch.joining
    restaurant = seating.tree.restaurant[dish]
    depth = seating.tree.depth[restaurant]
    discount = np.float32(seating.discount[depth])
    concentration = np.float32(seating.concentration[depth])

    # Each loop is written twice, because the compiler vectorises only the dense form. An unsigned
    # index spares it the check for a negative one.
    nodes = seating.restaurants
    entries = nodes.entries[nodes.spans[restaurant, 0] : nodes.spans[restaurant, 1]]
    if nodes.dense[restaurant]:
        for k in range(len(entries)):
            weight = weights[k] / (concentration + np.float32(entries[k, CUSTOMERS]))
            scaled[k] = weight
            weights[k] = weight * (concentration + discount * np.float32(entries[k, TABLES]))
    else:
        for entry in entries:
            topic = np.uint32(entry[TOPIC])
            weight = weights[topic] / (concentration + np.float32(entry[CUSTOMERS]))
            scaled[topic] = weight
            weights[topic] = weight * (concentration + discount * np.float32(entry[TABLES]))

    nodes = seating.dishes
    entries = nodes.entries[nodes.spans[dish, 0] : nodes.spans[dish, 1]]
    if nodes.dense[dish]:
        for k in range(len(entries)):
            customers = np.float32(entries[k, CUSTOMERS])
            discounted = customers - discount * np.float32(entries[k, TABLES])
            joining[k] += scaled[k] * discounted
    else:
        for entry in entries:
            customers = np.float32(entry[CUSTOMERS])
            discounted = customers - discount * np.float32(entry[TABLES])
            topic = np.uint32(entry[TOPIC])
            joining[topic] += scaled[topic] * discounted


@inlined
def _add_joining(seating: Seating, bigram: int, scratch: Scratch) -> float:
    """Moves `scratch.joining` into the weights, and returns its sum.

    A dish has customers only in topics in which its parent has some, so the entries of the bigram
    cover those of all longer n-grams.
    """
    weights = scratch.weights
    joining = scratch.joining
    total = np.float32(0)
    nodes = seating.dishes
    if nodes.dense[bigram]:
        for k in range(len(joining)):
            weights[k] += joining[k]
            total += joining[k]
            joining[k] = 0
    else:
        for entry in nodes.entries[nodes.spans[bigram, 0] : nodes.spans[bigram, 1]]:
            topic = np.uint32(entry[TOPIC])
            weights[topic] += joining[topic]
            total += joining[topic]
            joining[topic] = 0
    return float(total)


@inlined
def draw_phrase_topic(old: int, scratch: Scratch, state: RandomState) -> tuple[int, float]:
    """Draws a topic in proportion to `scratch.weights`, and returns it and their sum."""
    total = 0.0
    for block in range(len(scratch.block_sums)):
        scratch.block_sums[block] = sum_block(scratch.weights, block * BLOCK)
        total += scratch.block_sums[block]
    return _search(scratch.weights, scratch.block_sums, uniform(state) * total, old), total


@inlined
def _search(weights: Floats, block_sums: Floats, target: float, default: int) -> int:
    """Finds the topic at which the running sum of the weights passes `target`.

    Returns `default` if rounding keeps the sum just short of it.
    """
    for block in range(len(block_sums)):
        if target < block_sums[block]:
            for k in range(block * BLOCK, (block + 1) * BLOCK):
                target -= weights[k]
                if target < 0:
                    return k
            break
        target -= block_sums[block]
    return default
