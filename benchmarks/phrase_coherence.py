"""Why `phrase_npmi` is negative on short notes: is it the lists of phrases, or the measure?

    CLINTOPICS_DATA=... python benchmarks/phrase_coherence.py FOLDER

It counts the pairs among TPM's top phrases on VAERS, and among the same dealt out at random.
"""

import os
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
from corpora import splits
from topic_quality import vaers
from trials import print_table

from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.tpm.model import Tpm
from clintopics.schemas.settings import CleanSettings
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.evaluate.terms import topic_terms
from clintopics.tasks.workspace.arrays import Corpus


def pairs_in(lists: list[list[str]], texts: pl.Series) -> list[str]:
    """Returns a row of the table. Phrases and texts are words with a space around each."""
    has = {one: texts.str.contains(one, literal=True).to_numpy() for row in lists for one in row}
    pairs = [(a, b) for row in lists for a, b in combinations(row, 2) if a not in b and b not in a]
    joint = np.array([np.mean(has[a] & has[b]) for a, b in pairs])
    chance = np.array([has[a].mean() * has[b].mean() for a, b in pairs])
    meet = joint > 0
    npmi = np.full(len(pairs), -1.0)
    npmi[meet] = np.log(joint[meet] / chance[meet]) / -np.log(joint[meet])
    return [
        f"{npmi.mean():.2f}",
        f"{np.mean(~meet):.0%}",
        f"{np.mean(chance[~meet] * len(texts) < 1):.0%}",
        f"{npmi[meet].mean():.2f}",
        f"{joint.sum() / chance.sum():.1f}",
    ]


def main(folder: Path) -> None:
    run = vaers(folder, 2002)
    train, valid, _ = splits(run)
    model, _ = Tpm.fit(train, valid, TpmHyperparameters(topics=50), Runtime())
    concepts = Concepts(run, CleanSettings())
    topics = topic_terms(Corpus(run), run.scan("phrases").collect(), model, concepts, 10)
    lists = [[f" {' '.join(term.words)} " for term in topic.phrases] for topic in topics]
    shuffled = np.random.default_rng(0).permutation([one for row in lists for one in row])
    dealt = [row.tolist() for row in np.array_split(shuffled, len(lists))]

    notes = run.scan("corpus").filter(pl.col("split").is_in(["train", "valid"])).collect()
    texts = " " + notes["words"].list.join(" ") + " "
    header = [
        "",
        "NPMI",
        "never meet",
        "of those, expected under once",
        "NPMI if they meet",
        "lift",
    ]
    print_table(header, [["TPM", *pairs_in(lists, texts)], ["random", *pairs_in(dealt, texts)]])


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
