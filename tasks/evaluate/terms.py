"""What a model shows: its topics' top words and phrases, and each metadata value's words."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from clintopics.models.analysis.ranking import lifted_terms, top_terms
from clintopics.models.interface import Model
from clintopics.models.notes import Phrase, Reals
from clintopics.schemas.metadata import FieldEncoding
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus

_LABEL_TERMS = 3
_LABEL_PHRASE_SHARE = 0.1  # of the top word's weight, for a phrase to name its topic


@dataclass(frozen=True)
class Term:
    label: str
    ids: Phrase
    words: list[str]
    weight: float  # among the topic's terms of its kind
    mass: float  # the share of the corpus's words


@dataclass(frozen=True)
class Topic:
    words: list[Term]
    phrases: list[Term]

    @property
    def label(self) -> str:
        """Phrases first, unless they are too rare to speak for the topic; no word twice."""
        floor = _LABEL_PHRASE_SHARE * max((word.mass for word in self.words), default=0)
        chosen: list[Term] = []
        for term in [*(p for p in self.phrases if p.mass >= floor), *self.words]:
            if len(chosen) < _LABEL_TERMS and all(set(term.ids).isdisjoint(c.ids) for c in chosen):
                chosen.append(term)
        return ", ".join(term.label for term in chosen) or "(empty)"


def topic_terms(corpus: Corpus, phrases: pl.DataFrame, model: Model, count: int) -> list[Topic]:
    vocabulary = corpus.vocabulary
    words, labels = vocabulary["word"].to_list(), vocabulary["label"].to_list()
    ids, starts = corpus.word_ids(phrases["words"])
    known = [tuple(ids[start:end].tolist()) for start, end in pairwise(starts)]
    counts = phrases["count"].to_numpy()

    def listed(
        weights: Reals, shown: Any, terms: list[Phrase], names: list[str]
    ) -> list[list[Term]]:
        return [
            [
                Term(names[i], terms[i], [words[w] for w in terms[i]], float(p), weights[topic, i])
                for i, p in zip(best, probabilities, strict=True)
            ]
            for topic, (best, probabilities) in enumerate(top_terms(weights, shown, count))
        ]

    single: list[Phrase] = [(word,) for word in range(len(words))]
    own, uses = model.phrase_weights(known, counts)
    written = dict(zip(known, phrases["label"], strict=True))
    names = [written.get(phrase) or " ".join(labels[word] for word in phrase) for phrase in own]
    readable = np.array([UNKNOWN_ID not in phrase for phrase in own], bool)
    by_word = listed(model.word_weights(), vocabulary["shown"].to_numpy(), single, labels)
    by_phrase = listed(uses / int(vocabulary["count"].sum()), readable, list(own), names)
    return [Topic(*lists) for lists in zip(by_word, by_phrase, strict=True)]


def metadata_terms(corpus: Corpus, model: Model, count: int) -> Iterator[dict[str, Any]]:
    weights = model.metadata_weights()
    if weights is None or not corpus.encoding.fields:
        return
    uses = np.asarray(corpus.split("train").metadata.sum(axis=0), np.float64)
    vocabulary = corpus.vocabulary
    for field, columns in corpus.encoding.spans():
        values, logits, prevalence = _values(field, weights[columns], uses[columns])
        if not values or np.count_nonzero(prevalence) < 2:
            continue
        counts = vocabulary["count"].to_numpy() * vocabulary["shown"].to_numpy()
        ranked = lifted_terms(logits, prevalence, counts, count)
        for value, (words, lifts) in zip(values, ranked, strict=False):
            for rank, (term, lift) in enumerate(
                zip(vocabulary["label"][words], lifts, strict=True), 1
            ):
                yield {
                    "field": field.name,
                    "value": value,
                    "rank": rank,
                    "term": term,
                    "log_lift": lift,
                }


def _values(field: FieldEncoding, weights: Reals, uses: Reals) -> tuple[list[str], Reals, Reals]:
    """The values to show; and logits and prevalence for those, then for pooled and missing ones."""
    if field.labelled:
        return field.levels, weights, uses / uses.sum()
    if field.kind == "numeric" and field.centre:
        return ["high", "low"], np.array([weights[0], -weights[0]]), np.array([0.5, 0.5])
    return [], weights, uses
