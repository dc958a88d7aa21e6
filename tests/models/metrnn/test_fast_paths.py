"""Each fast path of training and scoring gives what the plain way gives."""

import numpy as np
import pytest
import torch

from clintopics.models.hyperparameters import HYPERPARAMETERS, MetrnnHyperparameters
from clintopics.models.interface import Group, Runtime
from clintopics.models.metrnn import softmax
from clintopics.models.metrnn.batches import make_batches, make_windows
from clintopics.models.metrnn.initialization import new_network
from clintopics.models.metrnn.model import Network
from clintopics.models.metrnn.sparse_adamw import SparseAdamW
from clintopics.models.metrnn.training import Trainer


def small_network(notes, **changes):
    small = {"topics": 3, "hidden": 8, "window": 4, "pointer": 6, "start_iterations": 0}
    return new_network(notes, MetrnnHyperparameters(**small | changes), Runtime())


def trainer_of(network, notes):
    return Trainer(network, notes, np.random.default_rng(0), Group())


def test_windows_cover_every_position_once_with_little_padding(train):
    expected = np.insert(train.words, train.word_starts[1:], train.vocabulary_size)
    seen = np.full(len(expected), -1)
    with_padding = 0
    for batch in make_batches(train, np.arange(len(train)), batch_size=4, window=10):
        for window in make_windows(train, batch, 10):
            positions = window.corpus_positions[window.mask]
            assert (seen[positions] == -1).all()
            seen[positions] = window.targets[window.mask]
            with_padding += window.targets.size
    np.testing.assert_array_equal(seen, expected)
    assert with_padding < 1.1 * len(expected)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("logits_per_chunk", [1, 50, 2**20])
def test_the_softmax_in_chunks_is_the_full_softmax(training, logits_per_chunk, monkeypatch):
    monkeypatch.setattr(softmax, "_CHUNK_SCORING_ON_CPU", logits_per_chunk)
    monkeypatch.setattr(softmax, "_CHUNK_TRAINING_ON_CPU", logits_per_chunk)
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=training) for shape in ((7, 5), (23, 5), (23,))]
    features, weights, bias = inputs
    targets = torch.randint(23, (7,))

    fast = softmax.log_probabilities(features, weights, bias, targets, training=training)
    plain = (features @ weights.T + bias).log_softmax(-1)[range(7), targets]
    torch.testing.assert_close(fast, plain)
    if training:
        upstream = torch.randn(7)
        gradients = [torch.autograd.grad(each, inputs, upstream) for each in (fast, plain)]
        torch.testing.assert_close(*gradients)


def test_scoring_in_chunks_survives_huge_logits(monkeypatch):
    monkeypatch.setattr(softmax, "_CHUNK_SCORING_ON_CPU", 2)
    bias = torch.tensor([200.0, 199, -200, -300])
    zeros = torch.zeros(4, 1)
    found = softmax.log_probabilities(zeros[:1], zeros, bias, torch.tensor([1]), training=False)
    assert found.item() == pytest.approx(bias.log_softmax(0)[1].item(), abs=1e-4)


def test_a_training_step_in_chunks_has_the_same_gradient(train, monkeypatch):
    def gradient():
        network = small_network(train, samples=0)
        trainer = trainer_of(network, train)
        trainer.step(next(trainer.windows()), None, 0.5)
        return network.embedding.grad

    whole = gradient()
    monkeypatch.setattr(softmax, "_CHUNK_TRAINING_ON_CPU", 150)
    torch.testing.assert_close(gradient(), whole)


@pytest.mark.parametrize("name", ["metrnn", "crnn"])
@pytest.mark.parametrize("logits_per_chunk", [300, 2**22])
def test_the_summed_softmax_has_the_plain_gradient(train, name, logits_per_chunk, monkeypatch):
    """MeTRNN's θ is constant within a note, and a cRNN's is not."""
    monkeypatch.setattr(softmax, "_CHUNK_TRAINING_ON_CPU", logits_per_chunk)
    kind = HYPERPARAMETERS[name]
    torch.manual_seed(0)
    network = Network(13, 2, 3, kind(**kind.with_profile({"profile": "paper", "hidden": 8}))).eval()
    longest_first = np.argsort(-np.diff(train.word_starts))
    window = next(make_windows(train, longest_first, 9))
    step = window.to_step(torch.device("cpu"))

    def total_and_gradients(method):
        tables = network.word_tables(torch.from_numpy(window.words))
        output = network(step, tables, None, whole_notes=name == "metrnn")
        total = method(output, step, tables).sum()
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        return total, torch.autograd.grad(total, trained, materialize_grads=True)

    assert not window.mask.all()
    fast = total_and_gradients(network.log_likelihood)
    plain = total_and_gradients(network.log_probabilities)
    torch.testing.assert_close(fast, plain, atol=1e-3, rtol=1e-4)


def test_the_sampled_softmax_has_an_unbiased_denominator(train):
    network = small_network(train, samples=4)
    trainer = trainer_of(network, train)
    short_note = np.argsort(np.diff(train.word_starts))[10:11]
    window = next(make_windows(train, short_note, 4))
    drawn = [trainer._sample_tables(window) for _ in range(500)]
    assert np.mean([len(candidates) for candidates, _, _ in drawn]) < 9
    sums = [tables.bias.exp().sum().item() for _, tables, _ in drawn]
    assert np.mean(sums) == pytest.approx(network.bias.exp().sum().item(), rel=0.03)


@pytest.mark.parametrize("tied", [False, True])
def test_a_sample_of_all_words_gives_the_full_softmaxs_loss_and_gradients(train, tied):
    window = next(make_windows(train, np.argsort(-np.diff(train.word_starts)), 4))

    def losses_and_gradients(samples):
        network = small_network(train, samples=samples, tied=tied)
        trainer = trainer_of(network, train)
        losses, _ = trainer.step(window, None, 0.5)
        gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
        for name, optimizer in trainer._optimizers._sparse.items():
            gradients[name] = optimizer.taken.grad
        return losses, gradients

    assert len(window.words) == 13  # so the recognition network's table is taken whole too
    torch.testing.assert_close(losses_and_gradients(10**6), losses_and_gradients(0))


@pytest.mark.parametrize("adagrad", [False, True])
def test_sparse_updates_end_where_torchs_dense_ones_do(adagrad):
    torch.manual_seed(0)
    dense = torch.nn.Parameter(torch.randn(6, 3))
    table = torch.nn.Parameter(dense.data.clone())
    if adagrad:
        plain = torch.optim.Adagrad([dense], 0.01)
        fast = SparseAdamW(table, rate_factor=1, weight_decay=0, adagrad=True)
    else:
        plain = torch.optim.AdamW([dense], 0.01, betas=(0.0, 0.999), weight_decay=0.1)
        fast = SparseAdamW(table, rate_factor=1, weight_decay=0.1, adagrad=False)
    for _ in range(50):
        rows = torch.randperm(6)[:2]
        gradient = torch.randn(2, 3)
        dense.grad = torch.zeros(6, 3).index_copy(0, rows, gradient)
        plain.step()
        fast.take(rows).grad = gradient
        fast.step(0.01)
    fast.catch_up()
    torch.testing.assert_close(table, dense, atol=1e-3, rtol=0)
