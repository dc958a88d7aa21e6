"""Both models' training rates on a GPU and on this machine's CPU, with synthetic notes.

    make gpu    # the GPU tests, then this; it needs only what `models` needs

`python benchmarks/gpu.py cpu` runs the same code without a GPU, on fewer notes.
"""

import os
import sys

import numpy as np
import torch
from scipy import sparse

from clintopics.models.hyperparameters import MetrnnHyperparameters, TpmHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.metrnn.estimator import Metrnn
from clintopics.models.notes import Notes, starts_of
from clintopics.models.tpm.model import Tpm

WORDS, TOPICS, PHRASES_A_NOTE = 20_000, 100, 200


def synthetic(count: int, seed: int) -> Notes:
    """Draws notes, each from one theme by Zipf's law. One word in eight starts a phrase of two."""
    generator = np.random.default_rng(seed)
    themes = generator.integers(TOPICS, size=count)
    ranks = generator.zipf(1.3, (count, PHRASES_A_NOTE))
    firsts = ((ranks + themes[:, None] * (WORDS // TOPICS)) % (WORDS - 1)).ravel()
    lengths = 1 + (firsts % 8 == 0)
    starts = starts_of(lengths)
    words = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
    x = sparse.csr_array(np.eye(10, dtype=np.float32)[themes % 10])
    return Notes(words.astype(np.int32), starts, np.arange(count + 1) * PHRASES_A_NOTE, x, WORDS)


def main(device: str) -> None:
    """Trains each model briefly on the CPU and on the device, and prints the words per second."""
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("torch sees no GPU.")
    print("CPU" if device == "cpu" else torch.cuda.get_device_name(device))
    notes = 500 if device == "cpu" else 50_000
    valid = synthetic(50, 1)
    tpm = {"topics": TOPICS, "iterations": 20, "start_iterations": 20}
    metrnn = MetrnnHyperparameters(topics=TOPICS, epochs=1, start_iterations=0)
    trials = [
        ("TPM, numba", Tpm, TpmHyperparameters(backend="numba", **tpm), notes, "cpu"),
        ("TPM, torch", Tpm, TpmHyperparameters(backend="torch", **tpm), notes, device),
        ("MeTRNN", Metrnn, metrnn, notes // 20, "cpu"),
    ]
    if device != "cpu":
        trials.append(("MeTRNN", Metrnn, metrnn, notes // 20, device))
    for name, kind, settings, count, place in trials:
        runtime = Runtime(threads=os.cpu_count() or 1, device=place)
        model, history = kind.fit(synthetic(count, 0), valid, settings, runtime)
        perplexity = model.log_probabilities(valid).perplexity()
        rate = history.words_per_second
        print(f"{name:11} {place:6} {rate:12,.0f} words/s, perplexity {perplexity:.1f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "cuda")
