"""Trains the built-in tagger, and writes tasks/phrases/data/tagger.safetensors.

    CLINTOPICS_DATA=... python scripts/train_tagger.py

docs/tagger.md names the corpora. Each marks only some kinds of phrases, under labels of its own. So
every token gets the set of our labels that its corpus allows, and the loss rewards their summed
probability. Of MACCROBAT and BC5CDR, the half that benchmarks/extraction.py holds out is not read,
nor is a quarter of the rest, on which the tagger's thresholds were chosen.
"""

import gzip
import hashlib
import json
import os
from bisect import bisect_left, bisect_right
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import spacy
import torch
from numpy.typing import NDArray
from safetensors.numpy import save_file
from torch import Tensor, nn

from clintopics.tasks.phrases.rules import read_rules, split_list
from clintopics.tasks.phrases.tagger import GROUPS, LABELS, LAYERS, ROWS, WEIGHTS, features
from clintopics.tasks.phrases.tokenizer import NoteMaker

WIDTH = 64
WINDOW = 64  # tokens
BATCH = 64  # windows
EPOCHS = 5
DROPOUT = 0.2
WORD_DROPOUT = 0.3  # so that it learns to go by a word's parts and neighbours

PROBLEM = ("disorder", "finding")
OUTSIDE = "outside"
ANYTHING = (OUTSIDE, *GROUPS)


class Corpus(NamedTuple):
    file: str
    groups: dict[str, tuple[str, ...]]  # what each of its types may be
    unmarked: tuple[str, ...]  # the groups that it does not mark
    repeats: int  # in an epoch; more for those that are most like notes


def umls_groups() -> dict[str, tuple[str, ...]]:
    """T033, "finding", also holds words such as "results", so it decides nothing."""
    listed = read_rules("groups")
    groups: dict[str, tuple[str, ...]] = {
        label: PROBLEM if group in PROBLEM else (group,)
        for group in GROUPS
        for label in split_list(listed[group])
    }
    return groups | {"T033": (OUTSIDE, *PROBLEM), "T116": (OUTSIDE, "drug", "procedure")}


def others(*marked: str) -> tuple[str, ...]:
    return tuple(group for group in GROUPS if group not in marked)


CORPORA = [
    Corpus(
        "gold/maccrobat",
        {
            "Disease_disorder": ("disorder",),
            "Sign_symptom": ("finding",),
            "Medication": ("drug",),
            "Diagnostic_procedure": ("procedure",),
            "Therapeutic_procedure": ("procedure", "device"),
            "Biological_structure": ("anatomy",),
            **dict.fromkeys(["History", "Family_history", "Coreference"], ANYTHING),
            "Detailed_description": ANYTHING,
        },
        unmarked=(),
        repeats=5,
    ),
    Corpus("gold/bc5cdr", {"Chemical": ("drug",), "Disease": PROBLEM}, others("drug", *PROBLEM), 1),
    Corpus("training/medmentions", umls_groups(), unmarked=(), repeats=1),
    Corpus(
        "training/ncbi_disease",
        dict.fromkeys(["SpecificDisease", "Modifier", "DiseaseClass", "CompositeMention"], PROBLEM),
        others("disorder"),
        repeats=1,
    ),
    Corpus(
        "training/chia",
        {
            "Condition": PROBLEM,
            "Drug": ("drug",),
            "Procedure": ("procedure",),
            "Measurement": ("procedure", "finding"),
            "Device": ("device",),
            **dict.fromkeys(["Observation", "Non-query-able", "Non-representable"], ANYTHING),
            **dict.fromkeys(["Post-eligibility", "Pregnancy_considerations"], ANYTHING),
        },
        unmarked=("anatomy",),
        repeats=1,
    ),
    Corpus("training/drugtemist", {"FARMACO": ("drug",)}, others("drug"), repeats=1),
    Corpus(
        "training/psytar",
        dict.fromkeys(["ADR", "WD", "SSI", "DI"], PROBLEM),
        others(*PROBLEM),
        repeats=1,
    ),
]


