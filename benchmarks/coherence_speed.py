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
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.evaluate.coherence import measure_coherence
from clintopics.tasks.evaluate.terms import topic_terms
from clintopics.tasks.workspace.arrays import Corpus


def main(folder: Path) -> None:
    """Trains topics in `folder`, and prints how long each library takes to score them."""
    run = mtsamples(folder)
    corpus = Corpus(run)
    quick = TpmHyperparameters(topics=50)
    model, _ = Tpm.fit(corpus.split("train"), corpus.split("valid"), quick, Runtime(threads=2))
    concepts = Concepts(run, Settings().clean)
    topics = topic_terms(corpus, run.scan("phrases").collect(), model, concepts, 10)

    reference = run.scan("corpus").filter(pl.col("split").is_in(["train", "valid"])).collect()
    texts = reference["words"].to_list()
    dictionary = Dictionary(texts)
    top_words = [[term.words[0] for term in topic.words] for topic in topics]

    def score_with_clintopics() -> None:
        measure_coherence(run, corpus, topics, Settings(threads=2))

    def score_with_gensim() -> None:
        for measure in ("c_npmi", "c_v"):
            CoherenceModel(
                topics=top_words, texts=texts, dictionary=dictionary, coherence=measure, processes=2
            ).get_coherence()

    score_with_clintopics()  # numba compiles, or loads its cache
    seconds = in_turns({"clintopics": score_with_clintopics, "gensim": score_with_gensim}, 1)
    ours = seconds["clintopics"][0]
    theirs = seconds["gensim"][0]
    print(f"clintopics {ours:.2f} s, gensim {theirs:.1f} s: {theirs / ours:.0f} times as fast")


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
