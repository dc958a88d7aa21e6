import numpy as np
import pytest

from clintopics.models.notes import Notes

V = 12


def draw_notes(count, seed):
    """Two themes of six words; each has a phrase. The metadata tells the theme."""
    generator = np.random.default_rng(seed)
    themes = generator.integers(2, size=count)
    notes = [
        [
            (6 * theme, 6 * theme + 1, 6 * theme + 2)
            if generator.random() < 0.25
            else (6 * theme + generator.integers(6),)
            for _ in range(generator.integers(0, 25))
        ]
        for theme in themes
    ]
    return Notes.from_phrases(
        notes, vocabulary_size=V, metadata=np.eye(2, dtype=np.float32)[themes]
    )


@pytest.fixture(scope="session")
def train():
    return draw_notes(80, 0)


@pytest.fixture(scope="session")
def valid():
    return draw_notes(15, 1)
