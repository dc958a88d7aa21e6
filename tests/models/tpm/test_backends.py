"""The threaded and the torch sampler, beside the exact one."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from clintopics.models import devices
from clintopics.models.checkpoints import Checkpoint
from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.notes import Notes
from clintopics.models.tpm import parallel, training
from clintopics.models.tpm import sampler as samplers
from clintopics.models.tpm.counts import PhraseCorpus
from clintopics.models.tpm.model import Tpm
from clintopics.models.tpm.priors import pitman_yor_priors, resample_pitman_yor
from clintopics.models.tpm.restaurants import new_seating, sparse_counts

V = 120
K = 19  # more topics than one block of a vector
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = pytest.param(1, "cuda", marks=[needs_gpu, pytest.mark.gpu])
TORCH_ON_CPU = pytest.param(1, "cpu", marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def threads_on_small_corpora(monkeypatch):
    monkeypatch.setattr(samplers, "_MIN_WORDS_PER_THREAD", 1)
    monkeypatch.setattr(parallel, "_MIN_BATCH_WORDS", 1)


def draw(count, seed):
    """Six themes, each with its own phrases over shared words."""
    fixed = np.random.default_rng(0)
    generator = np.random.default_rng(seed)
    sizes = [1] * 30 + [2] * 10 + [3] * 4 + [6]
    themes = [[tuple(fixed.integers(V, size=size)) for size in sizes] for _ in range(6)]
    return [
        [
            themes[theme][generator.integers(len(sizes))]
            for theme in generator.choice(
                6, generator.integers(60), p=generator.dirichlet([0.1] * 6)
            )
        ]
        for _ in range(count)
    ]


def swept(threads, device, sweeps=20):
    """Returns the n-grams and the sampler after sweeps, with a change of the priors midway."""
    corpus = PhraseCorpus.from_phrases(Notes.from_phrases(draw(60, 1), vocabulary_size=V))
    generator = np.random.default_rng(0)
    topics = generator.integers(K, size=len(corpus.dishes), dtype=np.int32)
    priors = pitman_yor_priors(np.full(K, 0.5))
    sampler = samplers.new_sampler(
        corpus, topics, priors, generator, threads=threads, device=device
    )
    for sweep in range(1, sweeps + 1):
        sampler.sweep()
        if sweep == sweeps * 3 // 5:
            sampler.set_priors(
                resample_pitman_yor(corpus.ngrams.tree, sampler.counts(), priors, generator)
            )
    return corpus.ngrams, sampler


@pytest.mark.parametrize(
    ("threads", "device"), [(1, None), (2, None), (3, None), TORCH_ON_CPU, GPU]
)
def test_counts_stay_consistent_and_restaurants_sum_to_one(threads, device):
    ngrams, sampler = swept(threads, device)
    tree = ngrams.tree
    counts = sampler.counts()
    customers, tables, expected = np.zeros((3, len(tree.word), K), int)
    customers[counts.node, counts.topic] = counts.customers
    tables[counts.node, counts.topic] = counts.tables
    for phrase, topic in zip((p for n in draw(60, 1) for p in n), sampler.topics, strict=True):
        for end in range(1, len(phrase) + 1):
            expected[ngrams.dishes[phrase[:end]], topic] += 1
    np.add.at(expected, tree.parent[tree.parent >= 0], tables[tree.parent >= 0])
    assert (customers == expected).all()
    assert ((counts.tables > 0) & (counts.tables <= counts.customers)).all()

    if device is None:
        kept = sampler.seating
        fresh = new_seating(tree, counts, sampler.priors)
        np.testing.assert_equal(
            sparse_counts(kept.restaurants).to_arrays(),
            sparse_counts(fresh.restaurants).to_arrays(),
        )
        for ours, rebuilt in zip(kept.root, fresh.root, strict=True):
            np.testing.assert_allclose(ours, rebuilt, rtol=1e-5)
    model = Tpm(ngrams, counts, sampler.priors)
    for context in list(ngrams.restaurants)[::10]:
        total = sum(model.next_word_probabilities(context, word) for word in range(V))
        np.testing.assert_allclose(total, 1, rtol=1e-4)


@pytest.mark.parametrize(("threads", "device"), [(3, None), TORCH_ON_CPU])
def test_a_seed_and_a_thread_count_fix_the_result(threads, device):
    sweeps = 4 if device else 20  # torch is slow on a CPU
    _, first = swept(threads, device, sweeps)
    _, second = swept(threads, device, sweeps)
    np.testing.assert_array_equal(first.topics, second.topics)
    np.testing.assert_array_equal(first.counts().tables, second.counts().tables)
    assert (first.topics != swept(1, None, sweeps)[1].topics).any()


@cache
def fitted(threads, device):
    """Returns a saved and reloaded model's perplexity, and its last training log-likelihood."""
    train = Notes.from_phrases(draw(400, 400), vocabulary_size=V)
    valid = Notes.from_phrases(draw(100, 100), vocabulary_size=V)
    backend = "torch" if device else "numba"
    settings = TpmHyperparameters(topics=8, iterations=50, start_iterations=50, backend=backend)
    runtime = Runtime(threads=threads, device=device or "cpu")
    model, history = Tpm.fit(train, valid, settings, runtime)
    with TemporaryDirectory() as folder:
        model.save(Path(folder))
        perplexity = Tpm.load(Path(folder), Runtime()).log_probabilities(valid).perplexity()
    return perplexity, history.curves["train_log_likelihood"][-1][1]


