"""Judges topics against labels that people gave, beside those of other tools.

    pip install tomotopy==0.14.0
    python -m venv /tmp/peers && /tmp/peers/bin/pip install bertopic==0.17.4
    CLINTOPICS_DATA=... PEERS=/tmp/peers/bin/python \
        python benchmarks/topic_quality.py FOLDER CORPUS [METHOD...]

CORPUS is mtsamples, or vaers-YEAR for that year and the next. The methods are those of METHODS, by
default all. Each runs on one core with three seeds, and the script resumes. docs/benchmarks.md
defines the measures. Run `clintopics demo` first, or the first time includes compiling TPM.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from corpora import Splits, data, mtsamples, splits, text_stages, word_lists
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import StandardScaler
from trials import Result, print_table, results

from clintopics.models.analysis import coherence
from clintopics.models.analysis.matching import similarities
from clintopics.models.analysis.ranking import top_terms
from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.models.interface import Runtime, model_class
from clintopics.models.notes import Mask, Reals
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

SEEDS = (0, 1, 2)
PROBED_LABELS = 50
BERTOPIC_NOTES = 7_000


@dataclass
class Judged:
    """A corpus with its labels. Rows are the training notes, and then the held-out ones."""

    splits: Splits
    texts: list[str]
    labels: Mask  # [notes, labels], the commonest label first
    shown: Mask  # [V]
    topics: int

    @property
    def trained(self) -> int:
        return len(self.splits[0])

    def bags(self) -> sparse.csr_array:
        return sparse.vstack([notes.bags() for notes in self.splits], "csr")


class Fitted(NamedTuple):
    theta: Reals  # [notes, K]
    words: Reals  # [K, V]: proportional to P(topic, word)
    seconds: float  # of training
    perplexity: float | None = None


# The corpora


def vaers(folder: Path, year: int) -> RunFolder:
    paths = [data(f"vaers/{one}VAERSData.zip") for one in (year, year + 1)]
    return text_stages(folder / f"vaers-{year}", {"input.paths": paths})


def meddra_terms(year: int) -> pl.DataFrame:
    """Returns `note_id, label` from the symptom tables of that year and the next."""
    tables = []
    for one in (year, year + 1):
        with zipfile.ZipFile(data(f"vaers/{one}VAERSData.zip")) as archive:
            content = archive.read(f"{one}VAERSSYMPTOMS.csv").decode("latin-1")
        tables.append(pl.read_csv(content.encode(), infer_schema=False))
    terms = pl.concat(tables).unpivot(pl.selectors.matches(r"^SYMPTOM\d$"), index="VAERS_ID")
    return terms.select(note_id="VAERS_ID", label="value").drop_nulls().unique()


def specialties(run: RunFolder) -> pl.DataFrame:
    """Returns `note_id, label`. A text has each specialty under which a copy of it is filed."""
    table = pl.read_csv(data("mtsamples/mtsamples.csv.gz"))
    table = table.select(text="transcription", label="medical_specialty")
    notes = run.scan("notes").select("note_id", pl.col("text").str.strip_chars()).collect()
    return notes.join(table.select(pl.all().str.strip_chars()).unique(), on="text").drop("text")


def note_ids(run: RunFolder) -> pl.DataFrame:
    """Returns the `row` and the `note_id` of the notes, in the order of `splits`."""
    corpus = Corpus(run)
    names = ("train", "valid", "test")
    parts = [corpus.part(part, name)[0].select("note_id") for name in names for part in run.parts()]
    return pl.concat(parts).with_row_index("row")


def read(folder: Path, name: str) -> Judged:
    if name == "mtsamples":
        run = mtsamples(folder)
        labels, least_notes, topics = specialties(run), 30, 45
    else:
        year = int(name.removeprefix("vaers-"))
        run = vaers(folder, year)
        labels, least_notes, topics = meddra_terms(year), 100, 50
    notes = note_ids(run)
    labels = labels.join(notes, on="note_id").group_by("label").agg("row", notes=pl.len())
    labels = labels.filter(pl.col("notes") >= least_notes).sort("notes", "label", descending=True)
    matrix = np.stack([np.isin(np.arange(len(notes)), rows) for rows in labels["row"]], axis=1)
    texts = notes.join(run.scan("notes").collect(), on="note_id", maintain_order="left")["text"]

    parts = splits(run)
    if name == "mtsamples":  # its only metadata is the label
        parts = tuple(replace(part, metadata=part.metadata[:, :0]) for part in parts)
    return Judged(
        parts, texts.to_list(), matrix, Corpus(run).vocabulary["shown"].to_numpy(), topics
    )


# The methods


def ours(name: str, given: dict[str, Any], corpus: Judged, seed: int) -> Fitted:
    train, valid, test = corpus.splits
    kind = HYPERPARAMETERS[name]
    settings = kind(**kind.with_profile({"topics": corpus.topics} | given))
    started = time.process_time()
    model, _ = model_class(name).fit(train, valid, settings, Runtime(seed=seed))
    seconds = time.process_time() - started
    theta = np.vstack([model.topic_proportions(notes) for notes in corpus.splits])
    return Fitted(theta, model.word_weights(), seconds, model.log_probabilities(test).perplexity())


def tomotopy_lda(corpus: Judged, seed: int) -> Fitted:
    """Runs 1,000 sweeps on our words, with α optimised as it does by default."""
    import tomotopy

    documents = [list(map(str, words)) for notes in corpus.splits for words in word_lists(notes)]
    model = tomotopy.LDAModel(k=corpus.topics, seed=seed)
    for words in filter(None, documents[: corpus.trained]):
        model.add_doc(words)
    started = time.process_time()
    model.train(1000, workers=1)
    seconds = time.process_time() - started
    words = np.zeros((corpus.topics, len(corpus.shown)))
    for topic, size in enumerate(model.get_count_by_topics()):
        words[topic, list(map(int, model.used_vocabs))] = size * model.get_topic_word_dist(topic)
    return Fitted(expected_theta(corpus.bags(), words, model.alpha), words, seconds)


def expected_theta(bags: sparse.csr_array, words: Reals, alpha: Reals) -> Reals:
    """Infers θ by EM. tomotopy's own θ is one sample, whose noise would count against it."""
    phi = (words / words.sum(axis=1, keepdims=True)).T + 1e-12  # [V, K]
    notes = np.repeat(np.arange(bags.shape[0]), np.diff(bags.indptr))
    theta = np.ones((bags.shape[0], len(alpha)))
    for _ in range(30):
        ratios = bags.astype(np.float64)
        ratios.data /= np.einsum("nk,nk->n", theta[notes], phi[bags.indices])
        theta = alpha + theta * (ratios @ phi)
    return theta / theta.sum(axis=1, keepdims=True)


