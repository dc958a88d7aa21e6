"""Numbers every (context, word) pair of the known phrases, so that sampling needs no hashing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clintopics.models.notes import Ids, Ints, Phrase

# Contexts of more words than this share the last depth's discount and concentration.
DEEPEST = 3


class Tree(NamedTuple):
    """A dish is a word in a restaurant, that is after a context: an n-gram of some phrase.

    Dish w is word w at the root, which is restaurant 0. A dish comes after its parent.
    """

    restaurant: Ids  # [dishes]
    parent: Ids  # [dishes]: the same word after the context less its first word; -1 at the root
    previous: Ids  # [dishes]: the dish of the context's own last word; -1 at the root
    word: Ids  # [dishes]
    depth: Ids  # [restaurants]: the context's length, at most DEEPEST
    words: int


class Ngrams:
    def __init__(self, phrases: Sequence[Phrase], vocabulary_size: int) -> None:
        longer = {
            phrase[start:end]
            for phrase in phrases
            for start in range(len(phrase))
            for end in range(start + 2, len(phrase) + 1)
        }
        ordered: list[Phrase] = [(word,) for word in range(vocabulary_size)]
        ordered += sorted(longer, key=lambda ngram: (len(ngram), ngram))
        self.dishes: dict[Phrase, int] = {ngram: number for number, ngram in enumerate(ordered)}
        contexts = dict.fromkeys(ngram[:-1] for ngram in ordered)
        self.restaurants: dict[Phrase, int] = {context: n for n, context in enumerate(contexts)}
        self.tree = Tree(
            np.array([self.restaurants[ngram[:-1]] for ngram in ordered], np.int32),
            np.array([self.dishes.get(ngram[1:], -1) for ngram in ordered], np.int32),
            np.array([self.dishes.get(ngram[:-1], -1) for ngram in ordered], np.int32),
            np.array([ngram[-1] for ngram in ordered], np.int32),
            np.array([min(len(context), DEEPEST) for context in contexts], np.int32),
            vocabulary_size,
        )
        self.longest = len(ordered[-1])

    def uses(self, phrases: Ids) -> Ints:
        """How often each n-gram occurs inside these phrases, given by their last dishes."""
        uses = np.bincount(phrases, minlength=len(self.dishes))
        lengths = np.array([len(ngram) for ngram in self.dishes])
        for shorter in (self.tree.previous, self.tree.parent):
            for length in range(self.longest, 1, -1):
                np.add.at(uses, shorter[lengths == length], uses[lengths == length])
        return uses

    @classmethod
    def from_links(cls, previous: Ids, word: Ids) -> "Ngrams":
        ngrams: list[Phrase] = []
        for before, last in zip(previous.tolist(), word.tolist(), strict=True):
            ngrams.append((*ngrams[before], last) if before >= 0 else (last,))
        return cls(ngrams, int((previous < 0).sum()))