@pytest.mark.slow
@pytest.mark.parametrize(("threads", "device"), [(2, None), (1, "cpu"), GPU])
def test_each_fits_as_well_as_the_exact_sampler(threads, device):
    assert fitted(threads, device) == pytest.approx(fitted(1, None), rel=0.03)


@pytest.mark.parametrize(
    ("threads", "backend"), [(3, "numba"), pytest.param(1, "torch", marks=pytest.mark.slow)]
)
def test_each_resumes_as_if_it_had_not_stopped(threads, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_SWEEPS_BETWEEN_SAMPLES", 4)
    train = Notes.from_phrases(draw(40, 1), vocabulary_size=V)
    remarks = []

    def tables(sweeps, folder):
        settings = TpmHyperparameters(
            topics=4, iterations=sweeps, start_iterations=2, backend=backend
        )
        runtime = Runtime(
            threads=threads, checkpoint=Checkpoint(folder), progress=lambda _, r: remarks.append(r)
        )
        return Tpm.fit(train, train, settings, runtime)[0].counts.tables.tolist()

    tables(4, tmp_path)
    remarks.clear()
    assert tables(7, tmp_path) == tables(7, None)
    assert remarks[0] == "sweep 5"


def test_auto_takes_a_gpu_only_for_a_large_corpus(monkeypatch):
    assert samplers.sampling_device("auto", "cpu", 10**8) is None
    assert samplers.sampling_device("torch", "cpu", 10) == "cpu"
    monkeypatch.setattr(devices, "_prove", lambda _: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert samplers.sampling_device("auto", "auto", 4_999_999) is None
    assert samplers.sampling_device("auto", "auto", 5_000_000) == "cuda:0"
    assert samplers.sampling_device("numba", "auto", 5_000_000) is None


class Operations(TorchDispatchMode):
    """Counts torch's operations, views too, and those whose result a GPU must be waited for."""

    count = waits = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        may_wait = bool(tags & set(operation.tags))
        if operation == torch.ops.aten.index.Tensor:  # it waits only for a mask
            may_wait = any(index.dtype == torch.bool for index in arguments[1] if index is not None)
        self.count += 1
        self.waits += may_wait
        return operation(*arguments, **options or {})


def test_a_sweep_in_torch_is_a_few_operations_for_phrases_of_eight_words():
    generator = np.random.default_rng(0)
    notes = generator.integers(V, size=(40, 10, 8)).tolist()
    corpus = PhraseCorpus.from_phrases(Notes.from_phrases(notes, vocabulary_size=V))
    topics = generator.integers(K, size=len(corpus.dishes), dtype=np.int32)
    priors = pitman_yor_priors(np.full(K, 0.5))
    sampler = samplers.new_sampler(corpus, topics, priors, generator, threads=1, device="cpu")
    with Operations() as operations:
        sampler.sweep()
    assert 0 < operations.count <= 5000
    assert 0 < operations.waits <= 2
