"""The threaded and the torch sampler, beside the exact one."""

import numpy as np
import pytest
import torch

from clintopics.models.checkpoints import Checkpoint
from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.notes import Notes
from clintopics.models.tpm import parallel
from clintopics.models.tpm import sampler as samplers
from clintopics.models.tpm.families import first_priors
from clintopics.models.tpm.model import Tpm
from clintopics.models.tpm.pitman_yor import resample_priors
from clintopics.models.tpm.restaurants import new_seating
from clintopics.models.tpm.sparse import rows_of

V, K = 120, 19  # more topics than one block of a vector
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = pytest.param(1, "cuda", marks=[needs_gpu, pytest.mark.gpu])


@pytest.fixture(autouse=True)
def threads_on_small_corpora(monkeypatch):
    monkeypatch.setattr(samplers, "_FEWEST_WORDS_A_THREAD", 1)
    monkeypatch.setattr(parallel, "_FEWEST_WORDS_A_THREAD", 1)


def draw(count, seed):
    """Six themes, each with its own phrases over shared words."""
    fixed, generator = np.random.default_rng(0), np.random.default_rng(seed)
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


def swept(threads, device):
    corpus = samplers.Phrases.of(Notes.from_phrases(draw(60, 1), vocabulary_size=V))
    generator = np.random.default_rng(0)
    topics = generator.integers(K, size=len(corpus.dishes), dtype=np.int32)
    priors = first_priors(np.full(K, 0.5))
    sampler = samplers.new_sampler(
        corpus, topics, priors, generator, threads=threads, device=device
    )
    for sweep in range(1, 21):
        sampler.sweep()
        if sweep == 12:
            sampler.set_priors(
                resample_priors(corpus.ngrams.tree, sampler.counts(), priors, generator)
            )
    return corpus.ngrams, sampler


@pytest.mark.parametrize(("threads", "device"), [(1, None), (2, None), (3, None), (1, "cpu"), GPU])
def test_counts_stay_consistent_and_restaurants_sum_to_one(threads, device):
    ngrams, sampler = swept(threads, device)
    tree, counts = ngrams.tree, sampler.counts()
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
        kept, fresh = sampler.seating, new_seating(tree, counts, sampler.priors)
        np.testing.assert_array_equal(rows_of(kept.restaurants), rows_of(fresh.restaurants))
        for ours, rebuilt in zip(kept.root, fresh.root, strict=True):
            np.testing.assert_allclose(ours, rebuilt, rtol=1e-5)
    model = Tpm(ngrams, counts, sampler.priors)
    for context in list(ngrams.restaurants)[::10]:
        total = sum(model.next_word_probabilities(context, word) for word in range(V))
        np.testing.assert_allclose(total, 1, rtol=1e-4)


@pytest.mark.parametrize(("threads", "device"), [(3, None), (1, "cpu")])
def test_a_seed_and_a_thread_count_fix_the_result(threads, device):
    first, second = (swept(threads, device)[1] for _ in range(2))
    np.testing.assert_array_equal(first.topics, second.topics)
    np.testing.assert_array_equal(first.counts().tables, second.counts().tables)
    assert (first.topics != swept(1, None)[1].topics).any()


@pytest.mark.parametrize(("threads", "device"), [(2, None), (1, "cpu"), GPU])
def test_each_fits_as_well_as_the_exact_sampler(threads, device, tmp_path):
    train, valid = (Notes.from_phrases(draw(n, n), vocabulary_size=V) for n in (400, 100))

    def fitted(threads, device):
        backend = "torch" if device else "numba"
        settings = TpmHyperparameters(topics=8, iterations=50, start_iterations=50, backend=backend)
        model, history = Tpm.fit(
            train, valid, settings, Runtime(threads=threads, device=device or "cpu")
        )
        model.save(tmp_path)
        perplexity = Tpm.load(tmp_path, Runtime()).log_probabilities(valid).perplexity()
        return perplexity, history.curves["train_log_likelihood"][-1][1]

    assert fitted(threads, device) == pytest.approx(fitted(1, None), rel=0.03)


@pytest.mark.parametrize(("threads", "backend"), [(3, "numba"), (1, "torch")])
def test_each_resumes_as_if_it_had_not_stopped(threads, backend, tmp_path):
    train = Notes.from_phrases(draw(40, 1), vocabulary_size=V)

    remarks = []

    def tables(sweeps, folder):
        settings = TpmHyperparameters(
            topics=4, iterations=sweeps, start_iterations=2, backend=backend
        )
        runtime = Runtime(
            threads=threads, checkpoint=Checkpoint(folder), report=lambda _, r: remarks.append(r)
        )
        return Tpm.fit(train, train, settings, runtime)[0].counts.tables.tolist()

    tables(50, tmp_path)
    remarks.clear()
    assert tables(55, tmp_path) == tables(55, None)
    assert remarks[0] == "sweep 51"


def test_auto_takes_a_gpu_only_for_a_large_corpus(monkeypatch):
    assert samplers.sampling_device("auto", "cpu", 10**8) is None
    assert samplers.sampling_device("torch", "cpu", 10) == "cpu"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert samplers.sampling_device("auto", "auto", 4_999_999) is None
    assert samplers.sampling_device("auto", "auto", 5_000_000) == "cuda:0"
    assert samplers.sampling_device("numba", "auto", 5_000_000) is None
