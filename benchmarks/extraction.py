"""Scores the built-in phrase extraction against public annotations.

    CLINTOPICS_DATA=... python benchmarks/extraction.py [tuning|held-out]

A hash of each text puts it in one half. Rules are developed on the tuning half only.
"""

import gzip
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.phrases.extractor import Extractor

Row = dict[str, Any]
Span = tuple[int, int]

HALVES = ("tuning", "held-out")
MACCROBAT_TYPES = {
    "Diagnostic_procedure",
    "Sign_symptom",
    "Biological_structure",
    "Disease_disorder",
    "Medication",
    "Therapeutic_procedure",
}


def extracted(name: str, half: str, extractor: Extractor) -> Iterator[tuple[Row, list[Row]]]:
    with gzip.open(Path(os.environ["CLINTOPICS_DATA"], f"gold/{name}.jsonl.gz"), "rt") as file:
        for row in map(json.loads, file):
            if HALVES[hashlib.sha256(row["text"].encode()).digest()[0] % 2] == half:
                yield row, extractor.extract(row["text"], row["text"]).mentions


def overlaps(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def report(name: str, precise: list[bool], recalled: list[bool]) -> None:
    precision, recall = sum(precise) / len(precise), sum(recalled) / len(recalled)
    f1 = 2 * precision * recall / (precision + recall)
    print(f"{name:20} F1 {f1:.3f}  precision {precision:.3f}  recall {recall:.3f}")


def exact(name: str, documents: list[tuple[set[Span], list[Row]]]) -> None:
    precise, recalled = [], []
    for gold, mentions in documents:
        found = {(m["concept_start"], m["concept_end"]) for m in mentions}
        precise += [span in gold for span in found]
        recalled += [span in found for span in gold]
    report(name, precise, recalled)


def maccrobat(half: str, extractor: Extractor) -> None:
    documents = [
        ({(s["start"], s["end"]) for s in row["spans"] if s["type"] in MACCROBAT_TYPES}, mentions)
        for row, mentions in extracted("maccrobat", half, extractor)
    ]
    precise, recalled = [], []
    for gold, mentions in documents:
        found = [(m["start"], m["end"]) for m in mentions]
        precise += [any(overlaps(span, other) for other in gold) for span in found]
        recalled += [any(overlaps(span, other) for other in found) for span in gold]
    report("MACCROBAT overlap", precise, recalled)
    exact("MACCROBAT exact", documents)


def bc5cdr(half: str, extractor: Extractor) -> None:
    groups = ("disorder", "finding", "drug")
    documents = [
        (
            {(span["start"], span["end"]) for span in row["spans"]},
            [m for m in mentions if m["group"] in groups],
        )
        for row, mentions in extracted("bc5cdr", half, extractor)
    ]
    exact("BC5CDR exact", documents)


def negation(half: str, extractor: Extractor) -> None:
    rows, outcomes = 0, []
    for row, mentions in extracted("context", half, extractor):
        rows += 1
        span = row["start"], row["end"]
        if over := [m["negated"] for m in mentions if overlaps((m["start"], m["end"]), span)]:
            outcomes.append((row["negated"], any(over)))
    report(
        "Negation",
        [gold for gold, found in outcomes if found],
        [found for gold, found in outcomes if gold],
    )
    print(f"{'':20} over {len(outcomes) / rows:.1%} of {rows} rows")


if __name__ == "__main__":
    chosen = sys.argv[1] if len(sys.argv) > 1 else "held-out"
    if chosen not in HALVES or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    pipeline = Extractor(PhrasesSettings())
    for score in (maccrobat, bc5cdr, negation):
        score(chosen, pipeline)
