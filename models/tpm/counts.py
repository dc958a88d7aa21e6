"""The data that all of TPM's parts exchange: numbered n-grams, their counts, and the priors.

A restaurant is a context, and a dish is a word after a context, that is an n-gram. Both are
numbered once before training, so that the samplers index arrays and never hash. With the words
a, b and c, the phrase "a b c" gives:

    dish  n-gram  restaurant  parent  previous
    0     a       0, the root
    1     b       0
    2     c       0
    3     a b     1, "a"      b       a
    4     b c     2, "b"      c       b
    5     a b c   3, "a b"    b c     a b

`parent` leads to the shorter context that Eq. 3 backs off to. `previous` leads back through the
words of a phrase, so the dish of a phrase's last word identifies the whole phrase.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from clintopics.models.notes import Ids, Ints, Mask, Notes, Phrase, Reals

# Contexts of more words than this share the last depth's discount and concentration.
MAX_DEPTH = 3


class Tree(NamedTuple):
    """The links between dishes and restaurants, as arrays that a kernel can read.

    Dish w is word w at the root, so a dish is below the root if `dish >= vocabulary_size`.
    """

    restaurant: Ids  # [dishes]
    parent: Ids  # [dishes]: the n-gram without its first word; -1 at the root
    previous: Ids  # [dishes]: the n-gram without its last word; -1 at the root
    word: Ids  # [dishes]: the n-gram's last word
    depth: Ids  # [restaurants]: the context's length, at most MAX_DEPTH
    vocabulary_size: int


class Ngrams:
    """Numbers every word, and every n-gram inside the given phrases, shortest first."""

    def __init__(self, phrases: Sequence[Phrase], vocabulary_size: int) -> None:
        longer = set()
        for phrase in phrases:
            for start in range(len(phrase)):
                for end in range(start + 2, len(phrase) + 1):
                    longer.add(phrase[start:end])
        ngrams: list[Phrase] = [(word,) for word in range(vocabulary_size)]
        ngrams += sorted(longer, key=lambda ngram: (len(ngram), ngram))
        contexts = list(dict.fromkeys(ngram[:-1] for ngram in ngrams))  # distinct, in order

        self.dishes = {ngram: number for number, ngram in enumerate(ngrams)}
        self.restaurants = {context: number for number, context in enumerate(contexts)}
        self.max_length = len(ngrams[-1])
        self.tree = Tree(
            restaurant=np.array([self.restaurants[ngram[:-1]] for ngram in ngrams], np.int32),
            parent=np.array([self.dishes.get(ngram[1:], -1) for ngram in ngrams], np.int32),
            previous=np.array([self.dishes.get(ngram[:-1], -1) for ngram in ngrams], np.int32),
            word=np.array([ngram[-1] for ngram in ngrams], np.int32),
            depth=np.array([min(len(context), MAX_DEPTH) for context in contexts], np.int32),
            vocabulary_size=vocabulary_size,
        )

    @classmethod
    def from_links(cls, previous: Ids, word: Ids) -> Self:
        """Rebuilds the n-grams from the two arrays of the tree that a saved model holds."""
        ngrams: list[Phrase] = []
        for previous_dish, last_word in zip(previous.tolist(), word.tolist(), strict=True):
            context = ngrams[previous_dish] if previous_dish >= 0 else ()
            ngrams.append((*context, last_word))
        vocabulary_size = int((previous < 0).sum())
        return cls(ngrams, vocabulary_size)

    def lengths(self) -> Ints:
        """Returns the number of words in each dish's n-gram."""
        return np.array([len(ngram) for ngram in self.dishes])

    def occurrences(self, phrases: Ids) -> Ints:
        """Counts how often each dish's n-gram occurs inside the phrases, given as dishes."""
        counts = np.bincount(phrases, minlength=len(self.dishes))
        lengths = self.lengths()
        # Every n-gram of a phrase is a suffix of one of its prefixes.
        for shorter in (self.tree.previous, self.tree.parent):
            for length in range(self.max_length, 1, -1):
                np.add.at(counts, shorter[lengths == length], counts[lengths == length])
        return counts


@dataclass(frozen=True)
class Counts:
    """A seating as a sorted list, with a row for each node and topic that has customers.

    This is the form in which a seating is saved, and passed between samplers. A node is a dish,
    or a restaurant in the result of `by_restaurant`.
    """

    node: Ids  # [rows]
    topic: Ids  # [rows]
    customers: Ids  # [rows]: c_uw
    tables: Ids  # [rows]: t_uw

    def by_restaurant(self, tree: Tree) -> "Counts":
        """Sums the counts over each restaurant's dishes, which gives c_u. and t_u. of Eq. 3."""
        restaurant, topic, rows = distinct_pairs(tree.restaurant[self.node], self.topic)
        return Counts(
            node=restaurant.astype(np.int32),
            topic=topic.astype(np.int32),
            customers=np.bincount(rows, self.customers, len(topic)).astype(np.int32),
            tables=np.bincount(rows, self.tables, len(topic)).astype(np.int32),
        )

    def to_arrays(self) -> dict[str, NDArray[np.int32]]:
        """Returns the columns under the names that models and checkpoints store."""
        return {
            "node": self.node,
            "topic": self.topic,
            "customers": self.customers,
            "tables": self.tables,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[np.int32]]) -> Self:
        """Reads the columns that `to_arrays` wrote."""
        return cls(arrays["node"], arrays["topic"], arrays["customers"], arrays["tables"])


