"""A warm start keeps what a model knows, and learns what is new."""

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
SLOW_MODELS = [pytest.param(name, marks=pytest.mark.slow) for name in ("crnn", "rnn")]


def draw(themes, size, seed):
    """Theme t has the words 1 + 6t to 6 + 6t, and is its own metadata value."""
    generator = np.random.default_rng(seed)
    notes = [[(1 + 6 * t + w,) for w in generator.integers(6, size=20)] for t in themes]
    x = np.eye((size - 1) // 6, dtype=np.float32)[themes]
    return Notes.from_phrases(notes, vocabulary_size=size, metadata=x)


def refit(name, model, train, vocabulary_map, **changes):
    settings = HYPERPARAMETERS[name](**MODELS[name] | changes)
    return model.refit(train, train, settings, Runtime(), vocabulary_map)[0]


@pytest.fixture(scope="module", params=["tpm", "metrnn", *SLOW_MODELS])
def earlier(request):
    name = request.param
    train = draw([0, 1, 2] * 60, 19, 0)
    settings = HYPERPARAMETERS[name](**MODELS[name])
    return name, model_class(name).fit(train, train, settings, Runtime())[0], train


def test_a_warm_start_follows_words_and_values_to_their_new_places(earlier):
    name, model, train = earlier
    words = np.array([0, -1, *range(18, 0, -1)])
    columns = np.array([2, -1, 0, 1])
    x = np.insert(train.metadata.toarray()[:, [2, 0, 1]], 1, 0, axis=1)
    moved = Notes.from_phrases(
        [[(20 - word,) for word in note] for note in train.words.reshape(-1, 20)],
        vocabulary_size=20,
        metadata=x,
    )
    warm = refit(name, model, moved, VocabularyMap(words, columns, np.zeros(len(train), bool)))
    before = model.log_probabilities(train).perplexity()
    after = warm.log_probabilities(moved).perplexity()
    assert after < 1.03 * before
    if name != "rnn":
        change = warm.topic_proportions(moved) - model.topic_proportions(train)
        assert np.abs(change).mean() < 0.08


@pytest.mark.slow
def test_a_new_theme_wins_a_topic_and_the_old_ones_keep_theirs(earlier):
    name, model, _ = earlier
    train = draw([0, 1, 2] * 60 + [3] * 25, 25, 0)
    vocabulary_map = VocabularyMap(
        words=np.array([*range(19), *[-1] * 6]),
        metadata=np.array([0, 1, 2, -1]),
        fresh=np.arange(205) >= 180,
    )
    warm = refit(name, model, train, vocabulary_map)
    if name != "tpm":
        untrained = refit(name, model, train, vocabulary_map, learning_rate=1e-9)
        themed = draw([3] * 9, 25, 1)
        start = untrained.log_probabilities(themed).perplexity()
        end = warm.log_probabilities(themed).perplexity()
        assert start < 1.25 * len(train.words) / train.word_counts()[19:].mean()
        assert end < 0.95 * start
    if name in ("tpm", "metrnn"):
        one_of_each_theme = draw([0, 1, 2, 3], 25, 1)
        topics = warm.topic_proportions(one_of_each_theme).argmax(axis=1)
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
