from dataclasses import replace

import numpy as np
import pytest

from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.models.interface import Runtime, VocabularyMap, model_class
from clintopics.models.notes import Notes
from clintopics.models.themes import bursting

RECURRENT = {"topics": 4, "hidden": 12, "epochs": 4, "samples": 0, "batch_size": 4}
MODELS = {
    "tpm": {"topics": 4, "iterations": 50, "start_iterations": 50},
    "metrnn": RECURRENT,
    "crnn": RECURRENT,
    "rnn": RECURRENT,
}


def draw(themes, size, seed):
    """Theme t has the words 1 + 6t to 6 + 6t, and is its own metadata value."""
    generator = np.random.default_rng(seed)
    notes = [[(1 + 6 * t + w,) for w in generator.integers(6, size=20)] for t in themes]
    x = np.eye((size - 1) // 6, dtype=np.float32)[themes]
    return Notes.from_phrases(notes, vocabulary_size=size, metadata=x)


def refit(name, model, train, carry, **changes):
    settings = HYPERPARAMETERS[name](**MODELS[name] | changes)
    return model.refit(train, train, settings, Runtime(), carry)[0]


@pytest.fixture(scope="module", params=MODELS)
def earlier(request):
    name, train = request.param, draw([0, 1, 2] * 60, 19, 0)
    settings = HYPERPARAMETERS[name](**MODELS[name])
    return name, model_class(name).fit(train, train, settings, Runtime())[0], train


def test_a_warm_start_follows_words_and_values_to_their_new_places(earlier):
    name, model, train = earlier
    words, columns = np.array([0, -1, *range(18, 0, -1)]), np.array([2, -1, 0, 1])
    x = np.insert(train.metadata.toarray()[:, [2, 0, 1]], 1, 0, axis=1)
    moved = Notes.from_phrases(
        [[(20 - word,) for word in note] for note in train.words.reshape(-1, 20)],
        vocabulary_size=20,
        metadata=x,
    )
    warm = refit(name, model, moved, VocabularyMap(words, columns, np.zeros(len(train), bool)))
    before, after = (
        m.log_probabilities(n).perplexity() for m, n in ((model, train), (warm, moved))
    )
    assert after < 1.03 * before
    if name != "rnn":
        main = [m.topic_proportions(n) for m, n in ((model, train), (warm, moved))]
        assert np.abs(main[0] - main[1]).mean() < 0.08


def test_a_new_theme_wins_a_topic_and_the_old_ones_keep_theirs(earlier):
    name, model, _ = earlier
    train = draw([0, 1, 2] * 60 + [3] * 25, 25, 0)
    carry = VocabularyMap(
        np.array([*range(19), *[-1] * 6]), np.array([0, 1, 2, -1]), np.arange(205) >= 180
    )
    warm, valid = refit(name, model, train, carry), draw([0, 1, 2, 3], 25, 1)
    if name != "tpm":
        idle, themed = refit(name, model, train, carry, learning_rate=1e-9), draw([3] * 9, 25, 1)
        start, end = (m.log_probabilities(themed).perplexity() for m in (idle, warm))
        assert start < 1.25 * len(train.words) / train.word_counts()[19:].mean()
        assert end < 0.95 * start
    if name in ("tpm", "metrnn"):
        topics = warm.topic_proportions(valid).argmax(axis=1)
        assert len(set(topics)) == 4
        assert (warm.word_weights()[topics].argmax(axis=1) - 1) // 6 == pytest.approx(range(4))


def test_no_word_bursts_in_notes_like_the_others():
    notes = draw([0, 1, 2] * 60, 19, 0)
    assert not bursting(notes, np.arange(180) >= 150).any()
    assert not bursting(notes, np.ones(180, bool)).any()
    assert not bursting(notes, np.zeros(180, bool)).any()


def test_only_an_unchanged_model_continues():
    tpm = HYPERPARAMETERS["tpm"]()
    assert replace(tpm, warm_iterations=7).continues(tpm.values())
    assert not replace(tpm, topics=7).continues(tpm.values())
    assert not HYPERPARAMETERS["lda"]().continues(HYPERPARAMETERS["lda"]().values())
