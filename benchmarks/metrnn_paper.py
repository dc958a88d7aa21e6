"""The MeTRNN paper's Table II, and the default MeTRNN beside it. Every score is causal.

    CLINTOPICS_DATA=... python benchmarks/metrnn_paper.py FOLDER [PART...]

The parts are table, default, additions, 20ng and mtsamples; by default all.
They take hours.
"""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from corpora import Splits, mtsamples, newsgroups, r52, splits
from scipy.special import entr
from trials import Result, print_table, results

from clintopics.models.analysis import coherence
from clintopics.models.analysis.ranking import top_terms
from clintopics.models.hyperparameters import HYPERPARAMETERS
from clintopics.models.interface import Runtime
from clintopics.models.metrnn.estimator import Metrnn

Case = dict[str, Any]  # a model's name, and its settings

# Each method's test perplexity in the paper, on R52 at 64 units.
PUBLISHED = {
    ("GRU", "rnn", "gru", None): 163.04,
    ("LSTM", "rnn", "lstm", None): 154.26,
    ("cRNN(T)", "crnn", "rnn", "topics"): 146.36,
    ("cRNN(F)", "crnn", "rnn", "metadata"): 134.57,
    ("cRNN(T+F)", "crnn", "rnn", "both"): 137.22,
    ("cGRU(T)", "crnn", "gru", "topics"): 118.79,
    ("cGRU(F)", "crnn", "gru", "metadata"): 115.38,
    ("cGRU(T+F)", "crnn", "gru", "both"): 118.34,
    ("cLSTM(T)", "crnn", "lstm", "topics"): 119.46,
    ("cLSTM(F)", "crnn", "lstm", "metadata"): 117.58,
    ("cLSTM(T+F)", "crnn", "lstm", "both"): 127.09,
    ("TopicGRU", "topicrnn", "gru", None): 117.32,
    ("TopicLSTM", "topicrnn", "lstm", None): 121.29,
    ("MeTGRU", "metrnn", "gru", None): 108.29,
    ("MeTLSTM", "metrnn", "lstm", None): 107.25,
}
PAPER = {"profile": "paper"}
TABLE = {
    method: PAPER | {"name": name, "cell": cell} | ({"features": features} if features else {})
    for method, name, cell, features in PUBLISHED
}
# The default model with one of our additions taken away.
WITHOUT: dict[str, Case] = {
    "Nothing": {},
    "The pointer": {"pointer": 0},
    "Its echo and distance terms": {"echo": False},
    "Tied embeddings": {"tied": False},
    "Dropout": {"dropout": 0.0},
    "Weight decay": {"weight_decay": 0.0},
    "Training on θ of the earlier words": {"prefix_training": False},
    "The topics' start, the bag losses and the blend": {"start_iterations": 0, "bag_weight": 0.0},
    "Metadata": {"name": "topicrnn"},
    "Topics and metadata": {"name": "rnn"},
}
FULL_SIZE: dict[str, Case] = {
    "Default": {},
    "No topics or metadata": WITHOUT["Topics and metadata"],
    "No dropout": WITHOUT["Dropout"],
    "Untied embeddings": WITHOUT["Tied embeddings"],
}
MAIN_METHODS = {"LSTM": TABLE["LSTM"], "MeTLSTM": TABLE["MeTLSTM"], "Default": {}}
# A corpus, what its cases share, and the cases. Topics number as the labels do, as in the paper.
PARTS: dict[str, tuple[str, Case, dict[str, Case]]] = {
    "table": ("r52", {"topics": 52, "hidden": 64, "epochs": 5}, TABLE),
    "default": ("r52", {"topics": 52}, FULL_SIZE),
    "additions": ("r52", {"topics": 52, "hidden": 128, "epochs": 5}, WITHOUT),
    "20ng": ("20ng", {"topics": 20, "hidden": 128, "epochs": 2}, MAIN_METHODS),
    "mtsamples": ("mtsamples", {"topics": 40, "hidden": 128, "epochs": 5}, MAIN_METHODS),
}
COLUMNS = {
    "valid": ".1f",
    "test": ".1f",
    "best epoch": "d",
    "test at mean θ": ".1f",
    "topics in use": ".0f",
    "topics a note": ".1f",
    "npmi": ".3f",
}


def trial(corpus: Callable[[], Splits], case: Case) -> Result:
    """Trains one case on the corpus, and returns its row of the table."""
    train, valid, test = corpus()
    kind = HYPERPARAMETERS[case.get("name", "metrnn")]
    given = {key: value for key, value in case.items() if key != "name"}
    settings = kind(**kind.with_profile(given))
    model, history = Metrnn.fit(train, valid, settings, Runtime())
    epoch, best = min(history.curves["valid_perplexity"], key=lambda point: point[1])
    found = {"valid": best, "test": model.log_probabilities(test).perplexity(), "best epoch": epoch}
    if model.network.recognition is not None:
        theta = model.topic_proportions(valid)
        shown = np.arange(train.vocabulary_size) > 0  # all but <unk>
        words = [ids.tolist() for ids, _ in top_terms(model.word_weights(), shown, coherence.TOP)]
        windows = coherence.WordWindows(words, coherence.NPMI_WINDOW, train.vocabulary_size)
        for notes in (train, valid):
            windows.add(notes.words, notes.word_starts)
        found |= {
            "test at mean θ": model.log_probabilities(test, mean_theta=True).perplexity(),
            "topics in use": np.exp(entr(theta.mean(axis=0)).sum()),
            "topics a note": np.exp(entr(theta).sum(axis=1).mean()),
            "npmi": np.mean([score for score in windows.npmi() if score is not None]),
        }
    return found | {"curves": history.curves, "words per second": history.words_per_second}


def main(folder: Path, parts: list[str]) -> None:
    """Runs the trials of each part that the folder has no result for, and prints its table."""
    readers = {"r52": r52, "20ng": newsgroups, "mtsamples": lambda: splits(mtsamples(folder))}
    published = {method: figure for (method, *_), figure in PUBLISHED.items()}
    for part in parts:
        corpus, shared, cases = PARTS[part]
        read = cache(readers[corpus])
        trials = {name: partial(trial, read, shared | case) for name, case in cases.items()}
        rows = []
        for name, found in results(folder / "metrnn" / part, trials).items():
            row = [name]
            for column, style in COLUMNS.items():
                row.append(format(found[column], style) if column in found else "")
            if part == "table":
                row.append(published.get(name, ""))
            rows.append(row)
        print(f"{part}: {corpus}, {shared}")
        print_table(["", *COLUMNS, *(["paper"] if part == "table" else [])], rows)


if __name__ == "__main__":
    if not sys.argv[1:] or set(sys.argv[2:]) - set(PARTS) or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:] or list(PARTS))
