"""A sweep on several threads, which gives the same result for the same seed and thread count.

Each thread owns a part of the vocabulary, and alone changes the dishes of its words. A sweep has
two phases.

1. Most phrases have words of one owner only, who resamples them with the exact sweep. The notes
   are divided into as many chunks as there are threads, and the threads take turns at the chunks
   (Yan et al. 2009). Only the root's totals are shared: each thread changes a copy of them, and
   the changes are added up after each turn.

2. A phrase whose words have different owners is "mixed". Mixed phrases are resampled in batches,
   in three steps. The threads draw topics for their own notes against frozen counts, then move the
   customers of their own words, and then update the totals of their own restaurants.

Drawing all phrases against frozen counts would halve the sampler's noise and lead it to other
topics. Adding up the threads' copies of all counts would break the constraints on the tables.
"""

import heapq
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import ceil
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from clintopics.models.compiled import RandomState, inlined, kernel, new_random_state, uniform
from clintopics.models.notes import Ids, Ints, Phrase, starts_of
from clintopics.models.tpm import gibbs
from clintopics.models.tpm.counts import Ngrams
from clintopics.models.tpm.gibbs import Assignments
from clintopics.models.tpm.restaurants import (
    ROOT_CUSTOMERS,
    ROOT_TABLES,
    Root,
    Seating,
    add_counts,
    add_customer,
    add_root_totals,
    look_up,
    remove_customer,
    root_closing_probability,
)
from clintopics.models.tpm.simd import BLOCK, aligned
from clintopics.models.tpm.stirling import StirlingRatios, closing_probability
from clintopics.models.tpm.weights import (
    Scratch,
    count_in_note,
    draw_phrase_topic,
    start_note,
    trace_phrase,
    weigh_phrase,
)

Result = TypeVar("Result")

# Words of mixed phrases that a thread gets in one batch.
_MAX_BATCH_WORDS = 250_000  # bounds the lists of moves
_MIN_BATCH_WORDS = 2_000  # with fewer, waking the threads takes longer than the work

_PHRASE_WORD_COST = 3  # a word inside a phrase takes as long as this many lone words

# One in so many mixed phrases is reseated even if it keeps its topic, so that tables keep changing.
_RESEAT_EVERY = 4

# The columns of a move, which takes one word from one topic to another. The last two are known
# once it has been made.
_DISH = 0
_OLD = 1
_NEW = 2
_CLOSED = 3
_OPENED = 4


class MoveLists(NamedTuple):
    """A list of moves for each thread."""

    rows: Ids  # [threads, capacity, columns]
    sizes: Ints  # [threads]