def sklearn_nmf(corpus: Judged, seed: int) -> Fitted:
    """Factorises the sublinear tf-idf of our words."""
    bags = corpus.bags().astype(np.float64)
    bags.indices, bags.indptr = bags.indices.astype(np.int32), bags.indptr.astype(np.int32)
    x = TfidfTransformer(sublinear_tf=True).fit(bags[: corpus.trained]).transform(bags)
    started = time.process_time()
    model = NMF(corpus.topics, init="nndsvda", max_iter=400, random_state=seed)
    model.fit(x[: corpus.trained])
    seconds = time.process_time() - started
    masses = model.transform(x) * model.components_.sum(axis=1)
    theta = masses / masses.sum(axis=1, keepdims=True).clip(1e-12)
    shapes = model.components_ / model.components_.sum(axis=1, keepdims=True)
    return Fitted(theta, shapes * masses[: corpus.trained].sum(axis=0)[:, None], seconds)


def bertopic(corpus: Judged, seed: int) -> Fitted:
    """Clusters the texts' embeddings in bertopic_peer.py. Its topics are described by our words."""
    documents = [
        " ".join(f"w{word}" for word in words if corpus.shown[word])
        for notes in corpus.splits
        for words in word_lists(notes)
    ]
    sample = np.random.default_rng(0).permutation(corpus.trained)[:BERTOPIC_NOTES]
    job = (corpus.texts, documents, sample.tolist(), corpus.topics, len(corpus.shown), seed)
    with tempfile.NamedTemporaryFile(suffix=".npz") as result:
        command = [os.environ["PEERS"], Path(__file__).with_name("bertopic_peer.py"), result.name]
        subprocess.run(command, input=pickle.dumps(job), check=True)
        arrays = np.load(result.name)
        return Fitted(arrays["theta"], arrays["words"], float(arrays["seconds"]))