class Network(nn.Module):
    """What `tagger.Tagger` computes."""

    def __init__(self) -> None:
        super().__init__()
        self.embeddings = nn.EmbeddingBag(ROWS, WIDTH, mode="sum", sparse=True)
        nn.init.normal_(self.embeddings.weight, std=0.05)
        self.layers = nn.ModuleList(nn.Linear(3 * WIDTH, WIDTH) for _ in range(LAYERS))
        self.output = nn.Linear(WIDTH, LABELS)

    def forward(self, rows: Tensor) -> Tensor:
        """Takes each token's rows [windows, tokens, features], and returns the labels' scores."""
        flat = rows.flatten(0, 1)
        kept = (torch.rand(flat.shape) > DROPOUT / 2).float()
        kept[:, :2] = (torch.rand(len(flat), 1) > WORD_DROPOUT).float()
        if not self.training:
            kept.fill_(1 - DROPOUT / 2)
        state = self.embeddings(flat, per_sample_weights=kept).unflatten(0, rows.shape[:2])
        for layer in self.layers:
            thinned = nn.functional.dropout(state, DROPOUT, self.training)
            padded = nn.functional.pad(thinned, (0, 0, 1, 1))
            window = torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], dim=2)
            state = state + layer(window).relu()
        scores: Tensor = self.output(state)
        return scores

    def arrays(self) -> dict[str, NDArray[np.float16]]:
        """Returns the weights as `tagger.Tagger` multiplies with them."""
        weights = {name: tensor.detach() for name, tensor in self.named_parameters()}
        weights["embeddings"] = weights.pop("embeddings.weight") * (1 - DROPOUT / 2)
        weights["output.weight"] = weights["output.weight"].T
        for layer in range(LAYERS):
            of_neighbours = weights[f"layers.{layer}.weight"].T.split(WIDTH)
            weights[f"layers.{layer}.weight"] = torch.cat(of_neighbours, dim=1)
        return {name: tensor.contiguous().half().numpy() for name, tensor in weights.items()}


@cache
def labels_of(groups: tuple[str, ...], places: tuple[int, ...]) -> NDArray[np.bool_]:
    """Returns which labels these groups have at a phrase's first (0) or further (1) tokens."""
    labels = np.zeros(LABELS, bool)
    for group in groups:
        if group == OUTSIDE:
            labels[0] = True
        else:
            labels[[1 + 2 * GROUPS.index(group) + place for place in places]] = True
    return labels


def read(corpus: Corpus) -> tuple[Tensor, Tensor]:
    """Returns the rows and the allowed labels of all of a corpus's tokens."""
    make_note = NoteMaker(spacy.blank("en"))
    rows_of = cache(features)
    rows = []
    allowed = []
    with gzip.open(Path(os.environ["CLINTOPICS_DATA"], f"{corpus.file}.jsonl.gz"), "rt") as file:
        for example in map(json.loads, file):
            text = example["text"]
            first, second, *_ = hashlib.sha256(text.encode()).digest()
            if corpus.file.startswith("gold/") and (first % 2 or second % 4 == 0):
                continue
            note = make_note(text)
            labels = np.tile(labels_of((OUTSIDE, *corpus.unmarked), (0, 1)), (len(note.tokens), 1))
            for span in sorted(example["spans"], key=lambda span: span["start"] - span["end"]):
                groups = corpus.groups.get(span["type"].split(",")[0])
                start = bisect_right(note.end_offsets, span["start"])
                end = bisect_left(note.start_offsets, span["end"])
                if groups and start < end:  # an inner span comes later, and wins
                    labels[start:end] = labels_of(groups, (0, 1) if OUTSIDE in groups else (1,))
                    labels[start] = labels_of(groups, (0,))
            rows += map(rows_of, note.tokens)
            allowed.append(labels)
    all_rows = torch.tensor(rows * corpus.repeats)
    all_allowed = torch.tensor(np.concatenate(allowed * corpus.repeats))
    return all_rows, all_allowed


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # so that it repeats exactly
    rows, allowed = map(torch.cat, zip(*map(read, CORPORA), strict=True))
    network = Network()
    optimisers = [
        torch.optim.Adagrad(
            network.embeddings.parameters(), lr=0.1, initial_accumulator_value=1e-8
        ),
        torch.optim.Adam([*network.layers.parameters(), *network.output.parameters()], lr=0.003),
    ]
    schedules = [torch.optim.lr_scheduler.LinearLR(one, 1, 0.1, EPOCHS - 1) for one in optimisers]
    for epoch in range(EPOCHS):
        starts = torch.randint(len(rows) - WINDOW, (len(rows) // WINDOW,))
        losses = []
        for batch in starts.split(BATCH):
            positions = batch[:, None] + torch.arange(WINDOW)
            log_probabilities = network(rows[positions]).log_softmax(dim=2)
            of_allowed = log_probabilities.masked_fill(~allowed[positions], -1e9)
            loss = -of_allowed.logsumexp(dim=2).mean()
            network.zero_grad()
            loss.backward()
            for optimiser in optimisers:
                optimiser.step()
            losses.append(loss.item())
        for schedule in schedules:
            schedule.step()
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f} on {len(rows):,} tokens", flush=True)
    save_file(network.arrays(), WEIGHTS)


if __name__ == "__main__":
    main()
