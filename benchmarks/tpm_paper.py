"""The TPM paper's Figures 3 and 4 and Table 1, on MTSamples.

    CLINTOPICS_DATA=... python benchmarks/tpm_paper.py FOLDER

It draws FOLDER/tpm-paper.png. Fifty topics get three seeds, and the other numbers one.
"""

import os
import sys
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from corpora import mtsamples, splits
from matplotlib.figure import Figure
from trials import Result, print_table, results

from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.models.interface import Runtime, model_class
from clintopics.schemas.settings import Settings
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.evaluate.coherence import measure_coherence
from clintopics.tasks.evaluate.terms import topic_terms
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "TPM": ("tpm", {"candidates": 1.6}),
    "LDA on words": ("lda", {}),
    "LDA on phrases": ("lda", {"unit": "phrase"}),
    "PhraseLDA": ("topmine", {"mine": False}),
    "ToPMine": ("topmine", {}),
    "TNG": ("tng", {}),
}
# At 50 topics only: how much is owed to the start.
CONTROLS = {
    "TPM, plain LDA start": ("tpm", {"profile": "paper"}),
    "LDA on words, TPM's start": ("lda", {"start_iterations": 300}),
    "PhraseLDA, TPM's start": ("topmine", {"mine": False, "start_iterations": 300}),
}
SEEDS = {50: 3, 25: 1, 100: 1}
SCORES = {
    "perplexity": ".0f",
    "npmi": ".3f",
    "c_v": ".3f",
    "phrase_npmi": ".3f",
    "diversity": ".2f",
}
DASHES = {
    "completion-of-phrases": "-",
    "completion-of-words": "--",
    "completion-of-whole-phrases": "-.",
}
SAMPLES = ("coronary", "colon", "knee")

Runs = dict[tuple[str, int], list[Result]]  # by method and number of topics


def settings_of(method: str, topics: int) -> Any:
    name, changes = (METHODS | CONTROLS)[method]
    kind = HYPERPARAMETERS[name]
    return kind(topics=topics, **kind.with_profile(changes))


def trial(run: RunFolder, method: str, topics: int, seed: int) -> Result:
    """Trains one method, and returns its scores, its curve and its top terms."""
    train, valid, test = splits(run)
    corpus = Corpus(run)
    settings = settings_of(method, topics)
    model, history = model_class(settings.name).fit(train, valid, settings, Runtime(seed=seed))
    concepts = Concepts(run, Settings().clean)
    terms = topic_terms(corpus, run.scan("phrases").collect(), model, concepts, 10)
    found = measure_coherence(run, corpus, terms, Settings(threads=1))
    return {
        "protocol": model.protocol,
        "perplexity": model.log_probabilities(test).perplexity(),
        "diversity": found.diversity,
        **{
            key: fmean(s for s in scores if s is not None) for key, scores in found.by_topic.items()
        },
        "curve": history.curves["valid_perplexity"],
        "words": [[term.label for term in topic.words] for topic in terms],
        "phrases": [[term.label for term in topic.phrases] for topic in terms],
    }


def draw(runs: Runs, file: Path) -> None:
    """Draws perplexity by sweep, and perplexity and coherence by the number of topics."""
    figure = Figure((13, 3.9), dpi=100, layout="constrained")
    by_sweep, *by_topics = figure.subplots(1, 4)
    counts = sorted(SEEDS)
    for method, marker in zip(METHODS, "os^vDP", strict=True):
        style = {"marker": marker, "markersize": 4, "linewidth": 2.5 if method == "TPM" else 1}
        # Only lines of one dash compare in perplexity. TPM's begins after the sweeps of its start.
        style["linestyle"] = DASHES.get(runs[method, 50][0]["protocol"], ":")
        start = settings_of(method, 50).start_iterations
        sweeps, perplexities = zip(*runs[method, 50][0]["curve"], strict=True)
        by_sweep.plot([start + sweep for sweep in sweeps], perplexities, label=method, **style)
        for axes, score in zip(by_topics, ("perplexity", "npmi", "c_v"), strict=True):
            axes.plot(counts, [fmean(r[score] for r in runs[method, k]) for k in counts], **style)
    by_sweep.set(title="Validation perplexity, 50 topics", xlabel="Sweeps")
    for axes, title in zip(by_topics, ("Test perplexity", "NPMI", "C_v"), strict=True):
        axes.set(title=title, xlabel="Topics", xticks=counts)
    figure.legend(loc="outside lower center", ncols=len(METHODS), frameon=False)
    figure.savefig(file)


def print_samples(runs: Runs) -> None:
    """Prints the top phrases of the topic that ranks each sample word highest, for seed 0."""

    def sample(found: Result, word: str) -> str:
        ranks = [words.index(word) if word in words else len(words) for words in found["words"]]
        topic = ranks.index(min(ranks))
        listed = word in found["words"][topic]
        return ", ".join(found["phrases"][topic][:5]) if listed else "(no topic)"

    methods = "TPM", "LDA on phrases", "ToPMine", "TNG"
    print_table(
        ["", *SAMPLES], ([m, *(sample(runs[m, 50][0], w) for w in SAMPLES)] for m in methods)
    )


def main(folder: Path) -> None:
    """Runs the trials that are still missing, and prints and draws all results."""
    run = mtsamples(folder)
    cases = [(m, k, seed) for k, seeds in SEEDS.items() for seed in range(seeds) for m in METHODS]
    cases += [(method, 50, seed) for method in CONTROLS for seed in range(SEEDS[50])]
    found = results(folder / "tpm", {str(case): partial(trial, run, *case) for case in cases})
    runs = {(m, k): [found[str((m, k, seed))] for seed in range(SEEDS[k])] for m, k, _ in cases}
    print_table(
        ["topics", "method", "protocol", *SCORES, "npmi by seed"],
        (
            [topics, method, some[0]["protocol"]]
            + [format(fmean(r[score] for r in some), style) for score, style in SCORES.items()]
            + [", ".join(f"{r['npmi']:.3f}" for r in some)]
            for (method, topics), some in runs.items()
        ),
    )
    print_samples(runs)
    draw(runs, folder / "tpm-paper.png")


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
