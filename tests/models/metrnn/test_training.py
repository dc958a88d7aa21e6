from dataclasses import replace

import numpy as np
import pytest
import torch

from clintopics.models.hyperparameters import (
    HYPERPARAMETERS,
    CrnnHyperparameters,
    MetrnnHyperparameters,
)
from clintopics.models.interface import Group, Runtime
from clintopics.models.metrnn import softmax
from clintopics.models.metrnn.estimator import Metrnn
from clintopics.models.metrnn.initialization import new_network
from clintopics.models.metrnn.sparse_adamw import RowOptimizer
from clintopics.models.metrnn.steps import step_of
from clintopics.models.metrnn.training import Trainer
from clintopics.models.metrnn.windows import batches, windows

SMALL = MetrnnHyperparameters(
    topics=3, hidden=8, epochs=3, window=4, batch_size=8, pointer=6, samples=4
)


def trainer_of(notes, **changes):
    network = new_network(notes, replace(SMALL, **changes), Runtime())
    return network, Trainer(network, notes, np.random.default_rng(0), Group())


def test_windows_cover_every_position_once_with_little_padding(train):
    expected = np.insert(train.words, train.word_starts[1:], train.vocabulary_size)
    seen, cells = np.full(len(expected), -1), 0
    for batch in batches(train, np.arange(len(train)), lanes=4, length=10):
        for window in windows(train, batch, 10):
            assert (seen[window.slots[window.real]] == -1).all()
            seen[window.slots[window.real]] = window.targets[window.real]
            cells += window.targets.size
    np.testing.assert_array_equal(seen, expected)
    assert cells < 1.1 * len(expected)


def test_the_sampled_denominator_is_unbiased(train):
    network, trainer = trainer_of(train)
    window = next(windows(train, np.argsort(np.diff(train.word_starts))[10:11], 4))
    drawn = [trainer._tables(window) for _ in range(2000)]
    assert np.mean([len(candidates) for candidates, _, _ in drawn]) < 9
    sums = [tables.bias.exp().sum().item() for _, tables, _ in drawn]
    assert np.mean(sums) == pytest.approx(network.bias.exp().sum().item(), rel=0.03)


def test_the_kl_term_counts_once_a_note_whatever_the_window(train):
    def divergence(window):
        trainer = trainer_of(train, window=window, learning_rate=1e-12)[1]
        return trainer.epoch(1, lambda *_: None, "")["kl_per_note"]

    assert divergence(3) == pytest.approx(divergence(50), rel=1e-4)


def test_the_loss_in_chunks_gives_the_same_step(train, monkeypatch):
    def stepped():
        network, trainer = trainer_of(train, samples=0)
        trainer.step(next(trainer.windows()), None, 0.5)
        return network.embedding.grad, Metrnn(network).log_probabilities(train).log_probabilities

    whole = stepped()
    for training in (False, True):
        monkeypatch.setitem(softmax._LOGITS_AT_ONCE, (False, training), 150)
    torch.testing.assert_close(stepped(), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [MetrnnHyperparameters, CrnnHyperparameters])
@pytest.mark.parametrize("at_once", [300, 2**22])
def test_the_summed_loss_has_the_gradient_of_the_plain_one(train, kind, at_once, monkeypatch):
    """MeTRNN's θ is constant along a lane, and a cRNN's is not."""
    monkeypatch.setitem(softmax._LOGITS_AT_ONCE, (False, True), at_once)
    hyper = kind(**kind.with_profile({"profile": "paper", "topics": 3, "hidden": 8}))
    network = new_network(train, hyper, Runtime()).eval()
    window = next(windows(train, np.argsort(-np.diff(train.word_starts)), 9))
    step, own = step_of(window, None, torch.device("cpu")), torch.from_numpy(window.words)

    def slopes(loss):
        tables = network.tables(own)
        total = loss(network(step, tables, None, whole=bool(network.prior)), step, tables).sum()
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        return total, torch.autograd.grad(total, trained, materialize_grads=True)

    assert not window.real.all()
    fused, plain = slopes(network.log_likelihood), slopes(network.log_probabilities)
    torch.testing.assert_close(fused, plain, atol=1e-3, rtol=1e-4)


