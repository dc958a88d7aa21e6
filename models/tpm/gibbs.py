"""The exact sweep: a phrase's topic and all its words' seats are drawn together."""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import inlined, kernel
from clintopics.models.notes import Ids, Ints
from clintopics.models.tpm.draws import State, uniform
from clintopics.models.tpm.restaurants import (
    Root,
    Seating,
    change_totals,
    change_word,
    leave,
    opens_table,
    probability,
    seat,
    settle,
    undo,
    word_closing,
)
from clintopics.models.tpm.stirling import Closing
from clintopics.models.tpm.weights import (
    Scratch,
    count_in_note,
    draw_phrase,
    draw_word,
    look_ahead,
    open_note,
    trace,
    weigh_phrase,
)


class Tokens(NamedTuple):
    dishes: Ids  # [phrases]: the dish of each phrase's last word, which names the whole phrase
    topics: Ids  # [phrases]
    note_starts: Ints


@kernel
def seat_all(seating: Seating, tokens: Tokens, scratch: Scratch, state: State) -> None:
    for i in range(len(tokens.dishes)):
        for j in range(trace(seating.tree, tokens.dishes[i], scratch.path) - 1, -1, -1):
            dish, topic = scratch.path[j], tokens.topics[i]
            settle(seating, dish, topic, seat(seating, dish, topic, state), 1)


@inlined
def _resample_word(
    root: Root, closing: Closing, word: int, old: int, scratch: Scratch, state: State
) -> tuple[int, float]:
    """A lone word's conditional is exact as it stands."""
    closed = int(uniform(state) < word_closing(root, closing, word, old))
    new, opened, weight = draw_word(root, word, old, closed, scratch, state)
    if new != old:
        opened = opens_table(root, word, new, state)
        change_word(root, word, old, -1, -closed)
        change_totals(root, old, -1, -closed)
        change_word(root, word, new, 1, opened)
        change_totals(root, new, 1, opened)
        count_in_note(scratch, old, -1)
        count_in_note(scratch, new, 1)
    elif opened != closed:
        change_word(root, word, old, 0, opened - closed)
        change_totals(root, old, 0, opened - closed)
    return new, weight


@inlined
def _resample_phrase(
    seating: Seating, closing: Closing, dish: int, old: int, scratch: Scratch, state: State
) -> tuple[int, float]:
    """Proposes from frozen counts, and corrects for the words' effect on each other.

    r is the phrase's probability when its words are seated in turn, over the frozen product.
    """
    path = scratch.path
    length = trace(seating.tree, dish, path)
    count_in_note(scratch, old, -1)
    r_old = r_new = 1.0
    for j in range(length):
        scratch.closed[j] = leave(seating, closing, path[j], old, state)
        settle(seating, path[j], old, scratch.closed[j], -1)
        r_old *= probability(seating, path[j], old)
    factor = weigh_phrase(seating, length, scratch)
    new, weight = draw_phrase(old, scratch, state)
    for j in range(length - 1, -1, -1):
        r_new *= probability(seating, path[j], new)
        scratch.opened[j] = seat(seating, path[j], new, state)
        settle(seating, path[j], new, scratch.opened[j], 1)
    r_old *= scratch.prior[old] / np.float64(scratch.weights[old])
    r_new *= scratch.prior[new] / np.float64(scratch.weights[new])
    if uniform(state) * r_old >= r_new and scratch.weights[old] > 0:
        for j in range(length):
            undo(seating, path[j], new, scratch.opened[j], -1)
        for j in range(length):
            undo(seating, path[j], old, scratch.closed[j], 1)
        new = old
    count_in_note(scratch, new, 1)
    return new, weight * factor


@kernel
def sweep(
    seating: Seating,
    closing: Closing,
    tokens: Tokens,
    cells: Ints,
    stride: int,
    scratch: Scratch,
    state: State,
) -> float:
    """Resamples a range of each note: from every `stride`-th of `cells` to the one after it.

    Returns the log of each phrase's summed weights, summed.
    """
    topics, root, words = tokens.topics, seating.root, seating.tree.words
    log_weight, product = 0.0, 1.0
    for note in range(len(tokens.note_starts) - 1):
        first, end = cells[note * stride], cells[note * stride + 1]
        if first < end:
            open_note(scratch, topics[tokens.note_starts[note] : tokens.note_starts[note + 1]])
        # Looking into another thread's cell would take lines from its cache.
        coming = tokens.dishes if stride == 1 else tokens.dishes[:end]
        for i in range(first, end):
            dish, old = tokens.dishes[i], topics[i]
            look_ahead(root, coming, topics, i)
            if dish < words:
                topics[i], weight = _resample_word(root, closing, dish, old, scratch, state)
            else:
                topics[i], weight = _resample_phrase(seating, closing, dish, old, scratch, state)
            product *= weight
            if not 1e-100 < product < 1e100:  # a logarithm for every phrase would show in the time
                log_weight += np.log(product)
                product = 1.0
    return float(log_weight + np.log(product))
