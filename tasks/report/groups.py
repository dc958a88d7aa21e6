"""Decides whether a term of the corpus is a disorder, a finding, a drug or a procedure.

The models' terms have no groups, but the mentions do. So the mentions vote.
"""

from collections import Counter, defaultdict

from clintopics.schemas.settings import Settings
from clintopics.tasks.text.words import WordFinder
from clintopics.tasks.workspace.run_folder import RunFolder

Words = tuple[str, ...]  # a word or a phrase, as the corpus spells it

GROUPS = ("disorder", "finding", "drug", "procedure", "other")  # in the order of data/topics.js
_LEAST_MENTION_SHARE = 0.1


def term_groups(run: RunFolder, settings: Settings) -> dict[Words, int]:
    """Returns the group of each term that has one, as an index into GROUPS.

    A term takes the commonest group among the mentions that vote for it. A single word needs the
    votes of a tenth of its uses, or an everyday word that is rarely a mention would get a group.
    """
    finder = WordFinder(settings.clean)
    mentions = run.scan("mentions").group_by("phrase", "group").len().sort("phrase", "group")
    votes: dict[Words, Counter[str]] = defaultdict(Counter)
    for phrase, group, count in mentions.collect().iter_rows():
        for term in _terms_voted_for(modelled_words(finder, phrase), group):
            votes[term][group] += count

    word_counts = dict(run.scan("vocabulary").select("word", "count").collect().iter_rows())
    groups = {}
    for term, term_votes in votes.items():
        group, count = term_votes.most_common(1)[0]
        if not term or group not in GROUPS:
            continue
        if len(term) == 1 and count < _LEAST_MENTION_SHARE * word_counts.get(term[0], 0):
            continue
        groups[term] = GROUPS.index(group)
    return groups


def modelled_words(finder: WordFinder, phrase: str) -> Words:
    """Returns a mention's phrase in the words of the corpus."""
    return tuple(word.word for word in finder.find(phrase))


def _terms_voted_for(words: Words, group: str) -> list[Words]:
    """Lists the terms that a mention of these words gives its group to.

    "left chest pain" votes for itself, for "chest pain", and for its negation, which the corpus
    has as one word. It does not vote for "pain" alone. "aspirin 81 mg" also votes for "aspirin".
    """
    negation = "_".join(["no", *words])
    terms = [words, (negation,)]
    for start in range(1, len(words) - 1):
        terms.append(words[start:])
    if group == "drug" and len(words) > 1 and words[1][0].isdigit():
        terms.append(words[:1])
    return terms
