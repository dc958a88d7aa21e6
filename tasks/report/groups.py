"""Whether a term of the corpus is a disorder, a finding, a drug or a procedure."""

from collections import Counter, defaultdict

import polars as pl

from clintopics.schemas.settings import Settings
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.run_folder import RunFolder

Words = tuple[str, ...]

GROUPS = ("disorder", "finding", "drug", "procedure", "other")
_LEAST_SHARE = 0.1  # of a word's uses, that must be mentions of it alone


def term_groups(run: RunFolder, settings: Settings) -> dict[Words, int]:
    """Into GROUPS, by the commonest group of the mentions that read as the term or end with it."""
    finder = WordFinder(settings.clean)
    counted = run.scan("mentions").group_by("phrase", "group").agg(pl.len()).sort("phrase", "group")
    votes: dict[Words, Counter[str]] = defaultdict(Counter)
    for phrase, group, count in counted.collect().iter_rows():
        words = tuple(word.word for word in finder.find(phrase))
        votes[("_".join(["no", *words]),)][group] += count
        if group == "drug" and words[1:] and words[1][0].isdigit():  # its name, before a dose
            votes[words[:1]][group] += count
        for start in range(max(1, len(words) - 1)):
            votes[words[start:]][group] += count
    uses = dict(run.scan("vocabulary").select("word", "count").collect().iter_rows())
    return {
        words: GROUPS.index(group)
        for words, found in votes.items()
        for group, count in found.most_common(1)
        if group in GROUPS
        and words
        and (words[1:] or count >= _LEAST_SHARE * uses.get(words[0], 0))
    }