def pool(samples: Sequence[Counts]) -> Counts:
    """Adds up several seatings."""
    columns = [sample.to_arrays() for sample in samples]
    rows = {name: np.concatenate([sample[name] for sample in columns]) for name in columns[0]}
    node, topic, pairs = distinct_pairs(rows["node"], rows["topic"])
    return Counts(
        node=node.astype(np.int32),
        topic=topic.astype(np.int32),
        customers=np.bincount(pairs, rows["customers"], len(node)).astype(np.int32),
        tables=np.bincount(pairs, rows["tables"], len(node)).astype(np.int32),
    )


NO_COUNTS = Counts(*np.zeros((4, 0), np.int32))


@dataclass(frozen=True)
class Priors:
    """The hyperparameters that training resamples."""

    alpha: Reals  # [K]: α
    discount: Reals  # [depths]: a
    concentration: Reals  # [depths]: b

    @property
    def topic_count(self) -> int:
        """The number of topics, K."""
        return len(self.alpha)

    def to_arrays(self) -> dict[str, Reals]:
        """Returns the priors under the names that models and checkpoints store."""
        return {"alpha": self.alpha, "discount": self.discount, "concentration": self.concentration}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Reals]) -> Self:
        """Reads what `to_arrays` wrote, as arrays or as lists from JSON."""
        return cls(
            alpha=np.asarray(arrays["alpha"]),
            discount=np.asarray(arrays["discount"]),
            concentration=np.asarray(arrays["concentration"]),
        )


@dataclass(frozen=True)
class Extras:
    """What we add to the paper's model. With the defaults, nothing is added."""

    samples: int = 1  # the counts are the sum of this many seatings, and Eq. 3 takes their mean
    alpha_factor: float = 1.0  # on α when θ is inferred, since CVB0 makes θ too sparse
    anchors: dict[Phrase, int] = field(default_factory=dict)  # see anchors.py
    seeded: dict[str, int] = field(default_factory=dict)  # the topics that users named


@dataclass(frozen=True)
class PhraseCorpus:
    """The training notes as a sampler reads them: each phrase is one dish."""

    ngrams: Ngrams
    dishes: Ids  # [phrases]
    note_starts: Ints  # [notes + 1]: into `dishes`
    word_count: int
    anchored: Mask  # [dishes]: the phrases that keep the topic that they start in

    @classmethod
    def from_phrases(cls, notes: Notes, anchors: Iterable[Phrase] = ()) -> Self:
        """Numbers the notes' phrases."""
        phrases, phrase_ids = notes.distinct_phrases()
        ngrams = Ngrams(phrases, notes.vocabulary_size)
        dishes = np.array([ngrams.dishes[phrase] for phrase in phrases], np.int32)
        anchored = np.zeros(len(ngrams.dishes), bool)
        anchored[[ngrams.dishes[phrase] for phrase in anchors if phrase in ngrams.dishes]] = True
        return cls(ngrams, dishes[phrase_ids], notes.note_starts, len(notes.words), anchored)

    @classmethod
    def from_words(cls, notes: Notes) -> Self:
        """Makes each word a phrase of its own, as LDA on words needs."""
        ngrams = Ngrams([], notes.vocabulary_size)
        anchored = np.zeros(notes.vocabulary_size, bool)
        return cls(ngrams, notes.words, notes.word_starts, len(notes.words), anchored)

    def log_normaliser(self, priors: Priors) -> float:
        """Sums log(C_d + Σ α) over all phrases, where C_d counts the note's other phrases.

        The samplers leave this denominator out of their weights, as it is the same in all topics.
        """
        sizes = np.diff(self.note_starts)
        sizes = sizes[sizes > 0]
        return float(sizes @ np.log(sizes - 1 + priors.alpha.sum()))


def distinct_pairs(first: Ids, second: Ids) -> tuple[Ints, Ints, Ints]:
    """Returns the sorted distinct pairs as two columns, and each given pair's row in them."""
    packed = first.astype(np.int64) << 32 | second
    distinct, rows = np.unique(packed, return_inverse=True)
    return distinct >> 32, distinct & 0xFFFFFFFF, rows
