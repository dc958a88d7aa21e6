"""What holds for every model."""

import json

import numpy as np
import pytest

from clintopics.models.hyperparameters import MetrnnHyperparameters, TpmHyperparameters
from clintopics.models.interface import History, Runtime, model_class
from clintopics.models.notes import Notes

MODELS = {
    "tpm": TpmHyperparameters(topics=3, iterations=55, start_iterations=5),
    "metrnn": MetrnnHyperparameters(topics=3, hidden=8, epochs=2, samples=4),
}


def outputs(model, notes):
    return [
        model.log_probabilities(notes).log_probabilities,
        model.topic_proportions(notes),
        model.word_weights(),
        model.phrase_weights([(0, 1, 2)], np.array([5])),
    ]


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.fixture(scope="module", params=MODELS)
def fit(request, train, valid):
    settings = MODELS[request.param]
    return lambda seed: model_class(request.param).fit(train, valid, settings, Runtime(seed, 2))[0]


def test_a_reloaded_model_gives_the_same_results(fit, valid, tmp_path):
    model = fit(0)
    model.save(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.json", "weights.safetensors"]
    assert same(outputs(model, valid), outputs(type(model).load(tmp_path, Runtime(0, 2)), valid))


def test_the_seed_decides_the_model(fit, valid):
    assert same(outputs(fit(0), valid), outputs(fit(0), valid))
    assert not same(outputs(fit(0), valid), outputs(fit(1), valid))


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
    np.testing.assert_allclose(proportions.sum(axis=1), np.ones(len(notes)))


def test_a_curve_that_is_not_finite_fails_training():
    with pytest.raises(FloatingPointError, match="loss at step 3 is not finite"):
        History().add(3, loss=float("nan"))
