"""MeTRNN on R52: time to the validation perplexity of plain PyTorch, and the rate of scoring.

    CLINTOPICS_DATA=... python benchmarks/metrnn_speed.py [EPOCHS]

The plain version trains for EPOCHS (2; 0 skips it). The product trains afresh for one, two, ...
epochs until it does as well. Both start from the same weights, which is not timed.
"""

import copy
import os
import sys
import time
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from corpora import r52
from measuring import in_turns
from plain_metrnn import train_plainly

from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.interface import Group, Runtime
from clintopics.models.metrnn.estimator import Metrnn
from clintopics.models.metrnn.initialization import new_network
from clintopics.models.metrnn.training import Trainer

THREADS = 2


def main(epochs: int) -> None:
    train, valid, _ = r52()
    start = new_network(train, MetrnnHyperparameters(epochs=epochs), Runtime(threads=THREADS))
    plain, started = copy.deepcopy(start), time.perf_counter()
    train_plainly(plain, train)
    plain_seconds, goal = (
        time.perf_counter() - started,
        Metrnn(plain).log_probabilities(valid).perplexity(),
    )
    print(f"plain, {epochs} epochs: {plain_seconds:.0f} s, perplexity {goal:.1f}", flush=True)

    for ours in count(1):
        model, started = Metrnn(copy.deepcopy(start)), time.perf_counter()
        model.network.hyper = replace(start.hyper, epochs=ours)
        trainer = Trainer(model.network, train, np.random.default_rng(0), Group())
        for epoch in range(1, ours + 1):
            trainer.epoch(epoch, lambda *_: None, "")
        seconds, reached = (
            time.perf_counter() - started,
            model.log_probabilities(valid).perplexity(),
        )
        print(f"ours, {ours} epochs: {seconds:.0f} s, perplexity {reached:.1f}", flush=True)
        if reached <= goal or seconds > plain_seconds:
            break
    print(f"{plain_seconds / seconds:.1f} times as fast" if reached <= goal else "not reached")


def scoring_rate() -> None:
    """It does not depend on the weights."""
    train, valid, _ = r52()
    model = Metrnn(new_network(train, MetrnnHyperparameters(start_iterations=0), Runtime()))
    # Only the products of the output and the cell count as scoring's work.
    network, square = model.network, torch.randn(2048, 2048)
    weights = network.embedding.numel() + sum(p.numel() for p in network.cell.parameters())
    work = 2 * weights * (len(valid.words) + len(valid)), 10 * 2 * len(square) ** 3
    rivals = {
        "scoring": lambda: model.log_probabilities(valid),
        "product": lambda: [square @ square for _ in range(10)],
    }
    scoring, product = (
        w / np.array(s) for w, s in zip(work, in_turns(rivals, 5).values(), strict=True)
    )
    print(
        f"scoring {np.median(scoring) / 1e9:.0f} GFLOP/s, matrix product "
        f"{np.median(product) / 1e9:.0f} GFLOP/s: {np.median(scoring / product):.0%}"
    )


if __name__ == "__main__":
    if "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    torch.set_num_threads(THREADS)
    scoring_rate()
    if epochs := int(sys.argv[1]) if len(sys.argv) > 1 else 2:
        main(epochs)