METHODS: dict[str, Callable[[Judged, int], Fitted]] = {
    "tpm": partial(ours, "tpm", {}),
    "tpm-paper": partial(ours, "tpm", {"profile": "paper"}),
    "tpm-61ebb82": partial(ours, "tpm", {"candidates": 1.6}),
    "metrnn": partial(ours, "metrnn", {}),
    "lda": tomotopy_lda,
    "nmf": sklearn_nmf,
    "bertopic": bertopic,
}


# The measures


def probe(corpus: Judged, theta: Reals) -> float:
    """Returns the mean held-out AP of ridge regressions from √θ to the commonest labels."""
    trained = corpus.trained
    labels = corpus.labels[:, :PROBED_LABELS]
    features = StandardScaler().fit(np.sqrt(theta[:trained])).transform(np.sqrt(theta))
    scores = Ridge(alpha=1).fit(features[:trained], labels[:trained]).predict(features[trained:])
    return mean_ap(labels[trained:], scores)


def alignment(corpus: Judged, theta: Reals) -> float:
    """Returns the mean held-out AP of each label's best topic in the training notes."""
    trained = corpus.trained
    ranks = np.arange(1, trained + 1)[:, None]
    precisions = []
    for shares in theta[:trained].T:
        hits = corpus.labels[np.argsort(-shares, kind="stable")]
        precisions.append((hits * hits.cumsum(axis=0) / ranks).sum(axis=0))
    return mean_ap(corpus.labels[trained:], theta[trained:, np.argmax(precisions, axis=0)])


def mean_ap(labels: Mask, scores: Reals) -> float:
    pairs = zip(labels.T, scores.T, strict=True)
    return float(np.mean([average_precision_score(one, own) for one, own in pairs if one.any()]))


def npmi(corpus: Judged, words: Reals) -> float:
    """Measures NPMI as a run does."""
    lists = [ids.tolist() for ids, _ in top_terms(words, corpus.shown, coherence.TOP)]
    windows = coherence.WordWindows(lists, coherence.NPMI_WINDOW, len(corpus.shown))
    for notes in corpus.splits[:2]:
        windows.add(notes.words, notes.word_starts)
    return float(np.mean([score for score in windows.npmi() if score is not None]))


def stability(seeds: list[Reals]) -> float:
    """Returns the mean similarity of the topics of two seeds, when paired at their best."""
    means = []
    for first, second in combinations(seeds, 2):
        similarity = similarities(first, second, np.arange(first.shape[1]))
        means.append(similarity[linear_sum_assignment(similarity, maximize=True)].mean())
    return float(np.mean(means))


def trial(corpus: Callable[[], Judged], method: str, seed: int, words_file: Path) -> Result:
    fitted = METHODS[method](corpus(), seed)
    np.save(words_file, fitted.words.astype(np.float32))
    return {
        "probe": probe(corpus(), fitted.theta),
        "alignment": alignment(corpus(), fitted.theta),
        "npmi": npmi(corpus(), fitted.words),
        "perplexity": fitted.perplexity,
        "seconds": fitted.seconds,
    }


def main(folder: Path, name: str, methods: list[str]) -> None:
    corpus = cache(partial(read, folder, name))
    kept = folder / "quality" / name
    styles = {"probe": ".3f", "alignment": ".3f", "npmi": ".3f", "perplexity": ".1f"}
    styles["seconds"] = ".0f"
    rows = []
    for method in methods:
        files = [kept / f"{method}-{seed}.npy" for seed in SEEDS]
        trials = {
            file.stem: partial(trial, corpus, method, seed, file)
            for seed, file in zip(SEEDS, files, strict=True)
        }
        means = pl.DataFrame(list(results(kept, trials).values())).mean().row(0, named=True)
        cells = [format(means[key], style) if means[key] else "" for key, style in styles.items()]
        rows.append([method, *cells, f"{stability(list(map(np.load, files))):.2f}"])
    print_table([name, *styles, "stability"], rows)


if __name__ == "__main__":
    if not sys.argv[2:] or set(sys.argv[3:]) - set(METHODS) or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:] or list(METHODS))