class ParallelSweep:
    """Sweeps a corpus with one thread for each `Scratch` that it is given."""

    def __init__(
        self,
        assignments: Assignments,
        ngrams: Ngrams,
        scratches: list[Scratch],
        generator: np.random.Generator,
    ) -> None:
        threads = len(scratches)
        self._threads = threads
        self._scratches = scratches
        self.states = [new_random_state(generator) for _ in range(threads)]
        self._pool = ThreadPoolExecutor(threads - 1)  # the caller is thread 0

        phrase_counts = np.bincount(assignments.dishes, minlength=len(ngrams.dishes))
        self._word_owners = _assign_words(ngrams, phrase_counts, threads)  # [V]
        dish_owners = _dish_owners(ngrams, self._word_owners, threads)  # [dishes]
        self._sort_phrases(assignments, dish_owners)
        self._chunks = _split_evenly(self._assignments.note_starts, threads)  # [threads, 2]
        self._plan_batches(mixed_lengths=ngrams.lengths() * (dish_owners == threads))

    def topics(self) -> Ids:
        """Returns each phrase's topic, in the corpus's own order."""
        topics = np.empty_like(self._assignments.topics)
        topics[self._order] = self._assignments.topics
        return topics

    def sweep(self, seating: Seating, ratios: StirlingRatios) -> float:
        """Resamples all phrases, and returns the sum of the logs of their total weights."""
        log_weight = 0.0
        for turn in range(self._threads):
            seatings = self._copy_totals(seating)
            log_weight += sum(self._run(partial(self._sweep_owned, seatings, ratios, turn)))
            _merge_totals(seating, seatings)

        run = self._run if self._batch_words >= _MIN_BATCH_WORDS else self._run_serially
        for batch in self._batches:
            log_weight += sum(run(partial(self._draw, seating, ratios, batch)))
            seatings = self._copy_totals(seating)
            run(partial(self._move, seatings, ratios))
            _merge_totals(seating, seatings)
            run(partial(_update_restaurants, seating, self._made))
        return log_weight

    def _sort_phrases(self, assignments: Assignments, dish_owners: Ids) -> None:
        """Sorts each note's phrases into groups: one for each thread, and then the mixed ones."""
        sizes = np.diff(assignments.note_starts)  # [notes]
        groups_per_note = self._threads + 1
        # Notes are dealt out to the chunks like cards, since an export may be sorted by theme.
        note_order = np.argsort(np.arange(len(sizes)) % self._threads, kind="stable")
        first_groups = np.argsort(note_order) * groups_per_note  # [notes]
        groups = np.repeat(first_groups, sizes) + dish_owners[assignments.dishes]  # [phrases]

        self._order = np.argsort(groups, kind="stable")
        self._assignments = Assignments(
            dishes=assignments.dishes[self._order],
            topics=assignments.topics[self._order],
            note_starts=starts_of(sizes[note_order]),
            anchored=assignments.anchored,
        )
        self._group_starts = starts_of(np.bincount(groups, minlength=len(sizes) * groups_per_note))
        self._mixed_starts = self._group_starts[self._threads :: groups_per_note].copy()  # [notes]

    def _plan_batches(self, mixed_lengths: Ints) -> None:
        """Divides the notes into batches by their mixed words, and allocates the lists of moves."""
        threads = self._threads
        words_before_phrase = starts_of(mixed_lengths[self._assignments.dishes])
        words_before_note = words_before_phrase[self._assignments.note_starts]
        batch_count = ceil(words_before_note[-1] / (threads * _MAX_BATCH_WORDS))
        ranges = _split_evenly(words_before_note, batch_count * threads)
        self._batches = ranges.reshape(batch_count, threads, 2)
        self._batch_words = int(np.diff(words_before_note[self._batches]).max(initial=0))

        # The moves that each thread has drawn, by the thread that is to make them.
        self._drawn = np.empty((threads, threads, self._batch_words, _NEW + 1), np.int32)
        self._drawn_sizes = np.zeros(
            (threads, threads + BLOCK), np.int64
        )  # rows a cache line apart
        # The moves below the root that each thread has made.
        self._made = MoveLists(
            rows=np.empty((threads, self._batch_words * threads, _OPENED + 1), np.int32),
            sizes=np.zeros(threads, np.int64),
        )

    def _sweep_owned(
        self, seatings: list[Seating], ratios: StirlingRatios, turn: int, thread: int
    ) -> float:
        """Resamples a thread's own phrases in the chunk that it has in this turn."""
        first, end = self._chunks[(thread + turn) % self._threads]
        groups_per_note = self._threads + 1
        return gibbs.sweep(
            seatings[thread],
            ratios,
            self._notes(first, end),
            self._group_starts[first * groups_per_note + thread :],
            groups_per_note,
            self._scratches[thread],
            self.states[thread],
        )

    def _draw(self, seating: Seating, ratios: StirlingRatios, batch: Ints, thread: int) -> float:
        first, end = batch[thread]
        self._drawn_sizes[thread] = 0
        return _draw_mixed(
            seating,
            ratios,
            self._notes(first, end),
            self._mixed_starts[first:end],
            self._word_owners,
            self._scratches[thread],
            MoveLists(self._drawn[thread], self._drawn_sizes[thread]),
            self.states[thread],
        )

    def _move(self, seatings: list[Seating], ratios: StirlingRatios, thread: int) -> None:
        self._made.sizes[thread] = _make_moves(
            seatings[thread],
            ratios,
            self._drawn,
            self._drawn_sizes,
            thread,
            self._made.rows[thread],
            self.states[thread],
        )

    def _notes(self, first: int, end: int) -> Assignments:
        note_starts = self._assignments.note_starts[first : end + 1]
        return self._assignments._replace(note_starts=note_starts)

    def _copy_totals(self, seating: Seating) -> list[Seating]:
        """Gives each thread a view of the seating with its own copy of the root's totals."""
        seatings = []
        for _ in range(self._threads):
            root = seating.root._replace(
                totals=aligned(seating.root.totals, np.int64),
                inverse_total=aligned(seating.root.inverse_total),
                backoff=aligned(seating.root.backoff),
            )
            seatings.append(seating._replace(root=root))
        return seatings

    def _run(self, work: Callable[[int], Result]) -> list[Result]:
        """Calls `work` on all threads at once, each with its number, and waits for them."""
        others = [self._pool.submit(work, thread) for thread in range(1, self._threads)]
        first = work(0)
        return [first] + [other.result() for other in others]

    def _run_serially(self, work: Callable[[int], Result]) -> list[Result]:
        return [work(thread) for thread in range(self._threads)]


