"""The exact sweep, which resamples each phrase's topic together with the seats of its words.

For each phrase in turn:

1. Its words leave their restaurants, and the phrase leaves its note's counts.
2. A topic is drawn in proportion to `model.topic_weights`.
3. Its words are seated in that topic.

For a lone word that is a Gibbs step. The words of a longer phrase also affect each other, since
the first is already seated when the second arrives, and the weights of step 2 ignore this. So the
draw is a proposal, and a Metropolis-Hastings test makes the step exact.

An anchored phrase skips step 2, and only its seats change.
"""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import RandomState, inlined, kernel, uniform
from clintopics.models.notes import Ids, Ints, Mask
from clintopics.models.tpm.restaurants import (
    Root,
    Seating,
    add_customer,
    add_root_counts,
    add_root_totals,
    opens_root_table,
    probability,
    remove_customer,
    root_closing_probability,
    undo,
    update_totals,
)
from clintopics.models.tpm.stirling import StirlingRatios
from clintopics.models.tpm.weights import (
    Scratch,
    count_in_note,
    draw_phrase_topic,
    draw_word_topic,
    prefetch_word,
    start_note,
    trace_phrase,
    weigh_phrase,
)


class Assignments(NamedTuple):
    """The phrases of the notes, and the topic that each has now.

    A phrase is stored as the dish of its last word, from which `trace_phrase` finds those of the
    others. A dish below V is a lone word.
    """

    dishes: Ids  # [phrases]
    topics: Ids  # [phrases]: z
    note_starts: Ints  # [notes + 1]: into both
    anchored: Mask  # [dishes]: the phrases that never change their topic


@kernel
def seat_all(
    seating: Seating, assignments: Assignments, scratch: Scratch, state: RandomState
) -> None:
    """Seats the words of all phrases in their topics, which a chain does once at its start."""
    for i in range(len(assignments.dishes)):
        topic = assignments.topics[i]
        length = trace_phrase(seating.tree, assignments.dishes[i], scratch.path)
        for j in range(length - 1, -1, -1):
            dish = scratch.path[j]
            opened = add_customer(seating, dish, topic, state)
            update_totals(seating, dish, topic, opened, 1)


@kernel
def sweep(
    seating: Seating,
    ratios: StirlingRatios,
    assignments: Assignments,
    bounds: Ints,
    stride: int,
    scratch: Scratch,
    state: RandomState,
) -> float:
    """Resamples phrases note by note, and returns the sum of the logs of their total weights.

    In note d it takes the phrases from `bounds[d * stride]` up to the next bound. On one thread
    the bounds are the notes' starts and the stride is 1, so it takes them all. `parallel.py`
    gives each thread a part of every note.
    """
    topics = assignments.topics
    note_starts = assignments.note_starts
    root = seating.root
    vocabulary_size = seating.tree.vocabulary_size
    log_weight = 0.0
    product = 1.0  # of the latest weights: a logarithm for every phrase would be slow
    for note in range(len(note_starts) - 1):
        first = bounds[note * stride]
        end = bounds[note * stride + 1]
        if first < end:
            start_note(scratch, topics[note_starts[note] : note_starts[note + 1]])
        # Prefetching another thread's words would take them out of its cache.
        to_prefetch = assignments.dishes if stride == 1 else assignments.dishes[:end]
        for i in range(first, end):
            dish = assignments.dishes[i]
            old = topics[i]
            prefetch_word(root, to_prefetch, topics, i)
            if assignments.anchored[dish]:
                weight = _reseat(seating, ratios, dish, old, scratch, state)
            elif dish < vocabulary_size:
                topics[i], weight = _resample_word(root, ratios, dish, old, scratch, state)
            else:
                topics[i], weight = _resample_phrase(seating, ratios, dish, old, scratch, state)
            product *= weight
            if not 1e-100 < product < 1e100:
                log_weight += np.log(product)
                product = 1.0
    return float(log_weight + np.log(product))


@kernel
def _reseat(
    seating: Seating,
    ratios: StirlingRatios,
    dish: int,
    topic: int,
    scratch: Scratch,
    state: RandomState,
) -> float:
    """Seats each word of an anchored phrase again in its own topic, and returns its weight."""
    weight = scratch.note_counts[topic] - 1 + scratch.alpha[topic]
    while dish >= 0:
        closed = remove_customer(seating, ratios, dish, topic, state)
        update_totals(seating, dish, topic, closed, -1)
        weight *= probability(seating, dish, topic)
        opened = add_customer(seating, dish, topic, state)
        update_totals(seating, dish, topic, opened, 1)
        dish = seating.tree.previous[dish]
    return float(weight)


@inlined
def _resample_phrase(
    seating: Seating,
    ratios: StirlingRatios,
    dish: int,
    old: int,
    scratch: Scratch,
    state: RandomState,
) -> tuple[int, float]:
    """Resamples a phrase of several words, and returns its topic and its total weight.

    A topic's importance is the phrase's probability when its words are seated one after another,
    divided by the product that the proposal used. The new topic is accepted with probability
    min(1, new importance / old importance).
    """
    path = scratch.path
    length = trace_phrase(seating.tree, dish, path)  # `path` now has the dishes, last word first
    old_importance = 1.0
    new_importance = 1.0

    # 1. The words leave, last first, so each sees the seating that it would find on arrival.
    count_in_note(scratch, old, -1)
    for j in range(length):
        scratch.closed[j] = remove_customer(seating, ratios, path[j], old, state)
        update_totals(seating, path[j], old, scratch.closed[j], -1)
        old_importance *= probability(seating, path[j], old)

    # 2. A topic is proposed.
    factor = weigh_phrase(seating, length, scratch)
    new, weight = draw_phrase_topic(old, scratch, state)

    # 3. The words are seated in it, from the first to the last.
    for j in range(length - 1, -1, -1):
        new_importance *= probability(seating, path[j], new)
        scratch.opened[j] = add_customer(seating, path[j], new, state)
        update_totals(seating, path[j], new, scratch.opened[j], 1)

    # 4. If the proposal is rejected, the old seating is restored. A topic whose weight has
    # underflowed to 0 is always left.
    old_importance *= scratch.note_weights[old] / np.float64(scratch.weights[old])
    new_importance *= scratch.note_weights[new] / np.float64(scratch.weights[new])
    if uniform(state) * old_importance >= new_importance and scratch.weights[old] > 0:
        for j in range(length):
            undo(seating, path[j], new, scratch.opened[j], -1)
        for j in range(length):
            undo(seating, path[j], old, scratch.closed[j], 1)
        new = old
    count_in_note(scratch, new, 1)
    return new, weight * factor


@inlined
def _resample_word(
    root: Root, ratios: StirlingRatios, word: int, old: int, scratch: Scratch, state: RandomState
) -> tuple[int, float]:
    """Resamples a lone word, and returns its topic and its total weight.

    The three steps are the same, but counts are written only at the end, and only if they change.
    """
    closed = int(uniform(state) < root_closing_probability(root, ratios, word, old))
    new, opened, weight = draw_word_topic(root, word, old, closed, scratch, state)
    if new != old:
        opened = opens_root_table(root, word, new, state)
        add_root_counts(root, word, old, -1, -closed)
        add_root_totals(root, old, -1, -closed)
        add_root_counts(root, word, new, 1, opened)
        add_root_totals(root, new, 1, opened)
        count_in_note(scratch, old, -1)
        count_in_note(scratch, new, 1)
    elif opened != closed:
        add_root_counts(root, word, old, 0, opened - closed)
        add_root_totals(root, old, 0, opened - closed)
    return new, weight
