"""A sweep on several threads, which gives the same result for the same seed and thread count.

Each thread owns some of the vocabulary. In each of as many turns as there are threads, it takes
another piece of the notes (Yan et al. 2009) and resamples the phrases whose words are all its own,
so only the topics' totals are ever stale. Frozen counts would halve the sampler's noise and lead it
to other topics, so `frozen` gets only the phrases that are cut between threads.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from clintopics.models.compiled import kernel
from clintopics.models.notes import Ids, Ints, starts_of
from clintopics.models.tpm import frozen, gibbs
from clintopics.models.tpm.draws import new_state
from clintopics.models.tpm.gibbs import Tokens
from clintopics.models.tpm.owners import share_out
from clintopics.models.tpm.restaurants import Root, Seating, change_totals
from clintopics.models.tpm.simd import BLOCK, aligned
from clintopics.models.tpm.stirling import Closing
from clintopics.models.tpm.tree import Ngrams
from clintopics.models.tpm.weights import Scratch

T = TypeVar("T")

_WORDS_A_THREAD = 250_000  # of the cut phrases, in a batch; it bounds the lists of moves
_FEWEST_WORDS_A_THREAD = 2_000  # with fewer, waking the threads takes longer than the work


class ThreadedSweep:
    def __init__(
        self,
        tokens: Tokens,
        ngrams: Ngrams,
        scratches: list[Scratch],
        generator: np.random.Generator,
    ) -> None:
        threads, sizes = len(scratches), np.diff(tokens.note_starts)
        self._scratches, self.states = scratches, [new_state(generator) for _ in scratches]
        uses = np.bincount(tokens.dishes, minlength=len(ngrams.dishes))
        self._owners, of_dish = share_out(ngrams, uses, threads)

        # Notes are dealt out, since an export may be sorted by theme. Each is sorted into cells:
        # one thread's phrases after another's, and then those that are cut.
        dealt = np.argsort(np.arange(len(sizes)) % threads, kind="stable")
        cells = np.repeat(np.argsort(dealt) * (threads + 1), sizes) + of_dish[tokens.dishes]
        self._order = np.argsort(cells, kind="stable")
        dishes, topics = tokens.dishes[self._order], tokens.topics[self._order]
        self._tokens = Tokens(dishes, topics, starts_of(sizes[dealt]))
        self._cells = starts_of(np.bincount(cells, minlength=len(sizes) * (threads + 1)))
        self._firsts = np.ascontiguousarray(self._cells[threads :: threads + 1])
        self._turns = _pieces(self._tokens.note_starts, threads)

        cut_words = np.array([len(ngram) for ngram in ngrams.dishes]) * (of_dish == threads)
        inside = starts_of(cut_words[dishes])[self._tokens.note_starts]
        batches = -(-inside[-1] // (threads * _WORDS_A_THREAD))
        self._batches = _pieces(inside, batches * threads).reshape(batches, threads, 2)
        room = int(np.diff(inside[self._batches]).max(initial=0))
        self._moves = np.empty((threads, threads, room, 3), np.int32)  # from a thread, to another
        self._moved = np.zeros((threads, threads + BLOCK), np.int64)
        self._bookings = frozen.Lists(
            np.empty((threads, room * threads, 5), np.int32), np.zeros(threads, np.int64)
        )
        self._pool = ThreadPoolExecutor(threads - 1)

    def topics(self) -> Ids:
        topics = np.empty_like(self._tokens.topics)
        topics[self._order] = self._tokens.topics
        return topics

    def __call__(self, seating: Seating, closing: Closing) -> float:
        log_weight = 0.0
        for turn in range(len(self._turns)):
            log_weight += sum(self._apart(seating, partial(self._own, closing, turn), self._on_all))
        each = self._on_all if self._moves.shape[2] >= _FEWEST_WORDS_A_THREAD else self._in_turn
        for pieces in self._batches:
            log_weight += sum(each(partial(self._draw, closing, pieces, seating)))
            self._apart(seating, partial(self._move, closing), each)
            each(partial(frozen.settle, seating, self._bookings))
        return log_weight

    def _own(self, closing: Closing, turn: int, seating: Seating, thread: int) -> float:
        threads = len(self._turns)
        first, end = self._turns[(thread + turn) % threads]
        cells = self._cells[first * (threads + 1) + thread :]
        tokens, own = self._notes(first, end), (self._scratches[thread], self.states[thread])
        return gibbs.sweep(seating, closing, tokens, cells, threads + 1, *own)

    def _draw(self, closing: Closing, pieces: Ints, seating: Seating, thread: int) -> float:
        first, end = pieces[thread]
        self._moved[thread] = 0
        moves = frozen.Lists(self._moves[thread], self._moved[thread])
        notes = self._notes(first, end), self._firsts[first:end], self._owners
        scratch, state = self._scratches[thread], self.states[thread]
        return frozen.draw(seating, closing, *notes, scratch, moves, state)

    def _move(self, closing: Closing, seating: Seating, thread: int) -> None:
        rows, state = self._bookings.rows[thread], self.states[thread]
        self._bookings.sizes[thread] = frozen.move(
            seating, closing, self._moves, self._moved, thread, rows, state
        )

    def _notes(self, first: int, end: int) -> Tokens:
        return self._tokens._replace(note_starts=self._tokens.note_starts[first : end + 1])

    def _apart(
        self, seating: Seating, work: Callable[[Seating, int], T], each: Callable[..., list[T]]
    ) -> list[T]:
        """Each thread changes a copy of the topics' totals, and the changes are added up."""
        root = seating.root
        copies = [
            root._replace(
                totals=aligned(root.totals, np.int64),
                inverse=aligned(root.inverse),
                smoothing=aligned(root.smoothing),
            )
            for _ in self._scratches
        ]
        results = each(lambda thread: work(seating._replace(root=copies[thread]), thread))
        _add_totals(root, np.sum([copy.totals - root.totals for copy in copies], axis=0))
        return results

    def _on_all(self, work: Callable[[int], T]) -> list[T]:
        others = [self._pool.submit(work, thread) for thread in range(1, len(self._scratches))]
        return [work(0), *(other.result() for other in others)]

    def _in_turn(self, work: Callable[[int], T]) -> list[T]:
        return list(map(work, range(len(self._scratches))))


def _pieces(work: Ints, count: int) -> Ints:
    """[count, 2]: ranges of notes with equal work, given the work before each note."""
    edges = np.searchsorted(work, np.linspace(0, work[-1], count + 1))
    return np.stack([edges[:-1], edges[1:]], 1)


@kernel
def _add_totals(root: Root, changes: Ints) -> None:
    for topic in range(len(changes)):
        if changes[topic, 0] or changes[topic, 1]:
            change_totals(root, topic, changes[topic, 0], changes[topic, 1])
