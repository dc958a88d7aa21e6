"""How well the metadata audit finds swapped labels in R52's test documents.

    CLINTOPICS_DATA=... python benchmarks/audit.py FOLDER

It trains the default MeTRNN, and gives 5% of the documents the label of another, drawn at random.
"""

import os
import sys
from pathlib import Path

import numpy as np
from corpora import r52
from sklearn.metrics import roc_auc_score

from clintopics.models.checkpoints import Checkpoint
from clintopics.models.hyperparameters import MetrnnHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.metrnn.estimator import Metrnn
from clintopics.tasks.scoring.audit import IMPLAUSIBLE, log_ratios, under_each_value

SWAPPED, DRAWS = 0.05, 20


def main(folder: Path) -> None:
    train, valid, test = r52()
    runtime = Runtime(checkpoint=Checkpoint(folder / "audit"))
    model, _ = Metrnn.fit(train, valid, MetrnnHyperparameters(topics=52), runtime)
    likelihoods = under_each_value(model, test, slice(0, 52), train.word_counts())
    true = test.metadata.argmax(axis=1)
    generator, areas, named, listed = np.random.default_rng(0), [], [], []
    for _ in range(DRAWS):
        recorded, swapped = true.copy(), generator.permutation(len(true)) < SWAPPED * len(true)
        recorded[swapped] = [generator.choice(true[true != label]) for label in true[swapped]]
        ratios = log_ratios(likelihoods, recorded)
        areas.append(roc_auc_score(swapped, ratios.max(axis=1)))
        named.append((ratios.argmax(axis=1) == true)[swapped].mean())
        listed.append([(ratios.max(axis=1) > IMPLAUSIBLE)[n].mean() for n in (swapped, ~swapped)])
    print(f"AUROC {np.mean(areas):.3f} ({min(areas):.3f} to {max(areas):.3f} in {DRAWS} draws)")
    print(f"the likelier value is the true one for {np.mean(named):.0%} of the swapped")
    print("it lists {:.0%} of the swapped, and {:.1%} of the rest".format(*np.mean(listed, axis=0)))


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
