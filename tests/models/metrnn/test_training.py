"""The training loop: what an epoch reads and counts, and how it copes with devices."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from clintopics.models.hyperparameters import HYPERPARAMETERS, MetrnnHyperparameters
from clintopics.models.interface import Group, Runtime
from clintopics.models.metrnn.batches import make_windows
from clintopics.models.metrnn.estimator import Metrnn
from clintopics.models.metrnn.initialization import new_network
from clintopics.models.metrnn.model import Network
from clintopics.models.metrnn.training import Trainer
from clintopics.models.notes import Notes

SMALL = MetrnnHyperparameters(
    topics=3, hidden=8, epochs=3, window=4, batch_size=8, pointer=6, samples=4
)


def trainer_of(notes, to_learn=None, **changes):
    network = new_network(notes, replace(SMALL, **changes), Runtime())
    return Trainer(network, notes, np.random.default_rng(0), Group(), to_learn)


def test_the_kl_term_counts_once_a_note_whatever_the_window(train):
    def kl_per_note(window):
        trainer = trainer_of(train, window=window, batch_size=40, learning_rate=1e-12)
        return trainer.epoch(1, lambda done: None)["kl_per_note"]

    assert kl_per_note(3) == pytest.approx(kl_per_note(50), rel=1e-4)


@pytest.mark.parametrize(("replay", "old_notes"), [(30, 300), (1, 200), (100, 490)])
def test_a_warm_epoch_reads_the_new_notes_and_replays_old_ones(replay, old_notes):
    notes = Notes.from_phrases([[(0,)]] * 490 + [[(1,)]] * 10, vocabulary_size=2)
    trainer = trainer_of(notes, np.arange(500) >= 490, replay=replay, start_iterations=0)
    first_words = np.concatenate([window.targets[:, 0] for window in trainer.windows()])
    assert np.bincount(first_words).tolist() == [old_notes, 10]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["metrnn", "rnn", "crnn"])
@pytest.mark.parametrize("changes", [{}, {"samples": 0, "pointer": 0, "bag_weight": 0}])
def test_a_step_stays_on_its_device_and_never_reads_from_it(train, name, changes):
    """Meta tensors stand in for a GPU: mixing them with the CPU's raises, and so does reading."""
    notes = replace(train, metadata=train.metadata[:, :0]) if name == "rnn" else train
    hyper = HYPERPARAMETERS[name](**SMALL.values() | changes)
    network = Network(13, notes.metadata.shape[1], hyper.topic_count(0), hyper).to("meta")
    trainer = Trainer(network, notes, np.random.default_rng(0), Group())
    state = None
    for window in make_windows(notes, np.arange(1), 4):
        losses, state = trainer.step(window, state, 0.5)
    tensors = [losses, state.hidden, state.cell, state.bag, *state.recent]
    assert {tensor.device.type for tensor in tensors} == {"meta"}


@pytest.mark.slow
def test_weight_decay_under_adagrad_does_not_wipe_out_the_cell(train, valid):
    settings = replace(SMALL, optimizer="adagrad", learning_rate=0.05, epochs=2)
    model, _ = Metrnn.fit(train, valid, settings, Runtime())
    assert model.network.cell.weight_hh_l0.abs().mean() > 0.05


def limit_memory(monkeypatch, largest_batch_size):
    """Makes a step with a larger batch run out of memory, and returns the batch sizes tried."""
    step = Trainer.step
    tried = []

    def limited(self, *arguments):
        tried.append(self.batch_size)
        if self.batch_size > largest_batch_size:
            raise torch.OutOfMemoryError
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", limited)
    return tried


@pytest.mark.slow
def test_the_batch_shrinks_when_memory_runs_out(train, valid, monkeypatch):
    tried = limit_memory(monkeypatch, 2)
    model, _ = Metrnn.fit(train, valid, replace(SMALL, epochs=1), Runtime())
    assert tried[:4] == [8, 4, 2, 2]
    assert model.log_probabilities(valid).perplexity() < 9


def test_training_gives_up_when_one_note_does_not_fit(train, valid, monkeypatch):
    tried = limit_memory(monkeypatch, 0)
    with pytest.raises(MemoryError):
        Metrnn.fit(train, valid, SMALL, Runtime())
    assert tried == [8, 4, 2, 1]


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


def test_an_epoch_reads_its_share_of_max_words_and_the_next_reads_other_notes():
    notes = Notes.from_phrases([[(n,)] * 10 for n in range(100)], vocabulary_size=100)
    trainer = trainer_of(notes, max_words=600, epochs=3, window=20, start_iterations=0)
    epochs = [{w for window in trainer.windows() for w in window.targets[:, 0]} for _ in range(2)]
    assert [len(epoch) for epoch in epochs] == [20, 20]
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize(
    ("on_gpus", "given", "epochs", "batch_size"),
    [(False, None, 10**5, 16), (True, None, 1, 16), (True, None, 10**5, 128), (True, 8, 10**5, 8)],
)
def test_a_long_training_on_a_gpu_takes_a_larger_batch(train, on_gpus, given, epochs, batch_size):
    hyper = replace(SMALL, batch_size=given, epochs=epochs)
    network = Network(13, train.metadata.shape[1], 3, hyper)
    trainer = Trainer(network, train, np.random.default_rng(0), Group(), on_gpus=on_gpus)
    assert trainer.batch_size == batch_size
