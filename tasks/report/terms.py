"""What the report knows of terms: each topic's candidates for any relevance, and the search."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from clintopics.models.interface import Model
from clintopics.models.notes import Ints, Phrase, Reals
from clintopics.tasks.report.groups import GROUPS, Words
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

_SLIDER = np.linspace(0, 1, 6)
_TOPICS_A_TERM = 3
_CONTINUED, _CONTINUATIONS = 8, 5


class Terms:
    """The words that may be shown, and then the corpus's phrases."""

    def __init__(
        self, run: RunFolder, groups: dict[Words, int], forms: list[tuple[str, Words]]
    ) -> None:
        corpus, phrases = Corpus(run), run.scan("phrases").collect()
        words = corpus.vocabulary.filter("shown")
        ids, starts = corpus.word_ids(phrases["words"])
        self._words, self._total = (
            words["word_id"].to_numpy(),
            int(corpus.vocabulary["count"].sum()),
        )
        self._phrases: list[Phrase] = [tuple(p.tolist()) for p in np.split(ids, starts[1:])[:-1]]
        self.words = len(words)
        self.labels: list[str] = [*words["label"], *phrases["label"]]
        self.counts: Ints = np.array([*words["count"], *phrases["count"]], np.int64)
        keys = [*((word,) for word in words["word"]), *map(tuple, phrases["words"].to_list())]
        self.groups = [groups.get(key, len(GROUPS) - 1) for key in keys]
        terms = {key: term for term, key in enumerate(keys)}
        self.aliases = [(form, terms[words]) for form, words in forms if words in terms]

    def uses(self, model: Model) -> Reals:
        """[K, terms]. Phrases of a model's own that the corpus lacks are left out."""
        own, by_phrase = model.phrase_weights(self._phrases, self.counts[self.words :])
        columns = {phrase: column for column, phrase in enumerate(own)}
        padded = np.pad(by_phrase, ((0, 0), (0, 1)))
        chosen = padded[:, [columns.get(phrase, -1) for phrase in self._phrases]]
        return np.hstack([model.word_weights()[:, self._words] * self._total, chosen])


@dataclass(frozen=True)
class Listing:
    """A model's uses of the terms. A count under `least` is never given."""

    terms: Terms
    uses: Reals  # [K, terms]
    least: int

    @cached_property
    def _totals(self) -> Reals:
        return np.asarray(self.uses.sum(axis=0))

    def candidates(self, topic: int, count: int) -> list[list[int]]:
        """[term, uses, uses in all] of each kind and group's top terms, wherever the slider is."""
        uses, totals = self.uses[topic], self._totals
        enough = np.flatnonzero(uses >= self.least)
        lists = np.array(self.terms.groups)[enough] * 2 + (enough >= self.terms.words)
        chosen: set[int] = set()
        for some in (enough[lists == number] for number in np.unique(lists)):
            for weight in _SLIDER:
                relevance = np.log(uses[some]) - (1 - weight) * np.log(totals[some])
                chosen.update(some[np.argsort(-relevance, kind="stable")[:count]].tolist())
        return [[term, round(uses[term]), round(totals[term])] for term in sorted(chosen)]

    def homes(self) -> list[list[int]]:
        """For each term: topic, percentage, topic, ... Its main topic is always there."""
        best = np.argsort(-self.uses, axis=0, kind="stable")[:_TOPICS_A_TERM].T
        found = []
        for uses, topics in zip(self.uses.T, best.tolist(), strict=True):
            total = uses.sum()
            shown = [k for k in topics[1:] if uses[k] >= max(self.least, 0.05 * total)]
            pairs = ([k, round(100 * uses[k] / total)] for k in [topics[0], *shown] if total)
            found.append([number for pair in pairs for number in pair])
        return found

    def continuations(self, topic: int) -> list[Any]:
        """[beginning, [[ending, uses], ...]] where the topic's phrases begin alike."""
        uses, families = self.uses[topic], defaultdict(list)
        enough = np.flatnonzero(uses >= self.least)
        for term in sorted(enough[enough >= self.terms.words], key=lambda term: -uses[term]):
            words = self.terms.labels[term].split()
            families[words[0]].append((words, round(uses[term])))
        found = []
        for family in families.values():
            columns = list(zip(*(words for words, _ in family), strict=False))[:-1]
            shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
            if len(family) > 1 and shared:
                endings = [[" ".join(words[shared:]), count] for words, count in family]
                found.append([" ".join(family[0][0][:shared]), endings[:_CONTINUATIONS]])
        return found[:_CONTINUED]
