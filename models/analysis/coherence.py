"""Measures topics by their top terms: NPMI, C_v and diversity.

A topic is coherent if its top terms occur together in a reference corpus. The corpus is cut into
windows. With P(a) the share of the windows that hold term a, and P(a, b) the share that hold both,

    NPMI(a, b) = ln(P(a, b) / (P(a) P(b))) / −ln P(a, b)

It is −1 for terms that never meet, 0 for independent ones, and 1 for those that always meet.

A corpus need not fit in memory. Make a counter, `add` each shard to it, and then ask for the
scores. A shard is `words`, the word ids of its notes end to end, and `note_starts`, the place in
`words` where each note starts, followed by the length of `words`.
"""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import combinations

import numpy as np

from clintopics.models.compiled import inlined, kernel
from clintopics.models.notes import Ids, Ints, Phrase, Reals, starts_of

TOP = 10  # terms of a topic that are measured
NPMI_WINDOW = 10  # words
C_V_WINDOW = 110  # words


class _Cooccurrence:
    """Counts the windows that hold each pair of terms. The diagonal counts each term alone."""

    def __init__(self, terms: int) -> None:
        self.pairs = np.zeros((terms, terms), np.int64)
        self.windows = 0
        self._lock = threading.Lock()

    def add(self, pairs: Ints, windows: int) -> None:
        """Adds the counts of one shard. Several threads may do so at once."""
        with self._lock:
            self.pairs += pairs
            self.windows += windows

    def npmi(self, terms: Sequence[int]) -> Reals:
        """Returns the NPMI of every pair of these terms, as a square matrix."""
        joint = self.pairs[np.ix_(terms, terms)] / max(self.windows, 1)
        alone = np.diag(joint)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores: Reals = np.log(joint / np.outer(alone, alone)) / -np.log(joint)
        # The formula is undefined at both ends, where its limits are taken.
        scores[joint == 0] = -1.0
        scores[joint == 1] = 1.0
        return scores


class WordWindows:
    """Counts the topics' top words in sliding windows, and scores the topics by them.

    A window is `window` words long, and slides through a note one word at a time. A shorter note
    is one window, and an empty note is none. `topics` holds the ids of each topic's top words.
    """

    def __init__(self, topics: Sequence[Sequence[int]], window: int, vocabulary_size: int) -> None:
        self._topics = topics
        self._window = window
        # Only the top words are counted. They are numbered as terms, and all other words are -1.
        top_words = sorted({word for topic in topics for word in topic})
        self._term_of_word = np.full(vocabulary_size, -1, np.int32)
        self._term_of_word[top_words] = np.arange(len(top_words))
        self._counts = _Cooccurrence(len(top_words))

    def add(self, words: Ids, note_starts: Ints) -> None:
        """Counts the windows of one shard."""
        note_lengths = np.diff(note_starts)
        pairs = np.zeros_like(self._counts.pairs)
        last_seen = np.full(len(pairs), -1, np.int64)
        ranges = np.empty((int(note_lengths.max(initial=0)), 3), np.int64)
        terms = self._term_of_word[words]
        _count_windows(terms, note_starts, self._window, last_seen, ranges, pairs)

        windows_by_note = np.maximum(note_lengths[note_lengths > 0] - self._window + 1, 1)
        self._counts.add(pairs, int(windows_by_note.sum()))

    def npmi(self) -> list[float | None]:
        """Returns each topic's mean NPMI over its pairs of words, or None if it has no pair."""
        scores: list[float | None] = []
        for topic in self._topics:
            if len(topic) < 2:
                scores.append(None)
                continue
            above_diagonal = np.triu_indices(len(topic), 1)
            scores.append(float(self._npmi_matrix(topic)[above_diagonal].mean()))
        return scores

    def c_v(self) -> list[float | None]:
        """Returns each topic's C_v (Röder et al. 2015), or None if it has under two words.

        With v(a) the vector of word a's NPMI with each of the topic's words, itself included,

            C_v = the mean over a of cos(v(a), Σ_b v(b))
        """
        scores: list[float | None] = []
        for topic in self._topics:
            if len(topic) < 2:
                scores.append(None)
                continue
            word_vectors = self._npmi_matrix(topic)
            topic_vector = word_vectors.sum(axis=0)
            norms = np.linalg.norm(word_vectors, axis=1) * np.linalg.norm(topic_vector)
            cosines = word_vectors @ topic_vector / norms.clip(1e-12)
            scores.append(float(cosines.mean()))
        return scores

    def _npmi_matrix(self, topic: Sequence[int]) -> Reals:
        return self._counts.npmi(self._term_of_word[list(topic)].tolist())


