"""What holds for every model."""

import json
from functools import cache, partial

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
MODELS = TOPIC_MODELS | dict.fromkeys(["metrnn", "rnn"], RECURRENT)


def fitted(case, train, valid, seed=0, **runtime):
    name = case.split()[0]
    settings = HYPERPARAMETERS[name](**MODELS[case])
    return model_class(name).fit(train, valid, settings, Runtime(seed, 2, **runtime))[0]


def outputs(model, notes):
    return [
        model.log_probabilities(notes).log_probabilities,
        model.topic_proportions(notes),
        model.word_weights(),
        model.phrase_weights([(0, 1, 2)], np.array([5]))[1],
    ]


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.fixture(scope="module", params=MODELS)
def fit(request, train, valid):
    return cache(partial(fitted, request.param, train, valid))


def test_a_reloaded_model_gives_the_same_results(fit, valid, tmp_path):
    model = fit(0)
    model.save(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.json", "weights.safetensors"]
    assert same(outputs(model, valid), outputs(type(model).load(tmp_path, Runtime(0, 2)), valid))


def test_the_seed_decides_the_model(fit, valid):
    assert same(outputs(fit(0), valid), outputs(fit(seed=0), valid))
    assert not same(outputs(fit(0), valid), outputs(fit(1), valid))


@pytest.mark.parametrize("case", [case for case in MODELS if case != "prodlda"])
def test_training_that_resumes_ends_as_if_it_had_not_stopped(case, train, valid, tmp_path):
    def die_late(share, remark):
        if remark.startswith(("sweep 53", "epoch 2")):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitted(case, train, valid, checkpoint=Checkpoint(tmp_path), report=die_late)
    remarks = []
    resumed = fitted(
        case, train, valid, checkpoint=Checkpoint(tmp_path), report=lambda _, r: remarks.append(r)
    )
    assert remarks[0].startswith(("sweep 51", "epoch 2"))
    assert same(outputs(resumed, valid), outputs(fitted(case, train, valid), valid))


def test_a_later_format_is_refused(fit, tmp_path):
    model = fit(0)
    model.save(tmp_path)
    description = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(description | {"format_version": 99}))
    with pytest.raises(ValueError, match="Upgrade clintopics"):
        type(model).load(tmp_path, Runtime())


@pytest.mark.parametrize("notes", [[[(7,)]], [[]], []], ids=["one word", "no words", "no notes"])
def test_the_smallest_inputs_get_finite_results(fit, notes):
    metadata = np.zeros((len(notes), 2), np.float32)
    arrays = Notes.from_phrases(notes, vocabulary_size=12, metadata=metadata)
    scores, proportions, *_ = outputs(fit(0), arrays)
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(proportions.sum(axis=1), min(proportions.shape[1], 1))


@pytest.mark.parametrize("case", TOPIC_MODELS)
def test_topic_models_find_the_themes_and_complete_the_same_words(case, train, valid):
    model, second_halves = fitted(case, train, valid), np.arange(len(valid)) * 2 + 1
    scored = model.log_probabilities(valid)
    np.testing.assert_array_equal(scored.words, valid.halved().chosen(second_halves).words)
    assert scored.perplexity() < 8
    weights = model.word_weights()
    assert (
        np.maximum(weights[:, :6].sum(axis=1), weights[:, 6:].sum(axis=1)).sum() > 0.85
    )  # 0.5 by chance
    phrases, uses = model.phrase_weights([(0, 1, 2)], np.array([100]))
    assert weights[uses[:, phrases.index((0, 1, 2))].argmax()].argmax() < 6


@pytest.mark.parametrize("case", [case for case in TOPIC_MODELS if case != "topmine"])
def test_a_completions_probabilities_sum_to_one(case, train, valid):
    """Mined phrases are left out: their boundaries depend on the word that is scored."""
    lasts = [(word,) for word in range(12)]
    lasts += [(0, 1, 2), (6, 7, 8)] if case == "lda on phrases" else []
    notes = Notes.from_phrases([[(3,), (4,), (0,), last] for last in lasts], vocabulary_size=12)
    scored = fitted(case, train, valid).log_probabilities(notes)
    both = scored.per_note(scored.log_probabilities)
    assert np.exp(both - scored.log_probabilities[0]).sum() == pytest.approx(1, abs=1e-4)


def test_a_curve_that_is_not_finite_fails_training():
    with pytest.raises(FloatingPointError, match="loss at step 3 is not finite"):
        History().add(3, loss=float("nan"))
