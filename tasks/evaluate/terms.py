"""Lists what a model shows: each topic's top words and phrases, and each metadata value's words."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from clintopics.models.analysis.ranking import lifted_terms, top_terms
from clintopics.models.interface import Model
from clintopics.models.notes import Mask, Phrase, Reals
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus

_LABEL_TERMS = 3
_LABEL_PHRASE_SHARE = 0.1  # of the top word's mass, for a phrase to name its topic
_NEGLIGIBLE_SHARE = 0.0009  # of a topic: the most that its lightest words, left out, add up to


@dataclass(frozen=True)
class Term:
    """A word or a phrase in one topic's list."""

    label: str  # as it is shown
    ids: Phrase
    words: list[str]
    weight: float  # its share among the topic's terms of its kind
    mass: float  # its uses in this topic, as a share of the corpus's words


@dataclass(frozen=True)
class Topic:
    """A topic's top terms, the best first."""

    words: list[Term]
    phrases: list[Term]

    @property
    def label(self) -> str:
        """Three terms that share no word. Phrases come first, unless they are too rare."""
        least_mass = _LABEL_PHRASE_SHARE * max((word.mass for word in self.words), default=0)
        candidates = [phrase for phrase in self.phrases if phrase.mass >= least_mass] + self.words
        labels: list[str] = []
        used: set[int] = set()
        for term in candidates:
            if len(labels) < _LABEL_TERMS and used.isdisjoint(term.ids):
                labels.append(term.label)
                used.update(term.ids)
        return ", ".join(labels) or "(empty)"


def topic_terms(corpus: Corpus, phrases: pl.DataFrame, model: Model, count: int) -> list[Topic]:
    """Returns each topic's `count` top words and phrases. `phrases` is the run's table."""
    vocabulary = corpus.vocabulary
    word_labels = vocabulary["label"].to_list()
    single_words: list[Phrase] = [(word,) for word in range(len(vocabulary))]
    shown = vocabulary["shown"].to_numpy()
    top_words = _top_terms(corpus, model.word_weights(), single_words, word_labels, shown, count)

    ids, starts = corpus.word_ids(phrases["words"])
    corpus_phrases = [tuple(ids[start:end].tolist()) for start, end in pairwise(starts)]
    corpus_labels = dict(zip(corpus_phrases, phrases["label"], strict=True))
    # Some baselines find phrases of their own, which are labelled word by word.
    model_phrases, uses = model.phrase_weights(corpus_phrases, phrases["count"].to_numpy())
    labels = [
        corpus_labels.get(phrase) or " ".join(word_labels[word] for word in phrase)
        for phrase in model_phrases
    ]
    shown = np.array([UNKNOWN_ID not in phrase for phrase in model_phrases], bool)
    masses = uses / int(vocabulary["count"].sum())
    top_phrases = _top_terms(corpus, masses, list(model_phrases), labels, shown, count)
    return [Topic(*lists) for lists in zip(top_words, top_phrases, strict=True)]


def topic_words(model: Model, topic_ids: list[int]) -> pl.DataFrame:
    """Returns the rows of `topic_words`: each topic's words, the heaviest first."""
    masses = model.word_weights()  # [topics, words]
    weights = masses / np.maximum(masses.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    order = np.argsort(-weights, axis=1, kind="stable")
    weights = np.take_along_axis(weights, order, axis=1)
    from_here_on = np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]
    topics, places = np.nonzero(from_here_on > _NEGLIGIBLE_SHARE)
    return pl.DataFrame(
        {
            "topic_id": np.array(topic_ids, np.int32)[topics],
            "word_id": order[topics, places],
            "weight": weights[topics, places],
        }
    )


def metadata_terms(corpus: Corpus, model: Model, count: int) -> Iterator[dict[str, Any]]:
    """Yields the rows of `metadata_terms`: the `count` words that each value lifts most."""
    weights = model.metadata_weights()
    if weights is None or not corpus.encoding.fields:
        return
    vocabulary = corpus.vocabulary
    word_counts = vocabulary["count"].to_numpy() * vocabulary["shown"].to_numpy()
    uses = np.asarray(corpus.split("train").metadata.sum(axis=0), np.float64)
    for field, columns in corpus.encoding.spans():
        if field.labelled:
            # The last two columns, for other and missing values, count but are not listed.
            values = field.levels
            logits = weights[columns]
            prevalence = uses[columns] / uses[columns].sum()
        elif field.kind == "numeric" and field.centre:
            values = ["high", "low"]
            logits = np.array([weights[columns.start], -weights[columns.start]])
            prevalence = np.array([0.5, 0.5])
        else:
            continue
        if not values or np.count_nonzero(prevalence) < 2:
            continue
        lists = lifted_terms(logits, prevalence, word_counts, count)
        for value, (words, lifts) in zip(values, lists, strict=False):
            terms = zip(vocabulary["label"][words], lifts, strict=True)
            for rank, (term, lift) in enumerate(terms, 1):
                yield {
                    "field": field.name,
                    "value": value,
                    "rank": rank,
                    "term": term,
                    "log_lift": lift,
                }


def _top_terms(
    corpus: Corpus, masses: Reals, terms: list[Phrase], labels: list[str], shown: Mask, count: int
) -> list[list[Term]]:
    """Returns each topic's best terms among the `shown`. `masses` is [topics, terms]."""
    vocabulary = corpus.vocabulary["word"].to_list()
    lists = []
    for topic, (best, weights) in enumerate(top_terms(masses, shown, count)):
        listed = []
        for term, weight in zip(best, weights, strict=True):
            words = [vocabulary[word] for word in terms[term]]
            listed.append(
                Term(labels[term], terms[term], words, float(weight), masses[topic, term])
            )
        lists.append(listed)
    return lists