def _split_evenly(work_before: Ints, count: int) -> Ints:
    """Returns [count, 2] ranges of notes with equal work, given the work before each note."""
    edges = np.searchsorted(work_before, np.linspace(0, work_before[-1], count + 1))
    return np.stack([edges[:-1], edges[1:]], axis=1)


def _merge_totals(seating: Seating, copies: list[Seating]) -> None:
    """Adds to the root's totals what each thread changed in its copy."""
    changes = [copy.root.totals - seating.root.totals for copy in copies]
    _add_to_totals(seating.root, np.sum(changes, axis=0))


@kernel
def _add_to_totals(root: Root, changes: Ints) -> None:
    for topic in range(len(changes)):
        customers = changes[topic, ROOT_CUSTOMERS]
        tables = changes[topic, ROOT_TABLES]
        if customers or tables:
            add_root_totals(root, topic, customers, tables)


# Who owns which word


def _assign_words(ngrams: Ngrams, phrase_counts: Ints, threads: int) -> Ids:
    """Gives each word an owner, so that the threads have equal work and few phrases are mixed.

    `phrase_counts` [dishes] tells how often each dish is a whole phrase of the corpus.
    """
    vocabulary_size = ngrams.tree.vocabulary_size
    ngram_of_dish = list(ngrams.dishes)
    word_work = phrase_counts[:vocabulary_size] + 1  # [V]
    phrase_work = {}  # for each word of the phrase; the commonest phrase first
    for dish in np.argsort(-phrase_counts, kind="stable"):
        if dish >= vocabulary_size and phrase_counts[dish]:
            phrase_work[ngram_of_dish[dish]] = _PHRASE_WORD_COST * phrase_counts[dish]

    clusters = _cluster_words(word_work, phrase_work, threads)  # [V]
    cluster_work = np.bincount(clusters, word_work, vocabulary_size).astype(np.int64)
    for phrase, work in phrase_work.items():
        if len(set(clusters[list(phrase)])) == 1:
            cluster_work[clusters[phrase[0]]] += work * len(phrase)
    return np.asarray(_balance(cluster_work, threads)[clusters])


def _cluster_words(word_work: Ints, phrase_work: dict[Phrase, int], threads: int) -> Ints:
    """Joins the words of each phrase in turn, unless their cluster would overload one thread.

    Returns for each word the word that represents its cluster.
    """
    work = word_work.copy()  # [V]: a cluster's is kept at its representative
    for phrase, work_per_word in phrase_work.items():
        np.add.at(work, list(phrase), work_per_word)
    limit = work.sum() / threads

    clusters = DisjointSet(range(len(work)))
    for phrase in phrase_work:
        representatives = {clusters[word] for word in phrase}
        joined_work = sum(work[word] for word in representatives)
        if joined_work <= limit:
            for word in representatives:
                clusters.merge(phrase[0], word)
            work[clusters[phrase[0]]] = joined_work
    return np.array([clusters[word] for word in range(len(work))])


