"""Choosing a device, and both models on a simulated GPU."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from clintopics.models import devices
from clintopics.models.checkpoints import Checkpoint
from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.models.interface import Runtime, VocabularyMap, model_class
from clintopics.models.metrnn.distributed import choose_backend

SimulatedGpu = runpy.run_path(Path(__file__).with_name("simulated_gpu.py"))["SimulatedGpu"]

SMALL = {
    "tpm": {"topics": 3, "iterations": 3, "start_iterations": 3, "warm_iterations": 2},
    "metrnn": {"topics": 3, "hidden": 8, "epochs": 2, "start_iterations": 2, "samples": 4},
}


@pytest.fixture
def old_card(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, consider")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", refuse)
    devices._warn_once.cache_clear()


@pytest.mark.parametrize("setting", ["cuda", "cuda:0"])
def test_a_gpu_that_does_not_work_is_refused_with_torchs_reason(old_card, setting):
    with pytest.raises(LookupError, match=r"cuda:0: CUDA error: no kernel image is available$"):
        devices.choose_device(setting)


def test_auto_then_takes_the_cpu_and_says_why_once(old_card, caplog):
    assert [devices.choose_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.text.count("no kernel image") == 1


@pytest.mark.parametrize(
    ("machines", "chosen", "backend"),
    [
        ("ab", ["cuda:0", "cuda:0"], "nccl"),
        ("aa", ["cuda:0", "cuda:1"], "nccl"),
        ("aa", ["cuda:0", "cuda:0"], "gloo"),
        ("ab", ["cuda:0", "cpu"], "gloo"),
    ],
)
def test_a_group_has_nccl_only_if_each_process_has_its_own_gpu(machines, chosen, backend):
    assert choose_backend(list(machines), chosen) == backend


def test_the_simulated_gpu_refuses_a_tensor_in_the_wrong_place(monkeypatch):
    with SimulatedGpu(monkeypatch):
        on_gpu = torch.arange(3).to("cuda")[1:] + 1
        assert on_gpu.cpu().numpy().tolist() == [2, 3]
        with pytest.raises(RuntimeError, match="on the GPU and on the CPU"):
            on_gpu + torch.ones(2)
        with pytest.raises(RuntimeError, match="on the GPU and on the CPU"):
            torch.ones(5)[on_gpu]
        with pytest.raises(TypeError, match="NumPy"):
            on_gpu.numpy()


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_a_model_trains_resumes_and_scores_on_a_gpu(name, train, valid, tmp_path, monkeypatch):
    settings = HYPERPARAMETERS[name](**SMALL[name])
    runtime = Runtime(device="cuda")
    resumable = replace(runtime, checkpoint=Checkpoint(tmp_path / "state"))
    same_corpus = VocabularyMap(np.arange(12), np.arange(2), np.arange(len(train)) >= 60)
    kind = model_class(name)
    with SimulatedGpu(monkeypatch) as gpu:
        kind.fit(train, valid, settings, resumable)
        model, history = kind.fit(train, valid, settings, resumable)
        model.save(tmp_path / "cold")
        model = kind.load(tmp_path / "cold", runtime)
        model, _ = model.refit(train, valid, settings, runtime, same_corpus)
        model.save(tmp_path / "warm")
        perplexity = model.log_probabilities(valid).perplexity()
        theta = model.topic_proportions(valid)
        assert model.word_weights().sum() == pytest.approx(1, abs=0.01)
        model.phrase_weights([(0, 1, 2)], np.array([5]))
        model.metadata_weights()
        if name == "metrnn":
            assert model.next_words(valid.chosen(np.array([1]))).sum() == pytest.approx(1)

    assert history.device == "cuda:0"
    assert gpu.operations > 1000
    on_cpu = kind.load(tmp_path / "warm", Runtime())
    assert on_cpu.log_probabilities(valid).perplexity() == pytest.approx(perplexity, rel=1e-4)
    np.testing.assert_allclose(on_cpu.topic_proportions(valid), theta, atol=1e-5)
