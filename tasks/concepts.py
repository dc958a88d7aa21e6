"""Tells which of a corpus's words and phrases are medical concepts, by the run's mentions."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl

from clintopics.models.notes import Phrase, Reals
from clintopics.schemas.settings import CleanSettings
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.arrays import UNKNOWN_ID
from clintopics.tasks.workspace.run_folder import RunFolder

_LEAST_SHARE = 0.25  # of a lone word's uses that must be mentions, for it to have their group


class Concepts:
    """What the mentions of the training notes say about the modelled terms.

    Attributes:
        groups: The commonest group of each word or phrase that is an affirmed mention.
        mention_shares: For each word, the share of its uses that lie inside any mention.
    """

    def __init__(self, run: RunFolder, clean: CleanSettings) -> None:
        vocabulary = run.scan("vocabulary").collect()
        self._word_ids = dict(vocabulary.select("word", "word_id").iter_rows())
        self._finder = WordFinder(clean)

        votes: dict[Phrase, Counter[str]] = defaultdict(Counter)
        in_mentions = np.zeros(len(vocabulary))
        for phrase, group, count in _affirmed_mentions(run).iter_rows():
            ids = self.word_ids(phrase)
            np.add.at(in_mentions, list(ids), count)
            if ids and UNKNOWN_ID not in ids:
                votes[ids][group] += count

        lone_uses = vocabulary["count"].to_numpy().copy()
        for words, count in run.scan("phrases").select("words", "count").collect().iter_rows():
            np.subtract.at(lone_uses, [self._word_ids[word] for word in words], count)
        self.groups = {
            ids: groups.most_common(1)[0][0]
            for ids, groups in votes.items()
            if len(ids) > 1 or groups.total() >= _LEAST_SHARE * lone_uses[ids[0]]
        }
        shares = in_mentions / vocabulary["count"].to_numpy().clip(1)
        is_negation = vocabulary["word"].str.starts_with("no_").to_numpy()
        self.mention_shares: Reals = np.where(is_negation, 1, shares.clip(max=1))

    def word_ids(self, phrase: str) -> Phrase:
        """Returns a standard wording as the ids of its words."""
        words = self._finder.find(phrase)
        return tuple(self._word_ids.get(word.word, UNKNOWN_ID) for word in words)


def _affirmed_mentions(run: RunFolder) -> pl.DataFrame:
    training = run.scan("corpus").filter(split="train").select("note_id")
    mentions = run.scan("mentions").filter(~pl.col("negated"), ~pl.col("hypothetical"))
    counts = mentions.join(training, on="note_id", how="semi").group_by("phrase", "group").len()
    return counts.sort("phrase", "group").collect(engine="streaming")
