"""NPMI, C_v and diversity. Counts are added a shard at a time."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import combinations

import numpy as np
from scipy import sparse

from clintopics.models.compiled import kernel
from clintopics.models.notes import Ids, Ints, Phrase, Reals

TOP = 10
NPMI_WINDOW = 10
C_V_WINDOW = 110


class Cooccurrence:
    """How many windows hold each pair of terms; the diagonal counts each term alone."""

    def __init__(self, terms: int) -> None:
        self.pairs = np.zeros((terms, terms), np.int64)
        self.windows = 0
        self._adding = threading.Lock()

    def add(self, pairs: Ints, windows: int) -> None:
        with self._adding:
            self.pairs += pairs
            self.windows += windows

    def npmi(self, terms: Sequence[int]) -> Reals:
        joint = self.pairs[np.ix_(terms, terms)] / max(self.windows, 1)
        alone = np.diag(joint)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.log(joint / np.outer(alone, alone)) / -np.log(joint)
        return np.where(joint == 0, -1.0, np.where(joint == 1, 1.0, scores))


class WordWindows:
    """Windows slide by one within a note. A shorter note is one window, an empty note none."""

    def __init__(self, topics: Sequence[Sequence[int]], window: int, vocabulary_size: int) -> None:
        self._topics, self._window = topics, window
        wanted = sorted({word for topic in topics for word in topic})
        self._numbers = np.full(vocabulary_size, -1, np.int32)
        self._numbers[wanted] = np.arange(len(wanted))
        self._counts = Cooccurrence(len(wanted))

    def add(self, words: Ids, note_starts: Ints) -> None:
        sizes = np.diff(note_starts)
        pairs = np.zeros_like(self._counts.pairs)
        found = np.empty((int(sizes.max(initial=0)), 3), np.int64)
        last = np.full(len(pairs), -1, np.int64)
        _count_windows(self._numbers[words], note_starts, self._window, last, found, pairs)
        self._counts.add(pairs, int(np.maximum(sizes[sizes > 0] - self._window + 1, 1).sum()))

    def npmi(self) -> list[float | None]:
        """Each topic's mean over its pairs; None for a topic without a pair."""
        return [
            float(matrix[np.triu_indices(len(matrix), 1)].mean()) if len(matrix) > 1 else None
            for matrix in self._matrices()
        ]

    def c_v(self) -> list[float | None]:
        """The mean cosine of each word's NPMI vector with the topic's (Röder et al. 2015)."""
        scores: list[float | None] = []
        for matrix in self._matrices():
            topic = matrix.sum(axis=0)
            lengths = (np.linalg.norm(matrix, axis=1) * np.linalg.norm(topic)).clip(1e-12)
            scores.append(float((matrix @ topic / lengths).mean()) if len(matrix) > 1 else None)
        return scores

    def _matrices(self) -> list[Reals]:
        return [self._counts.npmi(self._numbers[list(topic)].tolist()) for topic in self._topics]


@kernel
def _count_windows(
    terms: Ids, note_starts: Ints, window: int, last: Ints, found: Ints, pairs: Ints
) -> None:
    """Each occurrence owns the windows in which it is its term's first, a range of starts.

    Two terms share as many windows as their occurrences' ranges overlap.
    """
    for note in range(len(note_starts) - 1):
        first, end = note_starts[note], note_starts[note + 1]
        final_start = max(first, end - window)
        count = 0
        for position in range(first, end):
            term = terms[position]
            if term < 0:
                continue
            low = max(first, position - window + 1, last[term] + 1)
            high = min(position, final_start)
            last[term] = position
            if low > high:
                continue
            pairs[term, term] += high - low + 1
            for earlier in range(count - 1, -1, -1):
                if found[earlier, 2] < low:
                    break
                shared = found[earlier, 2] - max(low, found[earlier, 1]) + 1
                pairs[term, found[earlier, 0]] += shared
                pairs[found[earlier, 0], term] += shared
            found[count, 0], found[count, 1], found[count, 2] = term, low, high
            count += 1


class PhraseWindows:
    """The whole note is the window, and holds a phrase if it has its words in a row."""

    def __init__(self, topics: Sequence[Sequence[Phrase]]) -> None:
        self._topics = topics
        wanted = dict.fromkeys(phrase for topic in topics for phrase in topic)
        self._numbers = {phrase: number for number, phrase in enumerate(wanted)}
        self._counts = Cooccurrence(len(wanted))

    def add(self, words: Ids, note_starts: Ints) -> None:
        sizes = np.diff(note_starts)
        order = np.argsort(words, kind="stable")
        in_order = words[order]
        holds = sparse.lil_array((len(self._numbers), len(sizes)), dtype=np.int64)
        for phrase, number in self._numbers.items():
            low, high = np.searchsorted(in_order, np.array([phrase[0], phrase[0] + 1], np.int32))
            starts = order[low:high]
            ends = note_starts[np.searchsorted(note_starts, starts, side="right")]
            starts = starts[starts + len(phrase) <= ends]
            for offset, word in enumerate(phrase[1:], 1):
                starts = starts[words[starts + offset] == word]
            holds[number, np.unique(np.searchsorted(note_starts, starts, side="right") - 1)] = 1
        self._counts.add((holds.tocsr() @ holds.tocsr().T).toarray(), int((sizes > 0).sum()))

    def npmi(self) -> list[float | None]:
        """Leaves out pairs in which one phrase contains the other."""
        scores: list[float | None] = []
        for topic in self._topics:
            matrix = self._counts.npmi([self._numbers[phrase] for phrase in topic])
            values = [
                matrix[i, j]
                for (i, a), (j, b) in combinations(enumerate(topic), 2)
                if not _contains(a, b) and not _contains(b, a)
            ]
            scores.append(float(np.mean(values)) if values else None)
        return scores


def count_all(
    counters: Sequence[WordWindows | PhraseWindows],
    shards: Iterable[tuple[Ids, Ints]],
    threads: int,
) -> None:
    """Adds each shard's words and note starts to every counter."""
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for words, note_starts in shards:
            pending.extend(pool.submit(counter.add, words, note_starts) for counter in counters)
            while len(pending) > threads * len(counters):
                pending.popleft().result()
        for future in pending:
            future.result()


def _contains(outer: Phrase, inner: Phrase) -> bool:
    return any(outer[i : i + len(inner)] == inner for i in range(len(outer)))


def diversity(topics: Sequence[Sequence[int]]) -> float:
    listed = [word for topic in topics for word in topic]
    return len(set(listed)) / max(len(listed), 1)
