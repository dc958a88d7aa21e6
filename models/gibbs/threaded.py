"""A sweep on several threads, which gives the same result for the same seed and thread count.

Each batch takes three steps, with all threads waiting between them. They draw topics for their
own notes against frozen counts; move the customers of their own words; and add up the totals of
their own restaurants. Adding up threads' copies of the counts would break the tables' constraints.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from clintopics.models.compiled import inlined, kernel
from clintopics.models.gibbs.draws import State, new_state, uniform
from clintopics.models.gibbs.exact import Tokens
from clintopics.models.gibbs.restaurants import (
    Seating,
    change_totals,
    change_word,
    leave,
    opens_table,
    seat,
    word_closing,
)
from clintopics.models.gibbs.sparse import change, look_up
from clintopics.models.gibbs.stirling import Closing, closing_chance
from clintopics.models.gibbs.vectors import BLOCK, prefetch
from clintopics.models.gibbs.weighing import (
    Scratch,
    count_in_note,
    draw_phrase,
    draw_word,
    look_ahead,
    open_note,
    trace,
    weigh_phrase,
)
from clintopics.models.notes import Ids, Ints

T = TypeVar("T")

_PHRASES_A_THREAD = 250_000  # in a batch
# One in so many phrases leaves and returns although it stays, so that tables keep mixing.
_RESEATED = 16


class _Lists(NamedTuple):
    """A list for each thread."""

    rows: Ids  # [threads, room, columns]
    sizes: Ints  # [threads]


class ThreadedSweep:
    def __init__(
        self,
        tokens: Tokens,
        word_starts: Ints,
        scratches: list[Scratch],
        generator: np.random.Generator,
    ) -> None:
        threads = len(scratches)
        self._tokens, self._scratches = tokens, scratches
        self._states = [new_state(generator) for _ in scratches]
        batches = -(-len(tokens.dishes) // (threads * _PHRASES_A_THREAD))
        pieces = batches * threads
        edges = np.searchsorted(word_starts, np.linspace(0, word_starts[-1], pieces + 1))
        edges[-1] = len(word_starts) - 1
        self._pieces = np.stack([edges[:-1], edges[1:]], 1).reshape(batches, threads, 2)
        room = int(np.diff(word_starts[edges]).max())
        self._moves = np.empty((threads, threads, room, 3), np.int32)  # from a thread, to another
        self._moved = np.zeros((threads, threads + BLOCK), np.int64)
        self._bookings = _Lists(
            np.empty((threads, room * threads, 5), np.int32), np.zeros(threads, np.int64)
        )
        self._totals = np.zeros((threads, len(scratches[0].prior) + BLOCK, 2), np.int64)
        self._pool = ThreadPoolExecutor(threads - 1)

    def __call__(self, seating: Seating, closing: Closing) -> float:
        return sum(self._batch(seating, closing, pieces) for pieces in self._pieces)

    def _batch(self, seating: Seating, closing: Closing, pieces: Ints) -> float:
        bookings, states = self._bookings, self._states

        def draw(thread: int) -> float:
            first, end = pieces[thread]
            notes = self._tokens._replace(note_starts=self._tokens.note_starts[first : end + 1])
            self._moved[thread] = 0
            moves = _Lists(self._moves[thread], self._moved[thread])
            return _draw(seating, closing, notes, self._scratches[thread], moves, states[thread])

        def move(thread: int) -> None:
            rows, totals = bookings.rows[thread], self._totals[thread]
            bookings.sizes[thread] = _move(
                seating, closing, self._moves, self._moved, thread, rows, totals, states[thread]
            )

        log_weight = sum(self._on_all(draw))
        self._on_all(move)
        self._on_all(lambda thread: _settle(seating, bookings, self._totals, thread))
        return log_weight

    def _on_all(self, work: Callable[[int], T]) -> list[T]:
        others = [self._pool.submit(work, thread) for thread in range(1, len(self._scratches))]
        return [work(0), *(other.result() for other in others)]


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
def _draw(
    seating: Seating,
    closing: Closing,
    tokens: Tokens,
    scratch: Scratch,
    moves: _Lists,
    state: State,
) -> float:
    """Lists (dish, old topic, new topic) of each word to move, for the thread that owns it."""
    topics, root, words = tokens.topics, seating.root, seating.tree.words
    log_weight, product, threads = 0.0, 1.0, np.uint32(len(moves.rows))
    turn = int(uniform(state) * _RESEATED) if root.discount else -1
    for note in range(len(tokens.note_starts) - 1):
        first, end = tokens.note_starts[note], tokens.note_starts[note + 1]
        open_note(scratch, topics[first:end])
        for i in range(first, end):
            dish, old = tokens.dishes[i], topics[i]
            look_ahead(root, tokens.dishes, topics, i)
            if dish < words:
                closed = int(root.counts[dish, old, 0] == root.counts[dish, old, 1])  # near enough
                new, _, weight = draw_word(root, dish, old, closed, scratch, state)
            else:
                length = trace(seating.tree, dish, scratch.path)
                new, weight = _draw_phrase(seating, closing, length, old, scratch, state)
            if new != old:
                topics[i] = new
                count_in_note(scratch, old, -1)
                count_in_note(scratch, new, 1)
            if new != old or i % _RESEATED == turn:
                while dish >= 0:
                    owner = np.uint32(dish if dish < words else seating.tree.word[dish]) % threads
                    row = moves.rows[owner, moves.sizes[owner]]
                    row[0], row[1], row[2] = dish, old, new
                    moves.sizes[owner] += 1
                    dish = seating.tree.previous[dish] if dish >= words else -1
            product *= weight
            if not 1e-100 < product < 1e100:
                log_weight += np.log(product)
                product = 1.0
    return float(log_weight + np.log(product))


@kernel
def _move(
    seating: Seating,
    closing: Closing,
    moves: Ids,
    moved: Ints,
    thread: int,
    bookings: Ids,
    totals: Ints,
    state: State,
) -> int:
    """Lists (dish, old, new, closed, opened) below the root, and adds the root's to `totals`."""
    tree, root, count = seating.tree, seating.root, 0
    for source in range(len(moves)):
        rows = moves[source, thread]
        for row in range(moved[source, thread]):
            dish, old, new = rows[row, 0], rows[row, 1], rows[row, 2]
            coming = rows[min(row + 8, moved[source, thread] - 1)]
            for topic in coming[1:]:
                cell = min(coming[0], tree.words - 1) * root.own.shape[1] + topic
                prefetch(root.own, cell)
                prefetch(root.counts, 2 * cell)
            if dish < tree.words:
                closed = int(uniform(state) < word_closing(root, closing, dish, old))
                change_word(root, dish, old, -1, -closed)
                opened = opens_table(root, dish, new, state)
                change_word(root, dish, new, 1, opened)
            else:
                closed, opened = (
                    leave(seating, closing, dish, old, state),
                    seat(seating, dish, new, state),
                )
                for column, value in enumerate(
                    (np.int64(dish), np.int64(old), np.int64(new), closed, opened)
                ):
                    bookings[count, column] = value
                count += 1
                while dish >= tree.words:
                    dish, closed, opened = tree.parent[dish], closed - 1, opened - 1
            totals[old, 0] -= closed >= 0
            totals[old, 1] -= closed > 0
            totals[new, 0] += opened >= 0
            totals[new, 1] += opened > 0
    return count


@kernel
def _settle(seating: Seating, bookings: _Lists, totals: Ints, thread: int) -> None:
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
        for k in range(totals.shape[1] if thread == 0 else 0):
            if totals[source, k, 0] or totals[source, k, 1]:
                change_totals(seating.root, k, totals[source, k, 0], totals[source, k, 1])
                totals[source, k, 0] = totals[source, k, 1] = 0
