"""A tiny corpus that the tests of all models share."""

import numpy as np
import pytest

from clintopics.models.notes import Notes

V = 12


def draw_notes(count, seed):
    """Draws each note from one of two themes, which its metadata names.

    Each theme has six words of its own, of which the first three also form a phrase.
    """
    generator = np.random.default_rng(seed)
    themes = generator.integers(2, size=count)
    notes = []
    for theme in themes:
        first = 6 * theme
        note = []
        for _ in range(generator.integers(0, 25)):
            if generator.random() < 0.25:
                note.append((first, first + 1, first + 2))
            else:
                note.append((first + generator.integers(6),))
        notes.append(note)
    return Notes.from_phrases(
        notes, vocabulary_size=V, metadata=np.eye(2, dtype=np.float32)[themes]
    )


@pytest.fixture(scope="session")
def train():
    return draw_notes(80, 0)


@pytest.fixture(scope="session")
def valid():
    return draw_notes(15, 1)
