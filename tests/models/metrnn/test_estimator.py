"""What holds for a trained MeTRNN, and for each of its recurrent baselines."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from clintopics.models.baselines.prodlda import Prodlda
from clintopics.models.devices import choose_device
from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.models.interface import Runtime
from clintopics.models.metrnn.estimator import Metrnn
from clintopics.models.metrnn.initialization import new_network
from clintopics.models.metrnn.model import Network
from clintopics.models.notes import Notes

V = 12
NOTE = [0, 1, 2, 3, 4, 3, 0, 1, 2, 5, 3, 4, 4]  # longer than the windows and the pointer's reach


def settings(profile="default", name="metrnn", **changes):
    small = {"topics": 3, "hidden": 8, "epochs": 3, "window": 4, "batch_size": 8}
    small |= {"pointer": 6, "samples": 4} if profile == "default" else {}
    kind = HYPERPARAMETERS[name]
    return kind(**kind.with_profile(small | changes | {"profile": profile}))


TABLE_II = [
    *({"name": n, "cell": c} for n in ("rnn", "topicrnn", "metrnn") for c in ("gru", "lstm")),
    *(
        {"name": "crnn", "cell": cell, "features": features}
        for cell in ("rnn", "gru", "lstm")
        for features in ("topics", "metadata", "both")
    ),
]
VARIANTS = [
    *({"profile": "paper"} | method for method in TABLE_II),
    *({"name": name} for name in ("metrnn", "rnn", "topicrnn", "crnn")),
    {"cell": "rnn", "echo": False},
]
QUICK_VARIANTS = [
    {"name": "metrnn"},
    {"profile": "paper", "name": "metrnn", "cell": "gru"},
]


def as_parameter(variant):
    marks = [] if variant in QUICK_VARIANTS else [pytest.mark.slow]
    return pytest.param(variant, id="-".join(map(str, variant.values())), marks=marks)


def notes_of(*notes, x=(1, 0)):
    metadata = np.tile(np.array(x, np.float32), (len(notes), 1))
    phrases = [[(word,) for word in note] for note in notes]
    return Notes.from_phrases(phrases, vocabulary_size=V, metadata=metadata)


def scores(model, *notes, **options):
    scored = model.log_probabilities(notes_of(*notes, **options))
    return np.split(scored.log_probabilities, scored.note_starts[1:-1])


@pytest.fixture(scope="module", params=[as_parameter(variant) for variant in VARIANTS])
def model(request, train, valid):
    return Metrnn.fit(train, valid, settings(**request.param), Runtime())[0]


def test_later_words_never_change_an_earlier_probability(model):
    (original,) = scores(model, NOTE)
    for cut in range(len(NOTE)):
        (changed,) = scores(model, NOTE[:cut] + [9, 10, 11] * 3)
        np.testing.assert_allclose(changed[:cut], original[:cut], atol=1e-5)
        assert changed[cut] != original[cut]


@pytest.mark.parametrize("length", [0, 1, 3, 4, 5, 12])
def test_each_distribution_sums_to_one(model, length):
    prefix = NOTE[:length]
    ended_or_continued = scores(model, prefix, *([*prefix, word] for word in range(V)))
    end, *words = (np.exp(note[length]) for note in ended_or_continued)
    assert end + sum(words) == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(model.next_words(notes_of(prefix)), [*words, end], atol=1e-5)


def test_a_score_depends_on_neither_the_other_notes_nor_the_window(model):
    (alone,) = scores(model, NOTE)
    others = [[7, 8] * size for size in range(3, 45)]  # more than one batch holds
    np.testing.assert_allclose(scores(model, *others, NOTE)[-1], alone, atol=1e-5)
    wide = copy.deepcopy(model)
    wide.network.hyper = replace(wide.network.hyper, window=50)
    np.testing.assert_allclose(scores(wide, NOTE)[0], alone, atol=1e-5)


def test_training_learns_the_themes_and_only_the_metadata_that_it_is_given(model, valid):
    assert model.log_probabilities(valid).perplexity() < 9
    gain = scores(model, [3])[0][0] - scores(model, [3], x=(0, 1))[0][0]
    assert gain > 0 if model.network.wiring.metadata else gain == 0
    assert (model.metadata_weights() is not None) == model.network.wiring.metadata


def test_only_a_crnn_feeds_its_features_into_the_cell(model):
    unbiased = copy.deepcopy(model)
    for name, weights in unbiased.network.named_parameters():
        weights.data *= name not in ("topic_words", "metadata_words", "blend")
    first, second = (scores(unbiased, NOTE, x=x)[0] for x in ((1, 0), (0, 1)))
    hyper = model.network.hyper
    assert (first != second).any() == (hyper.name == "crnn" and hyper.features != "topics")


@pytest.mark.slow
def test_a_crnn_takes_prodldas_topics_unchanged(train, valid):
    crnn = Metrnn.fit(train, valid, settings(name="crnn"), Runtime())[0]
    prodlda = Prodlda.fit(train, valid, HYPERPARAMETERS["prodlda"](topics=3), Runtime())[0]
    np.testing.assert_allclose(
        crnn.topic_proportions(valid), prodlda.topic_proportions(valid), atol=1e-5
    )


def test_a_network_of_zeros_scores_the_vocabulary_with_its_end_token(valid):
    network = Network(V + 1, 2, 3, settings("paper"))
    for parameter in network.parameters():
        parameter.data.zero_()
    assert Metrnn(network).log_probabilities(valid).perplexity() == pytest.approx(V + 1)


@pytest.mark.slow
def test_early_stopping_keeps_the_best_epoch(train):
    unlike = notes_of([0, 11, 5, 6, 2, 9] * 3)
    model, history = Metrnn.fit(train, unlike, settings(epochs=30, patience=2), Runtime())
    curve = [value for _, value in history.curves["valid_perplexity"]]
    assert len(curve) == np.argmin(curve) + 3 < 30
    assert model.log_probabilities(unlike).perplexity() == pytest.approx(min(curve))


@pytest.mark.slow
def test_metadata_is_optional(train):
    bare = replace(train, metadata=train.metadata[:, :0])
    model, _ = Metrnn.fit(bare, bare, settings(), Runtime())
    assert model.log_probabilities(bare).perplexity() < 9


def test_a_missing_gpu_is_named():
    with pytest.raises(LookupError, match="GPU"):
        choose_device("cuda:63")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_model_trained_on_a_gpu_scores_alike_on_the_cpu(train, valid, tmp_path):
    model, history = Metrnn.fit(train, valid, settings(), Runtime(device="auto"))
    assert history.device == "cuda:0"
    model.save(tmp_path)
    on_cpu = Metrnn.load(tmp_path, Runtime()).log_probabilities(valid).perplexity()
    assert on_cpu == pytest.approx(model.log_probabilities(valid).perplexity(), rel=1e-3)


def test_what_is_shown_ignores_a_constant_on_all_words(train):
    metrnn = Metrnn(new_network(train, settings(), Runtime()))
    shifted = copy.deepcopy(metrnn)
    shifted.network.topic_words.data[:, 0] += 2
    shifted.network.metadata_words.data[:, 0] += 2
    np.testing.assert_allclose(shifted.word_weights(), metrnn.word_weights(), atol=1e-5)
    np.testing.assert_allclose(shifted.metadata_weights(), metrnn.metadata_weights(), atol=1e-5)
