"""The threaded and the torch sampler beside the exact one, on MTSamples at 50 topics.

CLINTOPICS_DATA=... python benchmarks/tpm_samplers.py FOLDER
"""

import os
import sys
from pathlib import Path
from statistics import fmean

from corpora import mtsamples

from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.tpm.model import Tpm
from clintopics.schemas.settings import Settings
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.evaluate.coherence import measure_coherence
from clintopics.tasks.evaluate.terms import topic_terms
from clintopics.tasks.workspace.arrays import Corpus

SWEEPS = {"profile": "paper", "candidates": 1.6, "start_iterations": 200, "iterations": 100}
# Each has a back end, threads and a number of seeds.
# A seed moves perplexity by about as much as a sampler may, so the quick ones get several.
SAMPLERS = {"exact": ("numba", 1, 6), "two threads": ("numba", 2, 6), "torch": ("torch", 2, 1)}


def main(folder: Path) -> None:
    """Trains with each sampler and several seeds, and prints perplexity and coherence."""
    run = mtsamples(folder)
    corpus = Corpus(run)
    phrases = run.scan("phrases").collect()
    concepts = Concepts(run, Settings().clean)
    train = corpus.split("train")
    valid = corpus.split("valid")
    for name, (backend, threads, seeds) in SAMPLERS.items():
        settings = TpmHyperparameters(topics=50, backend=backend, **SWEEPS)
        perplexities = []
        coherences = []
        for seed in range(seeds):
            model, _ = Tpm.fit(train, valid, settings, Runtime(seed=seed, threads=threads))
            found = measure_coherence(
                run, corpus, topic_terms(corpus, phrases, model, concepts, 10), Settings()
            )
            perplexities.append(model.log_probabilities(valid).perplexity())
            coherences.append(fmean(score for score in found.by_topic["npmi"] if score is not None))
        print(
            f"{name:12} validation perplexity {fmean(perplexities):.1f} "
            f"({min(perplexities):.1f} to {max(perplexities):.1f}), NPMI {fmean(coherences):.3f}",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
