"""NPMI and C_v of 50 topics on MTSamples, beside gensim. Both start from lists of words.

pip install gensim
CLINTOPICS_DATA=... python benchmarks/coherence_speed.py FOLDER
"""

import os
import sys
from pathlib import Path

import polars as pl
from corpora import mtsamples
from gensim.corpora import Dictionary
from gensim.models import CoherenceModel
from measuring import in_turns

from clintopics.models.hyperparameters import TpmHyperparameters
from clintopics.models.interface import Runtime
from clintopics.models.tpm.model import Tpm
from clintopics.schemas.settings import Settings
from clintopics.tasks.evaluate.coherence import measure_coherence
from clintopics.tasks.evaluate.terms import topic_terms
from clintopics.tasks.workspace.arrays import Corpus


def main(folder: Path) -> None:
    run = mtsamples(folder)
    corpus, quick = Corpus(run), TpmHyperparameters(topics=50, iterations=20, start_iterations=100)
    model, _ = Tpm.fit(corpus.split("train"), corpus.split("valid"), quick, Runtime(threads=2))
    topics = topic_terms(corpus, run.scan("phrases").collect(), model, 10)
    reference = run.scan("corpus").filter(pl.col("split").is_in(["train", "valid"])).collect()
    texts = reference["words"].to_list()
    given = {"texts": texts, "dictionary": Dictionary(texts), "processes": 2}
    given["topics"] = [[term.words[0] for term in topic.words] for topic in topics]
    rivals = {
        "clintopics": lambda: measure_coherence(run, corpus, topics, Settings(threads=2)),
        "gensim": lambda: [
            CoherenceModel(coherence=c, **given).get_coherence() for c in ("c_npmi", "c_v")
        ],
    }
    rivals["clintopics"]()  # numba compiles, or loads its cache
    (ours,), (theirs,) = in_turns(rivals, 1).values()
    print(f"clintopics {ours:.2f} s, gensim {theirs:.1f} s: {theirs / ours:.0f} times as fast")


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