def _balance(work: Ints, threads: int) -> Ids:
    """Gives each item, the largest first, to the thread that has the least work so far."""
    owners = np.empty(len(work), np.int32)
    heap = [(0, thread) for thread in range(threads)]
    for item in np.argsort(-work, kind="stable"):
        work_so_far, thread = heap[0]
        owners[item] = thread
        heapq.heapreplace(heap, (work_so_far + work[item], thread))
    return owners


def _dish_owners(ngrams: Ngrams, word_owners: Ids, threads: int) -> Ids:
    """Returns the owner of all the words of each n-gram, or `threads` if it is mixed."""
    previous = ngrams.tree.previous
    owners = word_owners[ngrams.tree.word]
    for _ in range(ngrams.max_length - 1):  # each pass looks one word further back
        is_mixed = (previous >= 0) & (owners[previous] != owners)
        owners[is_mixed] = threads
    return owners


# The three steps for mixed phrases


@kernel
def _draw_mixed(
    seating: Seating,
    ratios: StirlingRatios,
    assignments: Assignments,
    mixed_starts: Ints,
    word_owners: Ids,
    scratch: Scratch,
    moves: MoveLists,
    state: RandomState,
) -> float:
    """Draws topics for the mixed phrases of some notes, without changing the seating.

    Each word that has to move is appended to its owner's list. Returns the sum of the logs of the
    phrases' total weights.
    """
    topics = assignments.topics
    log_weight = 0.0
    product = 1.0  # of the latest weights, as in `gibbs.sweep`
    reseated = int(uniform(state) * _RESEAT_EVERY) if seating.root.discount else -1
    for note in range(len(mixed_starts)):
        end = assignments.note_starts[note + 1]
        if mixed_starts[note] < end:
            start_note(scratch, topics[assignments.note_starts[note] : end])
        for i in range(mixed_starts[note], end):
            old = topics[i]
            length = trace_phrase(seating.tree, assignments.dishes[i], scratch.path)
            new, weight = _draw_while_seated(seating, ratios, length, old, scratch, state)
            if assignments.anchored[assignments.dishes[i]]:
                new = old
            if new != old:
                topics[i] = new
                count_in_note(scratch, old, -1)
                count_in_note(scratch, new, 1)
            if new != old or i % _RESEAT_EVERY == reseated:
                for dish in scratch.path[:length]:
                    owner = word_owners[seating.tree.word[dish]]
                    move = moves.rows[owner, moves.sizes[owner]]
                    move[_DISH] = dish
                    move[_OLD] = old
                    move[_NEW] = new
                    moves.sizes[owner] += 1
            product *= weight
            if not 1e-100 < product < 1e100:
                log_weight += np.log(product)
                product = 1.0
    return float(log_weight + np.log(product))


@inlined
def _draw_while_seated(
    seating: Seating,
    ratios: StirlingRatios,
    length: int,
    old: int,
    scratch: Scratch,
    state: RandomState,
) -> tuple[int, float]:
    """Draws a topic for the phrase in `scratch.path`, and returns it and the total weight.

    The phrase is still seated, so its old topic is weighed again as if its words had left.
    """
    factor = weigh_phrase(seating, length, scratch)
    staying = scratch.note_counts[old] - 1 + scratch.alpha[old]
    for j in range(length):
        staying *= probability_after_leaving(seating, ratios, scratch.path[j], old)
    scratch.weights[old] = max(staying / factor, 1e-37)
    new, weight = draw_phrase_topic(old, scratch, state)
    return new, weight * factor