@kernel
def _count_windows(
    terms: Ids, note_starts: Ints, window: int, last_seen: Ints, ranges: Ints, pairs: Ints
) -> None:
    """Adds to `pairs` the windows that hold each pair of terms, without visiting each window.

    A window is known by the position at which it starts. Each occurrence of a term is given the
    windows in which it is that term's first occurrence, and these form a range. With windows of 3:

        position   0  1  2  3  4  5
        term       .  .  a  b  a  .      the first a has the windows 0 to 2, the second a has 3,
                                         and b has 1 to 3

    No window is given twice to one term, so two terms share as many windows as their ranges
    overlap: here 2 + 1.

    `last_seen` [terms], filled with -1, and `ranges` [longest note, 3] are working space, because a
    kernel cannot allocate. A row of `ranges` is a term, its first window and its last window.
    """
    for note in range(len(note_starts) - 1):
        note_start = note_starts[note]
        note_end = note_starts[note + 1]
        final_window = max(note_start, note_end - window)
        range_count = 0
        for position in range(note_start, note_end):
            term = terms[position]
            if term < 0:
                continue
            first = max(note_start, position - window + 1, last_seen[term] + 1)
            last = min(position, final_window)
            last_seen[term] = position
            if first > last:
                continue
            pairs[term, term] += last - first + 1

            # The ranges end in order, so walk back only until one ends before this one starts.
            for earlier in range(range_count - 1, -1, -1):
                other_last = ranges[earlier, 2]
                if other_last < first:
                    break
                other_term = ranges[earlier, 0]
                other_first = ranges[earlier, 1]
                overlap = other_last - max(first, other_first) + 1
                pairs[term, other_term] += overlap
                pairs[other_term, term] += overlap

            ranges[range_count, 0] = term
            ranges[range_count, 1] = first
            ranges[range_count, 2] = last
            range_count += 1


class PhraseWindows:
    """Counts the topics' top phrases in whole notes, and scores the topics by them.

    Each note that is not empty is one window. It holds a phrase if it has the phrase's words in a
    row, whether or not they were marked as a phrase there.
    """

    def __init__(self, topics: Sequence[Sequence[Phrase]]) -> None:
        self._topics = topics
        top_phrases = sorted({phrase for topic in topics for phrase in topic})
        self._term_of_phrase = {phrase: term for term, phrase in enumerate(top_phrases)}
        self._counts = _Cooccurrence(len(top_phrases))
        self._phrase_words = np.array([word for phrase in top_phrases for word in phrase], np.int32)
        self._phrase_starts = starts_of(np.array([len(phrase) for phrase in top_phrases], np.int64))

    def add(self, words: Ids, note_starts: Ints) -> None:
        """Counts the notes of one shard."""
        first_words = self._phrase_words[self._phrase_starts[:-1]]
        by_first_word = starts_of(np.bincount(first_words, minlength=words.max(initial=0) + 1))
        pairs = np.zeros_like(self._counts.pairs)
        scratch = np.full((2, len(pairs)), -1, np.int64)
        phrases = (self._phrase_words, self._phrase_starts, by_first_word)
        _count_notes(words, note_starts, *phrases, scratch, pairs)
        self._counts.add(pairs, int(np.count_nonzero(np.diff(note_starts))))

    def npmi(self) -> list[float | None]:
        """Returns each topic's mean NPMI over its pairs of phrases, or None if it has no pair.

        A pair such as "chest pain" and "left chest pain" is left out, since it always meets.
        """
        scores: list[float | None] = []
        for topic in self._topics:
            matrix = self._counts.npmi([self._term_of_phrase[phrase] for phrase in topic])
            values = [
                matrix[i, j]
                for i, j in combinations(range(len(topic)), 2)
                if not _contains(topic[i], topic[j]) and not _contains(topic[j], topic[i])
            ]
            scores.append(float(np.mean(values)) if values else None)
        return scores


@kernel
def _count_notes(
    words: Ids,
    note_starts: Ints,
    phrase_words: Ids,
    phrase_starts: Ints,
    by_first_word: Ints,
    scratch: Ints,
    pairs: Ints,
) -> None:
    """Adds to `pairs` the notes that hold each pair of phrases.

    The phrases are sorted, and `by_first_word` says where those that begin with each word start.
    `scratch` [2, phrases], filled with -1, is working space.
    """
    last_note = scratch[0]  # in which each phrase was found
    found = scratch[1]  # the phrases of the note at hand
    for note in range(len(note_starts) - 1):
        count = 0
        for position in range(note_starts[note], note_starts[note + 1]):
            word = words[position]
            rest = words[position : note_starts[note + 1]]
            for term in range(by_first_word[word], by_first_word[word + 1]):
                phrase = phrase_words[phrase_starts[term] : phrase_starts[term + 1]]
                if last_note[term] != note and _begins_with(rest, phrase):
                    last_note[term] = note
                    found[count] = term
                    count += 1
        for first in found[:count]:
            for second in found[:count]:
                pairs[first, second] += 1


@inlined
def _begins_with(words: Ids, phrase: Ids) -> bool:
    same = 0
    while same < min(len(words), len(phrase)) and words[same] == phrase[same]:
        same += 1
    return same == len(phrase)


def _contains(outer: Phrase, inner: Phrase) -> bool:
    return any(outer[i : i + len(inner)] == inner for i in range(len(outer)))


def count_all(
    counters: Sequence[WordWindows | PhraseWindows],
    shards: Iterable[tuple[Ids, Ints]],
    threads: int,
) -> None:
    """Adds every shard to every counter, on several threads.

    It reads ahead only about one shard for each thread, so that few are in memory at once.
    """
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for words, note_starts in shards:
            for counter in counters:
                pending.append(pool.submit(counter.add, words, note_starts))
            while len(pending) > threads * len(counters):
                pending.popleft().result()
        for future in pending:
            future.result()


def diversity(topics: Sequence[Sequence[int]]) -> float:
    """Returns the share of distinct words among all topics' top words: 1 if no two share any."""
    listed = [word for topic in topics for word in topic]
    return len(set(listed)) / max(len(listed), 1)
