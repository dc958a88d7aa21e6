"""Coherence against a count that lists every window."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clintopics.models.analysis.coherence import PhraseWindows, WordWindows, diversity
from clintopics.models.notes import starts_of

corpora = st.lists(st.lists(st.integers(0, 6), max_size=25), min_size=1, max_size=8)
TOPICS = [[0, 1, 2, 3], [3, 5, 7]]


def npmi(a, b, windows):
    """The definition, over a list of each window's terms."""
    together = sum(a in window and b in window for window in windows)
    if together == 0:
        return -1.0
    if together == len(windows):
        return 1.0
    p_both = together / len(windows)
    p_a = sum(a in window for window in windows) / len(windows)
    p_b = sum(b in window for window in windows) / len(windows)
    return math.log(p_both / (p_a * p_b)) / -math.log(p_both)


def all_windows(notes, size):
    windows = []
    for note in filter(None, notes):
        for start in range(max(1, len(note) - size + 1)):
            windows.append(set(note[start : start + size]))
    return windows


def counted(counter, notes):
    """Adds the notes to the counter in two shards."""
    for shard in (notes[:2], notes[2:]):
        words = np.array([word for note in shard for word in note], np.int32)
        counter.add(words, starts_of(np.array([len(note) for note in shard], np.int64)))
    return counter


@given(corpora, st.sampled_from([2, 3, 10, 110]))
def test_npmi(notes, size):
    windows = all_windows(notes, size)
    expected = [np.mean([npmi(a, b, windows) for a, b in combinations(t, 2)]) for t in TOPICS]
    assert counted(WordWindows(TOPICS, size, 8), notes).npmi() == pytest.approx(expected)


@given(corpora, st.sampled_from([3, 110]))
def test_c_v(notes, size):
    windows = all_windows(notes, size)
    expected = []
    for topic in TOPICS:
        vectors = np.array([[npmi(a, b, windows) for b in topic] for a in topic])
        whole = vectors.sum(axis=0)
        cosines = [
            v @ whole / max(np.linalg.norm(v) * np.linalg.norm(whole), 1e-12) for v in vectors
        ]
        expected.append(np.mean(cosines))
    assert counted(WordWindows(TOPICS, size, 8), notes).c_v() == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.lists(st.integers(0, 2), max_size=12), min_size=1, max_size=8))
def test_phrase_npmi_leaves_out_nested_pairs(notes):
    short = (0, 1)
    long = (0, 1, 2)
    other = (2, 2)
    windows = [
        {tuple(note[start : start + length]) for length in (2, 3) for start in range(len(note))}
        for note in filter(None, notes)
    ]
    expected = (npmi(short, other, windows) + npmi(long, other, windows)) / 2
    scores = counted(PhraseWindows([[short, long, other], [short, long]]), notes).npmi()
    assert scores == [pytest.approx(expected), None]


def test_the_bounds_and_dead_topics():
    counter = counted(WordWindows([[0, 1], [0, 2], [1], []], 10, 3), [[0, 1], [], [1, 0, 0]])
    assert counter.npmi() == [1, -1, None, None]


def test_diversity():
    assert diversity([[0, 1, 2], [2, 3, 0]]) == 4 / 6
