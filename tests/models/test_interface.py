"""What holds for every model."""

import json
from functools import cache

import numpy as np
import pytest

from clintopics.models.checkpoints import Checkpoint
from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.models.interface import History, Runtime, model_class
from clintopics.models.notes import Notes

SAMPLED = {"topics": 3, "iterations": 55}
RECURRENT = {"topics": 3, "hidden": 8, "epochs": 2, "samples": 4, "start_iterations": 5}
TOPIC_MODELS = {
    "tpm": SAMPLED | {"start_iterations": 5},
    "lda": SAMPLED,
    "lda on phrases": SAMPLED | {"unit": "phrase"},
    "topmine": SAMPLED,
    "topmine on our phrases": SAMPLED | {"mine": False},
    "tng": SAMPLED | {"unigram_prior": 100},  # or the bigrams of twelve words need no topics
    "prodlda": {"topics": 3, "epochs": 40},
}
MODELS = TOPIC_MODELS | dict.fromkeys(["metrnn", "metrnn on two threads", "rnn"], RECURRENT)
QUICK_CASES = {"tpm", "lda", "metrnn"}


def marked(cases):
    """Marks all but the quick cases as slow."""
    return [
        case if case in QUICK_CASES else pytest.param(case, marks=pytest.mark.slow)
        for case in cases
    ]


def runtime_of(case, seed=0, **options):
    """Most torch models get one thread, since their tiny steps would only wait for a second."""
    threads = 1 if case in ("prodlda", "metrnn", "rnn") else 2
    return Runtime(seed, threads=threads, **options)


def fit(case, train, valid, seed=0, **options):
    name = case.split()[0]
    settings = HYPERPARAMETERS[name](**MODELS[case])
    model, _ = model_class(name).fit(train, valid, settings, runtime_of(case, seed, **options))
    return model


def outputs(model, notes):
    return [
        model.log_probabilities(notes).log_probabilities,
        model.topic_proportions(notes),
        model.word_weights(),
        model.phrase_weights([(0, 1, 2)], np.array([5]))[1],
    ]


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.fixture(scope="module")
def fitted(train, valid):
    """Returns a case's model with the seed 0, which is trained once for all tests."""
    return cache(lambda case: fit(case, train, valid))


def test_every_model_is_among_the_cases_here_or_is_a_variant_of_metrnn():
    tested = {model_class(case.split()[0]) for case in MODELS}
    assert {model_class(name) for name in HYPERPARAMETERS} == tested


@pytest.mark.parametrize("case", marked(MODELS))
def test_a_reloaded_model_gives_the_same_results(case, fitted, valid, tmp_path):
    model = fitted(case)
    model.save(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.json", "weights.safetensors"]
    reloaded = type(model).load(tmp_path, runtime_of(case))
    assert same(outputs(model, valid), outputs(reloaded, valid))


@pytest.mark.parametrize("case", marked(MODELS))
def test_the_seed_decides_the_model(case, fitted, train, valid):
    first = outputs(fitted(case), valid)
    assert same(first, outputs(fit(case, train, valid, seed=0), valid))
    assert not same(first, outputs(fit(case, train, valid, seed=1), valid))


@pytest.mark.parametrize("case", marked(case for case in MODELS if case != "prodlda"))
def test_training_that_resumes_ends_as_if_it_had_not_stopped(case, fitted, train, valid, tmp_path):
    def die_late(share, remark):
        if remark.startswith(("sweep 53", "epoch 2")):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(case, train, valid, checkpoint=Checkpoint(tmp_path), progress=die_late)
    remarks = []
    resumed = fit(
        case, train, valid, checkpoint=Checkpoint(tmp_path), progress=lambda _, r: remarks.append(r)
    )
    assert remarks[0].startswith(("sweep 51", "epoch 2"))
    assert same(outputs(resumed, valid), outputs(fitted(case), valid))


@pytest.mark.parametrize("case", marked(MODELS))
def test_a_later_format_is_refused(case, fitted, tmp_path):
    model = fitted(case)
    model.save(tmp_path)
    description = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(description | {"format_version": 99}))
    with pytest.raises(ValueError, match="Upgrade clintopics"):
        type(model).load(tmp_path, Runtime())


@pytest.mark.parametrize("notes", [[[(7,)]], [[]], []], ids=["one word", "no words", "no notes"])
@pytest.mark.parametrize("case", marked(MODELS))
def test_the_smallest_inputs_get_finite_results(case, fitted, notes):
    metadata = np.zeros((len(notes), 2), np.float32)
    arrays = Notes.from_phrases(notes, vocabulary_size=12, metadata=metadata)
    scores, proportions, *_ = outputs(fitted(case), arrays)
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(proportions.sum(axis=1), min(proportions.shape[1], 1))


@pytest.mark.parametrize("case", marked(TOPIC_MODELS))
def test_topic_models_find_the_themes_and_complete_the_same_words(case, fitted, valid):
    model = fitted(case)
    second_halves = np.arange(len(valid)) * 2 + 1
    scored = model.log_probabilities(valid)
    np.testing.assert_array_equal(scored.words, valid.halved().chosen(second_halves).words)
    assert scored.perplexity() < 8
    weights = model.word_weights()
    in_main_theme = np.maximum(weights[:, :6].sum(axis=1), weights[:, 6:].sum(axis=1))
    assert in_main_theme.sum() > 0.85  # 0.5 by chance
    phrases, uses = model.phrase_weights([(0, 1, 2)], np.array([100]))
    assert weights[uses[:, phrases.index((0, 1, 2))].argmax()].argmax() < 6


@pytest.mark.parametrize("case", marked(case for case in TOPIC_MODELS if case != "topmine"))
def test_a_completions_probabilities_sum_to_one(case, fitted):
    """Mined phrases are left out: their boundaries depend on the word that is scored."""
    lasts = [(word,) for word in range(12)]
    lasts += [(0, 1, 2), (6, 7, 8)] if case == "lda on phrases" else []
    notes = Notes.from_phrases([[(3,), (4,), (0,), last] for last in lasts], vocabulary_size=12)
    scored = fitted(case).log_probabilities(notes)
    both = scored.per_note(scored.log_probabilities)
    assert np.exp(both - scored.log_probabilities[0]).sum() == pytest.approx(1, abs=1e-4)


def test_a_curve_that_is_not_finite_fails_training():
    with pytest.raises(FloatingPointError, match="loss at step 3 is not finite"):
        History().add(3, loss=float("nan"))
