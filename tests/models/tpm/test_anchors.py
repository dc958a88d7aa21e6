"""The start from factors, anchors, seeds and the mean of several seatings."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from clintopics.models import factors
from clintopics.models.checkpoints import Checkpoint
from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import Runtime, VocabularyMap
from clintopics.models.notes import Notes
from clintopics.models.themes import are_coherent, cheapest_merge
from clintopics.models.tpm import sampler
from clintopics.models.tpm.model import Tpm, predictive_probability

FEVER, HIGH_FEVER, FAINT, NEAR_FAINT = (1,), (2, 1), (3,), (4, 3)
SETTINGS = TpmHyperparameters(topics=4)


@pytest.fixture(scope="module")
def notes():
    """Three themes of ten words. Fever and fainting come in notes of any theme."""
    generator = np.random.default_rng(0)
    rows = []
    for number in range(300):
        row = [(5 + 10 * (number % 3) + word,) for word in generator.integers(10, size=8)]
        if generator.random() < 0.4:
            row += [FEVER, HIGH_FEVER]
        if generator.random() < 0.05:
            row += [FAINT, NEAR_FAINT]
        rows.append(row)
    groups = dict.fromkeys([FEVER, HIGH_FEVER, FAINT, NEAR_FAINT], "finding")
    return replace(Notes.from_phrases(rows, vocabulary_size=35), groups=groups)


def topics_of(model, word):
    return np.flatnonzero(model.word_weights()[:, word]).tolist()


def test_factorising_finds_planted_components():
    generator = np.random.default_rng(0)
    planted = np.kron(np.eye(3), np.ones(4))
    x = generator.random((60, 3)) * (generator.random((60, 3)) < 0.5) @ planted
    h = factors.factorise(sparse.csr_array(x, dtype=np.float32), 3, 50, generator)
    cosines = h @ planted.T / np.linalg.norm(h, axis=1, keepdims=True) / 2
    assert cosines.max(axis=0) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("backend", "threads"), [("numba", 1), ("numba", 3), ("torch", 1)])
def test_anchors_and_seeds_keep_to_their_topics(notes, monkeypatch, backend, threads):
    monkeypatch.setattr(sampler, "_MIN_WORDS_PER_THREAD", 100)
    seeded = replace(notes, seeds={"Fainting": [FAINT]})
    settings = replace(SETTINGS, topics=5, iterations=20, backend=backend)
    model, _ = Tpm.fit(seeded, notes, settings, Runtime(threads=threads))
    anchors = model.extras.anchors
    assert topics_of(model, 1) == topics_of(model, 2) == [anchors[FEVER]] == [anchors[HIGH_FEVER]]
    assert topics_of(model, 3) == topics_of(model, 4) == [model.seeded["Fainting"]] == [4]
    theta = model.topic_proportions(notes)
    has_faint = notes.bags()[:, 3].toarray() > 0
    assert theta[has_faint, 4].min() > theta[~has_faint, 4].max()


def test_anchors_outlast_saving_and_a_warm_start_with_other_word_ids(notes, tmp_path):
    seeded = replace(notes, seeds={"Fainting": [FAINT]})
    model, _ = Tpm.fit(seeded, notes, replace(SETTINGS, topics=5), Runtime())
    model.save(tmp_path)
    loaded = Tpm.load(tmp_path, Runtime())
    assert loaded.extras == model.extras
    assert (loaded.topic_proportions(notes) == model.topic_proportions(notes)).all()

    swap = np.array([0, 3, 4, 1, 2, *range(5, 35)])  # fever and fainting trade their ids
    later = replace(notes, words=swap[notes.words].astype(np.int32), seeds={"Fainting": [FEVER]})
    unchanged = VocabularyMap(swap, np.zeros(0, np.int64), np.zeros(len(notes), bool))
    warm, _ = loaded.refit(later, later, SETTINGS, Runtime(), unchanged)
    assert warm.seeded == model.seeded
    assert topics_of(warm, 1) == [model.seeded["Fainting"]]
    assert topics_of(warm, 3) == [model.extras.anchors[FEVER]]


def test_the_model_is_eq_3_of_the_mean_of_its_samples(notes):
    model, _ = Tpm.fit(notes, notes, SETTINGS, Runtime())
    assert model.extras.samples == 10
    assert (
        model.phrase_weights([], np.zeros(0))[1].sum() == (np.diff(notes.phrase_starts) > 1).sum()
    )
    for context, word in [((), 7), ((2,), 1), ((4,), 1)]:
        plain = predictive_probability(model.plain_seating(), model.priors, context, word)
        assert model.next_word_probabilities(context, word) == pytest.approx(plain, rel=1e-4)


def test_a_resumed_chain_has_the_same_samples(notes, tmp_path):
    def stop(share, remark):
        if remark == "sweep 45":
            raise KeyboardInterrupt

    runtime = Runtime(checkpoint=Checkpoint(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        Tpm.fit(notes, notes, SETTINGS, replace(runtime, progress=stop))
    resumed, _ = Tpm.fit(notes, notes, SETTINGS, runtime)
    whole, _ = Tpm.fit(notes, notes, SETTINGS, Runtime())
    assert (resumed.word_weights() == whole.word_weights()).all()


def test_the_papers_profile_adds_nothing(notes):
    given = TpmHyperparameters.with_profile({"profile": "paper", "topics": 4})
    model, _ = Tpm.fit(notes, notes, TpmHyperparameters(**given), Runtime())
    assert (model.extras.samples, model.extras.alpha_factor, model.extras.anchors) == (1, 1, {})
    assert TpmHyperparameters.with_profile({"candidates": 1.6})["profile"] == "paper"


def test_many_short_notes_get_more_topics():
    assert TpmHyperparameters().topic_count(500_000, notes=2_000) == 50
    assert TpmHyperparameters().topic_count(500_000, notes=25_000) == 100


def test_words_that_never_meet_are_no_theme(notes):
    weights = np.zeros((2, 35))
    weights[0, 5:15] = 1
    weights[1, [5, 15, 25]] = 1
    assert are_coherent(weights, notes).tolist() == [True, False]


def test_a_seeded_topic_is_never_merged():
    counts = np.array([[9.0, 0, 0], [9, 0, 0], [0, 9, 1], [0, 1, 9]])
    is_new = np.zeros(4, bool)
    assert set(cheapest_merge(counts, is_new)) == {0, 1}
    assert set(cheapest_merge(counts, is_new, [1])) == {2, 3}


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_seeded_topic_learns_only_from_the_notes_of_its_seeds(backend):
    # Two topics for two large themes and a rare seed: without a guard, a theme takes the seed's.
    generator = np.random.default_rng(0)
    rows = [[(5 + 10 * (n % 2) + w,) for w in generator.integers(10, size=8)] for n in range(200)]
    rows += [[FAINT, (4,)]] * 3
    notes = replace(Notes.from_phrases(rows, vocabulary_size=25), seeds={"Fainting": [FAINT]})
    settings = TpmHyperparameters(topics=2, iterations=30, warm_iterations=30, backend=backend)
    cold, _ = Tpm.fit(notes, notes, settings, Runtime())
    unchanged = VocabularyMap(np.arange(25), np.zeros(0, np.int64), np.zeros(len(notes), bool))
    warm, _ = cold.refit(notes, notes, settings, Runtime(), unchanged)
    for model in (cold, warm):
        assert set(np.flatnonzero(model.word_weights()[model.seeded["Fainting"]])) <= {3, 4}


def test_a_longer_form_that_belongs_to_another_theme_does_not_follow_its_ending():
    pain, arm_pain, chest_pain = (1,), (2, 1), (3, 1)
    heart = [(word,) for word in range(4, 12)]
    rows = [[pain]] * 200 + [[arm_pain]] * 30 + [[chest_pain, *heart]] * 30 + [heart] * 30
    groups = dict.fromkeys([pain, arm_pain, chest_pain], "finding")
    notes = replace(Notes.from_phrases(rows, vocabulary_size=12), groups=groups)
    start = factors.start_from_factors(notes, 2, 40, np.random.default_rng(0))
    assert set(start.anchors) == {pain, arm_pain}
