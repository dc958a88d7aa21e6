"""Labels each topic by what it is about, and marks those that are about nothing but reporting."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from clintopics.models.notes import CONDITIONS, Mask, Phrase, Reals
from clintopics.tasks.concepts import Concepts

_MOST_TERMS = 3
_LEAST_SCORE = 0.15  # of the first term's; a lesser one is filler
_SIDES = {"left", "right", "bilateral", "sided"}
# How well a term of each group names a topic.
_FITNESS = {"disorder": 4.0, "finding": 3.0, "procedure": 2.5, "drug": 2.0, "organism": 2.0}
_FITNESS_OF_OTHER_MENTIONS = 1.0
_FITNESS_OF_PLAIN_WORDS = 0.25
_SPECIFICITY = 0.5  # the power of the share of a term's uses that are in the topic

# A topic is of style if few of its words are in mentions, and it has no condition of its own.
_STYLE_MENTIONS = 0.4  # of the corpus's share of words in mentions
_STYLE_CONDITION = 0.03  # of the topic's words


def label_topics(
    masses: Reals,
    terms: Sequence[Phrase],
    labels: Sequence[str],
    concepts: Concepts,
    is_style: Mask,
) -> list[str]:
    """Returns for each topic up to three terms that share no word, the most telling first.

    `masses` [topics, terms] are the uses of each word or phrase as a whole. "Left arm pain" and
    "right arm pain" count as "arm pain". A topic of style is labelled by its plain words too.
    """
    columns = defaultdict(list)
    for column, label in enumerate(labels):
        columns[" ".join(word for word in label.split() if word not in _SIDES)].append(column)
    columns.pop("", None)
    wordings = list(columns)
    uses = np.stack([masses[:, same].sum(axis=1) for same in columns.values()], axis=1)
    fitness = [max(_fitness(terms[one], concepts) for one in same) for same in columns.values()]
    scores = uses * (uses / uses.sum(axis=0).clip(1e-300)) ** _SPECIFICITY
    scores *= np.where(is_style[:, None], 1, fitness)
    return [_label(row, wordings) for row in scores]


def are_style(
    word_weights: Reals, masses: Reals, terms: Sequence[Phrase], concepts: Concepts
) -> Mask:
    """Marks the topics of mere reporting style, such as "called, office, advised"."""
    sizes = word_weights.sum(axis=1).clip(1e-300)
    in_mentions = word_weights @ concepts.mention_shares
    has_words = word_weights.any(axis=1)
    has_few_mentions = in_mentions / sizes < _STYLE_MENTIONS * in_mentions.sum() / sizes.sum()
    is_condition = [concepts.groups.get(term) in CONDITIONS for term in terms]
    largest_condition = masses[:, is_condition].max(axis=1, initial=0)
    return np.asarray(has_words & has_few_mentions & (largest_condition / sizes < _STYLE_CONDITION))


def _fitness(term: Phrase, concepts: Concepts) -> float:
    if term not in concepts.groups:
        return _FITNESS_OF_OTHER_MENTIONS if len(term) > 1 else _FITNESS_OF_PLAIN_WORDS
    return _FITNESS.get(concepts.groups[term], _FITNESS_OF_OTHER_MENTIONS)


def _label(scores: Reals, wordings: list[str]) -> str:
    chosen: list[str] = []
    used: set[str] = set()
    for term in np.argsort(-scores, kind="stable"):
        if len(chosen) == _MOST_TERMS or scores[term] <= _LEAST_SCORE * scores.max():
            break
        words = wordings[term].split()
        if used.isdisjoint(words):
            chosen.append(wordings[term])
            used.update(words)
    return ", ".join(chosen) or "(empty)"
