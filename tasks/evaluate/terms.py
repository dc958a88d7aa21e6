"""Lists what a model shows of each topic: its top words and phrases, and its label."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from clintopics.models.analysis.ranking import top_terms
from clintopics.models.interface import Model
from clintopics.models.notes import Mask, Phrase, Reals
from clintopics.tasks.concepts import Concepts
from clintopics.tasks.evaluate.labels import are_style, label_topics
from clintopics.tasks.workspace.arrays import UNKNOWN_ID, Corpus

_NEGLIGIBLE_SHARE = 0.0009  # of a topic: the most that its lightest words, left out, add up to


@dataclass(frozen=True)
class Term:
    """A word or a phrase in one topic's list."""

    label: str  # as it is shown
    ids: Phrase
    words: list[str]
    weight: float  # its share among the topic's terms of its kind


@dataclass(frozen=True)
class Topic:
    """A topic's top terms, the best first."""

    words: list[Term]
    phrases: list[Term]
    label: str
    is_style: bool


def topic_terms(
    corpus: Corpus, phrases: pl.DataFrame, model: Model, concepts: Concepts, count: int
) -> list[Topic]:
    """Returns each topic's `count` top words and phrases. `phrases` is the run's table."""
    vocabulary = corpus.vocabulary
    word_labels = vocabulary["label"].to_list()
    single_words: list[Phrase] = [(word,) for word in range(len(vocabulary))]
    shown = vocabulary["shown"].to_numpy()
    word_masses = model.word_weights()
    top_words = _top_terms(corpus, word_masses, single_words, word_labels, shown, count)

    ids, starts = corpus.word_ids(phrases["words"])
    corpus_phrases = [tuple(ids[start:end].tolist()) for start, end in pairwise(starts)]
    corpus_labels = dict(zip(corpus_phrases, phrases["label"], strict=True))
    # Some baselines find phrases of their own, which are labelled word by word.
    model_phrases, uses = model.phrase_weights(corpus_phrases, phrases["count"].to_numpy())
    labels = [
        corpus_labels.get(phrase) or " ".join(word_labels[word] for word in phrase)
        for phrase in model_phrases
    ]
    known = np.array([UNKNOWN_ID not in phrase for phrase in model_phrases], bool)
    masses = uses / int(vocabulary["count"].sum())
    top_phrases = _top_terms(corpus, masses, list(model_phrases), labels, known, count)
    if not top_words:  # a plain language model
        return []

    lone_masses = word_masses.copy()
    for column, phrase in enumerate(model_phrases):
        for word in phrase:
            lone_masses[:, word] -= masses[:, column]
    whole_masses = np.hstack([lone_masses.clip(0) * shown, masses * known])
    terms = [*single_words, *model_phrases]
    is_style = are_style(word_masses, whole_masses, terms, concepts)
    topic_labels = label_topics(whole_masses, terms, [*word_labels, *labels], concepts, is_style)
    columns = zip(top_words, top_phrases, topic_labels, is_style.tolist(), strict=True)
    return [Topic(*own) for own in columns]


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


def _top_terms(
    corpus: Corpus, masses: Reals, terms: list[Phrase], labels: list[str], shown: Mask, count: int
) -> list[list[Term]]:
    """Returns each topic's best terms among the `shown`. `masses` is [topics, terms]."""
    vocabulary = corpus.vocabulary["word"].to_list()
    lists = []
    for best, weights in top_terms(masses, shown, count):
        listed = []
        for term, weight in zip(best, weights, strict=True):
            words = [vocabulary[word] for word in terms[term]]
            listed.append(Term(labels[term], terms[term], words, float(weight)))
        lists.append(listed)
    return lists
