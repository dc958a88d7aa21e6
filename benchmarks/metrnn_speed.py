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


def training_time(plain_epochs: int) -> None:
    """Prints how long the plain version and ours each take to reach the same perplexity."""
    train, valid, _ = r52()
    start = new_network(train, MetrnnHyperparameters(epochs=plain_epochs), Runtime(threads=THREADS))

    plain = copy.deepcopy(start)
    started = time.perf_counter()
    train_plainly(plain, train)
    plain_seconds = time.perf_counter() - started
    goal = Metrnn(plain).log_probabilities(valid).perplexity()
    print(f"plain, {plain_epochs} epochs: {plain_seconds:.0f} s, perplexity {goal:.1f}", flush=True)

    for epochs in count(1):
        network = copy.deepcopy(start)
        network.hyper = replace(start.hyper, epochs=epochs)
        started = time.perf_counter()
        trainer = Trainer(network, train, np.random.default_rng(0), Group())
        for epoch in range(1, epochs + 1):
            trainer.epoch(epoch, progress=lambda done: None)
        seconds = time.perf_counter() - started
        reached = Metrnn(network).log_probabilities(valid).perplexity()
        print(f"ours, {epochs} epochs: {seconds:.0f} s, perplexity {reached:.1f}", flush=True)
        if reached <= goal or seconds > plain_seconds:
            break
    print(f"{plain_seconds / seconds:.1f} times as fast" if reached <= goal else "not reached")


def scoring_rate() -> None:
    """Prints scoring's arithmetic rate beside that of a large matrix product.

    The rate does not depend on the weights, so the network is not trained.
    """
    train, valid, _ = r52()
    network = new_network(train, MetrnnHyperparameters(start_iterations=0), Runtime())
    model = Metrnn(network)
    square = torch.randn(2048, 2048)
    rivals = {
        "scoring": lambda: model.log_probabilities(valid),
        "product": lambda: [square @ square for _ in range(10)],
    }
    seconds = in_turns(rivals, 5)

    # Only the products of the output and the cell count as scoring's work.
    weights = network.embedding.numel() + sum(p.numel() for p in network.cell.parameters())
    positions = len(valid.words) + len(valid)
    scoring = 2 * weights * positions / np.array(seconds["scoring"])
    product = 10 * 2 * len(square) ** 3 / np.array(seconds["product"])
    print(
        f"scoring {np.median(scoring) / 1e9:.0f} GFLOP/s, matrix product "
        f"{np.median(product) / 1e9:.0f} GFLOP/s: {np.median(scoring / product):.0%}"
    )


if __name__ == "__main__":
    if "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    torch.set_num_threads(THREADS)
    scoring_rate()
    epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    if epochs:
        training_time(epochs)