def test_scoring_in_chunks_survives_huge_logits(monkeypatch):
    monkeypatch.setitem(softmax._LOGITS_AT_ONCE, (False, False), 2)
    bias, zeros = torch.tensor([200.0, 199, -200, -300]), torch.zeros(4, 1)
    found = softmax.log_probabilities(zeros[:1], zeros, bias, torch.tensor([1]), training=False)
    assert found.item() == pytest.approx(bias.log_softmax(0)[1].item(), abs=1e-4)


@pytest.mark.parametrize("adagrad", [False, True])
def test_rows_end_where_a_dense_optimiser_would(adagrad):
    torch.manual_seed(0)
    dense = torch.nn.Parameter(torch.randn(6, 3))
    lazy, decay = torch.nn.Parameter(dense.data.clone()), 0 if adagrad else 0.1
    plain = (
        torch.optim.Adagrad([dense], 0.01)
        if adagrad
        else torch.optim.AdamW([dense], 0.01, (0.0, 0.999), weight_decay=decay)
    )
    rows = RowOptimizer(lazy, factor=1, decay=decay, adagrad=adagrad)
    for _ in range(50):
        some, gradient = torch.randperm(6)[:2], torch.randn(2, 3)
        dense.grad = torch.zeros(6, 3).index_copy(0, some, gradient)
        plain.step()
        rows.take(some).grad = gradient
        rows.step(0.01)
    rows.catch_up()
    torch.testing.assert_close(lazy, dense, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["metrnn", "rnn", "crnn"])
@pytest.mark.parametrize("changes", [{}, {"samples": 0, "pointer": 0, "bag_weight": 0}])
def test_a_step_stays_on_its_device_and_never_reads_from_it(train, name, changes):
    """Meta tensors stand in for a GPU: mixing them with the CPU's raises, and so does reading."""
    notes = replace(train, metadata=train.metadata[:, :0]) if name == "rnn" else train
    hyper = HYPERPARAMETERS[name](**SMALL.values() | changes)
    network, memory = new_network(notes, hyper, Runtime()).to("meta"), None
    trainer = Trainer(network, notes, np.random.default_rng(0), Group())
    for window in windows(notes, np.arange(1), 4):
        losses, memory = trainer.step(window, memory, 0.5)
    assert {part.device.type for part in (losses, *memory)} == {"meta"}


def test_weight_decay_under_adagrad_does_not_wipe_out_the_cell(train, valid):
    settings = replace(SMALL, optimizer="adagrad", learning_rate=0.05, epochs=2)
    assert (
        Metrnn.fit(train, valid, settings, Runtime())[0].network.cell.weight_hh_l0.abs().mean()
        > 0.05
    )


def test_the_batch_shrinks_when_memory_runs_out(train, valid, monkeypatch):
    step, lanes = Trainer.step, []

    def limited(self, *arguments):
        lanes.append(self.lanes)
        if self.lanes > 2:
            raise torch.OutOfMemoryError
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", limited)
    model, _ = Metrnn.fit(train, valid, replace(SMALL, epochs=1), Runtime())
    assert lanes[:4] == [8, 4, 2, 2]
    assert model.log_probabilities(valid).perplexity() < 11


@pytest.mark.slow
def test_two_gloo_processes_train_as_one(train, valid, tmp_path):
    """With one topic and no dropout, no noise depends on the process."""
    loky = pytest.importorskip("loky")  # `make gpu` collects this file without it
    settings = replace(SMALL, topics=1, dropout=0, epochs=2)
    with loky.ProcessPoolExecutor(2, env={"GLOO_SOCKET_IFNAME": "lo"}) as pool:
        groups = [Group(rank, 2, f"file://{tmp_path}/meeting") for rank in range(2)]
        jobs = [pool.submit(Metrnn.fit, train, valid, settings, Runtime(group=g)) for g in groups]
        first, second = (job.result(300)[0] for job in jobs)
    torch.testing.assert_close(
        first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0
    )
    alone = Metrnn.fit(train, valid, settings, Runtime())[0]
    scores = [model.log_probabilities(valid).log_probabilities for model in (first, alone)]
    np.testing.assert_allclose(*scores, atol=0.01)
