"""Scores the built-in phrase extraction against public annotations.

    CLINTOPICS_DATA=... python benchmarks/extraction.py [tuning|held-out] [SETTING=VALUE ...]

A hash of each text holds out half of each data set, or a third of each file of notes. Rules are
developed, and the tagger is trained, on the rest alone. The settings are those of `phrases`, with
their values as JSON.
"""

import gzip
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from clintopics.schemas.settings import PhrasesSettings
from clintopics.tasks.phrases.extractor import Extractor

Example = dict[str, Any]  # a text with its annotations
Mention = dict[str, Any]
Span = tuple[int, int]  # start and end offsets

HALVES = ("tuning", "held-out")
MACCROBAT_TYPES = {
    "Diagnostic_procedure",
    "Sign_symptom",
    "Biological_structure",
    "Disease_disorder",
    "Medication",
    "Therapeutic_procedure",
}
DETERMINER = re.compile(r"(?i)(?:an?|the|his|her|their|my|any|some|this|these)\s+")
BC5CDR_GROUPS = ("disorder", "finding", "drug")  # it annotates only diseases and chemicals


class Score:
    """Collects hits and misses, and prints their precision, recall and F1."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.found_is_right: list[bool] = []  # an item for each thing that was found
        self.gold_is_found: list[bool] = []  # an item for each thing that is annotated

    def add_exact(self, gold: set[Span], mentions: list[Mention]) -> None:
        """Adds a text in which a concept counts only if it has exactly an annotated span."""
        self.add_spans(gold, {(one["concept_start"], one["concept_end"]) for one in mentions})

    def add_spans(self, gold: set[Span], found: set[Span]) -> None:
        """Adds a text in which a span counts only if it is exactly an annotated one."""
        self.found_is_right += [span in gold for span in found]
        self.gold_is_found += [span in found for span in gold]

    def add_overlapping(self, gold: set[Span], mentions: list[Mention]) -> None:
        """Adds a text in which a mention counts if it overlaps an annotated span."""
        found = [span_of(mention) for mention in mentions]
        for span in found:
            self.found_is_right.append(any(overlap(span, other) for other in gold))
        for span in gold:
            self.gold_is_found.append(any(overlap(span, other) for other in found))

    def print(self) -> None:
        """Prints one line."""
        precision = sum(self.found_is_right) / len(self.found_is_right)
        recall = sum(self.gold_is_found) / len(self.gold_is_found)
        f1 = 2 * precision * recall / (precision + recall)
        print(f"{self.name:24} F1 {f1:.3f}  precision {precision:.3f}  recall {recall:.3f}")


def extract_all(
    name: str, half: str, extractor: Extractor
) -> Iterator[tuple[Example, list[Mention]]]:
    """Yields each example in one half of a data set, with the mentions found in its text."""
    path = Path(os.environ["CLINTOPICS_DATA"], f"gold/{name}.jsonl.gz")
    with gzip.open(path, "rt") as file:
        for line in file:
            example = json.loads(line)
            text = example["text"]
            first_byte = hashlib.sha256(text.encode()).digest()[0]
            is_held_out = first_byte % 3 == 0 if name.startswith("notes") else first_byte % 2 == 1
            if HALVES[is_held_out] == half:
                yield example, extractor.extract(text, text).mentions


def span_of(item: dict[str, Any]) -> Span:
    """Returns the span of a mention or an annotation."""
    return item["start"], item["end"]


def overlap(first: Span, second: Span) -> bool:
    """Tells whether two spans share a character."""
    return first[0] < second[1] and second[0] < first[1]


def score_maccrobat(half: str, extractor: Extractor) -> None:
    """Scores the mentions in case reports, by overlap and exactly."""
    overlapping = Score("MACCROBAT overlap")
    exact = Score("MACCROBAT exact")
    for example, mentions in extract_all("maccrobat", half, extractor):
        gold = {span_of(span) for span in example["spans"] if span["type"] in MACCROBAT_TYPES}
        overlapping.add_overlapping(gold, mentions)
        exact.add_exact(gold, mentions)
    overlapping.print()
    exact.print()


def score_bc5cdr(half: str, extractor: Extractor) -> None:
    """Scores the diseases and drugs in abstracts."""
    exact = Score("BC5CDR exact")
    for example, mentions in extract_all("bc5cdr", half, extractor):
        gold = {span_of(span) for span in example["spans"]}
        exact.add_exact(gold, [item for item in mentions if item["group"] in BC5CDR_GROUPS])
    exact.print()


def without_determiner(text: str, span: Span) -> Span:
    """Returns the span without a leading "a", "the", "his" or the like."""
    determiner = DETERMINER.match(text, *span)
    return determiner.end() if determiner else span[0], span[1]


def score_notes(name: str, half: str, extractor: Extractor) -> None:
    """Scores the mentions in clinical notes. Only the ward notes annotate body sites."""
    overlapping = Score(f"{name} overlap")
    exact = Score(f"{name} exact")
    for example, mentions in extract_all(name, half, extractor):
        gold = {span_of(span) for span in example["spans"]}
        if name == "notes-ward":
            exact.add_exact(gold, mentions)
        else:
            mentions = [one for one in mentions if one["group"] not in ("anatomy", "other")]
            trimmed = partial(without_determiner, example["text"])
            exact.add_spans(set(map(trimmed, gold)), {trimmed(span_of(one)) for one in mentions})
        overlapping.add_overlapping(gold, mentions)
    overlapping.print()
    exact.print()


def score_negation(half: str, extractor: Extractor) -> None:
    """Scores negation on sentences with one annotated concept each.

    A sentence counts only if a mention overlaps its concept. The share of those is printed too.
    """
    score = Score("Negation")
    examples = 0
    covered = 0
    for example, mentions in extract_all("context", half, extractor):
        examples += 1
        overlapping = [item for item in mentions if overlap(span_of(item), span_of(example))]
        if not overlapping:
            continue
        covered += 1
        found_negated = any(mention["negated"] for mention in overlapping)
        if found_negated:
            score.found_is_right.append(example["negated"])
        if example["negated"]:
            score.gold_is_found.append(found_negated)
    score.print()
    print(f"{'':24} over {covered / examples:.1%} of {examples} rows")


def meets(mention: Mention, expectation: str, value: Any) -> bool:
    """Tells whether a mention is as a sentence expects it."""
    if expectation == "phrase_contains":
        return value in mention["phrase"]
    if expectation == "phrase_lacks":
        return value not in mention["phrase"]
    return bool(value if expectation == "found" else mention[expectation] == value)


def score_sentences(extractor: Extractor) -> None:
    """Counts the hard sentences in which one word is read as expected. None is held out."""
    path = Path(os.environ["CLINTOPICS_DATA"], "../cases/sentences.jsonl")
    passed = []
    for case in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        text, expected = case["text"], case["expect"].items()
        start = text.index(case["word"])
        word = (start, start + len(case["word"]))
        mentions = extractor.extract(text, text).mentions
        found = [one for one in mentions if overlap(span_of(one), word)]
        if found:
            passed.append(any(all(meets(one, *item) for item in expected) for one in found))
        else:
            absent = [("found", False), ("present", False)]
            passed.append(all(item in absent or item[0] == "phrase_lacks" for item in expected))
    print(f"{'Hard sentences':24} {sum(passed)} of {len(passed)}")


def main(half: str, assignments: list[str]) -> None:
    """Prints all scores of one half."""
    pairs = (assignment.split("=", maxsplit=1) for assignment in assignments)
    extractor = Extractor(PhrasesSettings(**{key: json.loads(value) for key, value in pairs}))
    for name in ("notes-mtsamples", "notes-vaers", "notes-ward"):
        score_notes(name, half, extractor)
    score_maccrobat(half, extractor)
    score_bc5cdr(half, extractor)
    score_negation(half, extractor)
    score_sentences(extractor)


if __name__ == "__main__":
    chosen_half = sys.argv[1] if len(sys.argv) > 1 else "held-out"
    if chosen_half not in HALVES or "CLINTOPICS_DATA" not in os.environ:
        sys.exit(__doc__)
    main(chosen_half, sys.argv[2:])
