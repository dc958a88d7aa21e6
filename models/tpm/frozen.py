"""The threads' steps for the phrases whose words have different owners.

Threads `draw` topics for their own notes against frozen counts; `move` the customers of their own
words; and `settle` the totals of their own restaurants. Adding up threads' copies of the counts
would break the tables' constraints.
"""

from typing import NamedTuple

import numpy as np

from clintopics.models.compiled import inlined, kernel
from clintopics.models.notes import Ids, Ints
from clintopics.models.tpm.draws import State, uniform
from clintopics.models.tpm.gibbs import Tokens
from clintopics.models.tpm.restaurants import Seating, leave, seat, word_closing
from clintopics.models.tpm.sparse import change, look_up
from clintopics.models.tpm.stirling import Closing, closing_chance
from clintopics.models.tpm.weights import (
    Scratch,
    count_in_note,
    draw_phrase,
    open_note,
    trace,
    weigh_phrase,
)

# One in so many phrases leaves and returns although it stays, so that tables keep mixing.
_RESEATED = 4


class Lists(NamedTuple):
    """A list for each thread."""

    rows: Ids  # [threads, room, columns]
    sizes: Ints  # [threads]


@inlined
def _probability_without(seating: Seating, closing: Closing, dish: int, topic: int) -> float:
    """As if one customer had left, and had taken the expected share of a table."""
    tree, root = seating.tree, seating.root
    result, reach, gone = 0.0, 1.0, 1.0
    while dish >= tree.words:
        restaurant = tree.restaurant[dish]
        depth = tree.depth[restaurant]
        d, b = seating.discount[depth], seating.concentration[depth]
        guests, laid = look_up(seating.restaurants, restaurant, topic)
        customers, tables = look_up(seating.dishes, dish, topic)
        closed = gone * closing_chance(closing, depth, customers, tables)
        reach /= b + guests - gone
        result += reach * (customers - gone - d * (tables - closed))
        reach *= b + d * (laid - closed)
        dish, gone = tree.parent[dish], closed
    d, b, closed = (
        root.discount,
        root.concentration,
        gone * word_closing(root, closing, dish, topic),
    )
    own = root.counts[dish, topic, 0] - gone - d * (root.counts[dish, topic, 1] - closed)
    smoothing = (b + d * (root.totals[topic, 1] - closed)) * root.base
    return float(result + reach * (own + smoothing) / (b + root.totals[topic, 0] - gone))


@inlined
def _draw_phrase(
    seating: Seating, closing: Closing, length: int, old: int, scratch: Scratch, state: State
) -> tuple[int, float]:
    factor = weigh_phrase(seating, length, scratch)
    staying = scratch.in_note[old] - 1 + scratch.alpha[old]
    for j in range(length):
        staying *= _probability_without(seating, closing, scratch.path[j], old)
    scratch.weights[old] = max(staying / factor, 1e-37)
    new, weight = draw_phrase(old, scratch, state)
    return new, weight * factor


@kernel
def draw(
    seating: Seating,
    closing: Closing,
    tokens: Tokens,
    firsts: Ints,
    owners: Ids,
    scratch: Scratch,
    moves: Lists,
    state: State,
) -> float:
    """Lists (dish, old topic, new topic) of each word to move, for the thread that owns it.

    A note's cut phrases lie from its entry in `firsts` to its end.
    """
    topics, log_weight, product = tokens.topics, 0.0, 1.0
    turn = int(uniform(state) * _RESEATED) if seating.root.discount else -1
    for note in range(len(firsts)):
        end = tokens.note_starts[note + 1]
        if firsts[note] < end:
            open_note(scratch, topics[tokens.note_starts[note] : end])
        for i in range(firsts[note], end):
            old, length = topics[i], trace(seating.tree, tokens.dishes[i], scratch.path)
            new, weight = _draw_phrase(seating, closing, length, old, scratch, state)
            if new != old:
                topics[i] = new
                count_in_note(scratch, old, -1)
                count_in_note(scratch, new, 1)
            if new != old or i % _RESEATED == turn:
                for dish in scratch.path[:length]:
                    owner = owners[seating.tree.word[dish]]
                    row = moves.rows[owner, moves.sizes[owner]]
                    row[0], row[1], row[2] = dish, old, new
                    moves.sizes[owner] += 1
            product *= weight
            if not 1e-100 < product < 1e100:
                log_weight += np.log(product)
                product = 1.0
    return float(log_weight + np.log(product))


@kernel
def move(
    seating: Seating,
    closing: Closing,
    moves: Ids,
    moved: Ints,
    thread: int,
    bookings: Ids,
    state: State,
) -> int:
    """Lists (dish, old, new, closed, opened) below the root, and books the root's in its totals,
    which must be the thread's own."""
    tree, totals, count = seating.tree, seating.root.totals, 0
    for source in range(len(moves)):
        for row in moves[source, thread, : moved[source, thread]]:
            dish, old, new = row[0], row[1], row[2]
            closed = leave(seating, closing, dish, old, state)
            opened = seat(seating, dish, new, state)
            if dish >= tree.words:
                booking = bookings[count]
                booking[0], booking[1], booking[2] = dish, old, new
                booking[3], booking[4] = closed, opened
                count += 1
            while dish >= tree.words:
                dish, closed, opened = tree.parent[dish], closed - 1, opened - 1
            totals[old, 0] -= closed >= 0
            totals[old, 1] -= closed > 0
            totals[new, 0] += opened >= 0
            totals[new, 1] += opened > 0
    return count


@kernel
def settle(seating: Seating, bookings: Lists, thread: int) -> None:
    tree, threads = seating.tree, len(bookings.sizes)
    for source in range(threads):
        for row in bookings.rows[source, : bookings.sizes[source]]:
            dish, closed, opened = row[0], np.int64(row[3]), np.int64(row[4])
            while dish >= tree.words:
                restaurant = tree.restaurant[dish]
                if restaurant % threads == thread and closed >= 0:
                    change(seating.restaurants, restaurant, row[1], -1, -int(closed > 0))
                if restaurant % threads == thread and opened >= 0:
                    change(seating.restaurants, restaurant, row[2], 1, int(opened > 0))
                dish, closed, opened = tree.parent[dish], closed - 1, opened - 1