@inlined
def probability_after_leaving(
    seating: Seating, ratios: StirlingRatios, dish: int, topic: int
) -> float:
    """Computes Eq. 3 like `restaurants.probability`, as if one customer had left the dish.

    Nothing is drawn. The customer closes the expected fraction of a table, and that fraction of a
    customer leaves the parent.
    """
    tree = seating.tree
    root = seating.root
    result = 0.0
    reach = 1.0
    gone = 1.0
    while dish >= tree.vocabulary_size:
        restaurant = tree.restaurant[dish]
        depth = tree.depth[restaurant]
        discount = seating.discount[depth]
        concentration = seating.concentration[depth]
        all_customers, all_tables = look_up(seating.restaurants, restaurant, topic)
        customers, tables = look_up(seating.dishes, dish, topic)
        closed = gone * closing_probability(ratios, depth, customers, tables)
        reach /= concentration + all_customers - gone
        result += reach * (customers - gone - discount * (tables - closed))
        reach *= concentration + discount * (all_tables - closed)
        dish = tree.parent[dish]
        gone = closed

    closed = gone * root_closing_probability(root, ratios, dish, topic)
    customers_left = root.counts[dish, topic, ROOT_CUSTOMERS] - gone
    joining = customers_left - root.discount * (root.counts[dish, topic, ROOT_TABLES] - closed)
    all_tables_left = root.totals[topic, ROOT_TABLES] - closed
    opening = (root.concentration + root.discount * all_tables_left) * root.base
    numerator = reach * (joining + opening)
    denominator = root.concentration + root.totals[topic, ROOT_CUSTOMERS] - gone
    return float(result + numerator / denominator)


@kernel
def _make_moves(
    seating: Seating,
    ratios: StirlingRatios,
    drawn: Ids,
    drawn_sizes: Ints,
    thread: int,
    made: Ids,
    state: RandomState,
) -> int:
    """Moves the customers of a thread's own words, and updates its copy of the root's totals.

    The moves below the root are listed in `made` for the next step. Returns their number.
    """
    tree = seating.tree
    totals = seating.root.totals
    count = 0
    for source in range(len(drawn)):
        for move in drawn[source, thread, : drawn_sizes[source, thread]]:
            dish = move[_DISH]
            old = move[_OLD]
            new = move[_NEW]
            closed = remove_customer(seating, ratios, dish, old, state)
            opened = add_customer(seating, dish, new, state)
            if dish >= tree.vocabulary_size:
                record = made[count]
                record[_DISH] = dish
                record[_OLD] = old
                record[_NEW] = new
                record[_CLOSED] = closed
                record[_OPENED] = opened
                count += 1

            # A customer reached the root if a table closed, or opened, at every level below it.
            while dish >= tree.vocabulary_size:
                dish = tree.parent[dish]
                closed -= 1
                opened -= 1
            totals[old, ROOT_CUSTOMERS] -= closed >= 0
            totals[old, ROOT_TABLES] -= closed > 0
            totals[new, ROOT_CUSTOMERS] += opened >= 0
            totals[new, ROOT_TABLES] += opened > 0
    return count


@kernel
def _update_restaurants(seating: Seating, made: MoveLists, thread: int) -> None:
    """Does `update_totals` for all threads' moves, in this thread's restaurants below the root."""
    tree = seating.tree
    threads = len(made.sizes)
    for source in range(threads):
        for move in made.rows[source, : made.sizes[source]]:
            dish = move[_DISH]
            closed = np.int64(move[_CLOSED])
            opened = np.int64(move[_OPENED])
            while dish >= tree.vocabulary_size:
                restaurant = tree.restaurant[dish]
                is_own = restaurant % threads == thread
                if is_own and closed >= 0:
                    add_counts(seating.restaurants, restaurant, move[_OLD], -1, -int(closed > 0))
                if is_own and opened >= 0:
                    add_counts(seating.restaurants, restaurant, move[_NEW], 1, int(opened > 0))
                dish = tree.parent[dish]
                closed -= 1
                opened -= 1
