"""Chooses the terms that the report lists for each topic, and the topics that its search gives.

A term is a word or a phrase of the corpus, and is known by its number in `Terms`. A term's *uses*
in a topic are how many of its occurrences the model expects to belong to that topic.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, combinations, pairwise

import numpy as np
from scipy import sparse

from clintopics.models.interface import Model
from clintopics.models.notes import Ints, Phrase, Reals
from clintopics.tasks.counting.population import incidence
from clintopics.tasks.execution.workers import map_in_threads
from clintopics.tasks.report.groups import GROUPS, Words
from clintopics.tasks.workspace.arrays import Corpus
from clintopics.tasks.workspace.run_folder import RunFolder

# How some phrases begin, and each one's ending with its uses.
Continuation = tuple[str, list[tuple[str, int]]]

_SLIDER_POSITIONS = np.linspace(0, 1, 6)  # the values of λ at which terms are ranked
_MOST_HOMES = 3  # topics given for a term
_LEAST_HOME_SHARE = 0.05  # of a term's uses
_MOST_BEGINNINGS = 8  # for a topic
_MOST_ENDINGS = 5  # for a beginning


class Terms:
    """Numbers the terms: first the words that may be shown, and then the corpus's phrases.

    `groups` is what `term_groups` returns, and `forms` what `written_forms` returns.
    """

    def __init__(
        self, run: RunFolder, groups: dict[Words, int], forms: list[tuple[str, Words]]
    ) -> None:
        corpus = Corpus(run)
        self._run = run
        self._corpus = corpus
        words = corpus.vocabulary.filter("shown")
        phrases = run.scan("phrases").collect()
        spellings: list[Words] = [(word,) for word in words["word"]]
        spellings += [tuple(phrase) for phrase in phrases["words"].to_list()]
        term_of_spelling = {spelling: term for term, spelling in enumerate(spellings)}

        # The number of words, which is also the number of the first phrase.
        self.word_count = len(words)
        # For each term: how it is shown, its count in the corpus, and its index into GROUPS.
        self.labels: list[str] = [*words["label"], *phrases["label"]]
        self.counts: Ints = np.array([*words["count"], *phrases["count"]], np.int64)
        self.groups = [groups.get(spelling, GROUPS.index("other")) for spelling in spellings]
        # Each written form, with the term that it stands for.
        self.aliases = [
            (form, term_of_spelling[spelling])
            for form, spelling in forms
            if spelling in term_of_spelling
        ]

        ids, starts = corpus.word_ids(phrases["words"])
        self._phrases: list[Phrase] = [tuple(ids[a:b].tolist()) for a, b in pairwise(starts)]
        self._word_ids = words["word_id"].to_numpy()
        self._corpus_size = int(corpus.vocabulary["count"].sum())

    def in_notes(self, threads: int) -> sparse.csr_array:
        """Returns whether each note has each term, alone or inside a phrase: [notes, terms]."""
        spellings = [*((word,) for word in self._word_ids.tolist()), *self._phrases]
        numbers = {spelling: term for term, spelling in enumerate(spellings)}

        @cache
        def terms_in(phrase: Phrase) -> list[int]:
            pieces = (phrase[start:end] for start, end in combinations(range(len(phrase) + 1), 2))
            return [numbers[piece] for piece in pieces if piece in numbers]

        def in_shard(part: str) -> sparse.csr_array:
            _, notes = self._corpus.part(part)
            phrases, kinds = notes.distinct_phrases()
            held = list(map(terms_in, phrases))
            holders = np.repeat(np.arange(len(held)), list(map(len, held)))
            terms = np.fromiter(chain.from_iterable(held), np.int64)
            in_phrases = incidence(holders, terms, (len(phrases), len(numbers)))
            return incidence(notes.phrase_notes, kinds, (len(notes), len(phrases))) @ in_phrases

        shards = map_in_threads("report", in_shard, self._run.parts(), threads)
        return sparse.vstack(list(shards), "csr")

    def uses(self, model: Model) -> Reals:
        """Returns the uses [topics, terms] of every term under a model.

        A model may have phrases of its own. Those that the corpus lacks are left out, and a phrase
        of the corpus that the model lacks has no uses.
        """
        phrase_counts = self.counts[self.word_count :]
        model_phrases, model_uses = model.phrase_weights(self._phrases, phrase_counts)
        column_of_phrase = {phrase: column for column, phrase in enumerate(model_phrases)}
        # A phrase that the model lacks takes the last column, which is added here and is all 0.
        padded_uses = np.pad(model_uses, ((0, 0), (0, 1)))
        columns = [column_of_phrase.get(phrase, -1) for phrase in self._phrases]

        word_uses = model.word_weights()[:, self._word_ids] * self._corpus_size
        return np.hstack([word_uses, padded_uses[:, columns]])


@dataclass(frozen=True)
class Listing:
    """Lists the terms of one model's topics. It never gives a count that is under `least_uses`."""

    terms: Terms
    uses: Reals  # [topics, terms]
    least_uses: int
    shown: int  # the number of topics that the page has; the later rows of `uses` are hidden

    @cached_property
    def _total_uses(self) -> Reals:
        return np.asarray(self.uses.sum(axis=0))

    def candidates(self, topic: int, count: int) -> list[tuple[int, int, int]]:
        """Returns the terms that the page may list for a topic, with their uses here and in all.

        The page has a list of words and a list of phrases for each group, and ranks each by

            relevance = ln(uses in the topic) − (1 − λ) ln(uses in all topics)

        where a slider sets λ. This orders terms as the relevance of `ranking.top_terms` does. A
        term is a candidate if it is among the first `count` of its list for some λ.
        """
        uses = self.uses[topic]
        total_uses = self._total_uses
        eligible = np.flatnonzero(uses >= self.least_uses)
        groups = np.array(self.terms.groups)[eligible]
        is_phrase = eligible >= self.terms.word_count

        chosen: set[int] = set()
        for group in np.unique(groups):
            in_group = groups == group
            for listed in (eligible[in_group & is_phrase], eligible[in_group & ~is_phrase]):
                for weight in _SLIDER_POSITIONS:
                    relevance = np.log(uses[listed]) - (1 - weight) * np.log(total_uses[listed])
                    best = np.argsort(-relevance, kind="stable")[:count]
                    chosen.update(listed[best].tolist())
        return [(term, round(uses[term]), round(total_uses[term])) for term in sorted(chosen)]

    def homes(self) -> list[list[int]]:
        """Returns each term's *homes*: the topics that use it most, with their share of its uses.

        A term's list is flat, to keep the page small: [7, 80, 2, 15] means 80% in topic 7 and 15%
        in topic 2. The main topic is always given, unless it is hidden or no topic uses the term.
        """
        best_topics = np.argsort(-self.uses, axis=0, kind="stable")[:_MOST_HOMES]
        all_homes = []
        for uses, topics in zip(self.uses.T, best_topics.T.tolist(), strict=True):
            total = uses.sum()
            threshold = max(self.least_uses, _LEAST_HOME_SHARE * total)
            homes = []
            for rank, topic in enumerate(topics):
                if total and topic < self.shown and (rank == 0 or uses[topic] >= threshold):
                    homes += [topic, round(100 * uses[topic] / total)]
            all_homes.append(homes)
        return all_homes

    def continuations(self, topic: int) -> list[Continuation]:
        """Finds the topic's phrases that begin alike, and says how they go on.

        "coronary artery disease" and "coronary artery bypass" give the beginning "coronary artery"
        with the endings "disease" and "bypass". The most used come first.
        """
        uses = self.uses[topic]
        eligible = np.flatnonzero(uses >= self.least_uses)
        phrases = eligible[eligible >= self.terms.word_count]
        phrases_by_first_word = defaultdict(list)
        for term in sorted(phrases, key=lambda term: -uses[term]):
            words = self.terms.labels[term].split()
            phrases_by_first_word[words[0]].append((words, round(uses[term])))

        continuations = []
        for alike in phrases_by_first_word.values():
            wordings = [words for words, _ in alike]
            length = _common_beginning_length(wordings)
            if len(alike) > 1 and length > 0:
                beginning = " ".join(wordings[0][:length])
                endings = [(" ".join(words[length:]), count) for words, count in alike]
                continuations.append((beginning, endings[:_MOST_ENDINGS]))
        return continuations[:_MOST_BEGINNINGS]


def _common_beginning_length(wordings: list[list[str]]) -> int:
    """Counts the first words that all phrases share, but leaves each at least one as its ending."""
    longest = min(len(words) for words in wordings) - 1
    length = 0
    while length < longest and all(words[length] == wordings[0][length] for words in wordings):
        length += 1
    return length
