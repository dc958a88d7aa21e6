"""Anchors: phrases that belong to one topic alone, whatever the notes around them say.

Without them, sweeps mix a condition into the topics of the words that it is reported with. An
anchor is a condition that dominates a component of the start, or one of a user's seed terms.

A seeded topic is learnt only from the notes that have one of its seeds. A rare seed would not hold
its topic otherwise, and over some nights a commoner theme would move in.
"""

from collections.abc import Sequence

import numpy as np

from clintopics.models.notes import Ids, Notes, Phrase
from clintopics.models.themes import bursting

Anchors = dict[Phrase, int]  # the topic of each


def seed_anchors(notes: Notes, phrases: Sequence[Phrase], seeded: dict[str, int]) -> Anchors:
    """Anchors each phrase that holds a seed term. Of two terms in it, the longer one decides.

    `seeded` gives the topic of each name in `notes.seeds`.
    """
    terms = [(term, seeded[name]) for name, terms in notes.seeds.items() for term in terms]
    anchors: Anchors = {}
    for term, topic in sorted(terms, key=lambda pair: len(pair[0])):
        anchors |= {phrase: topic for phrase in phrases if holds(phrase, term)}
    return anchors


def holds(phrase: Phrase, term: Phrase) -> bool:
    """Tells whether the term's words stand in the phrase, in a row."""
    return any(phrase[start : start + len(term)] == term for start in range(len(phrase)))


def anchor_topics(anchors: Anchors, phrases: Sequence[Phrase]) -> Ids:
    """Returns the topic of each phrase that is an anchor, and -1 for the others."""
    return np.array([anchors.get(phrase, -1) for phrase in phrases], np.int32)


def with_companions(topics: Ids, seed_topics: Ids, notes: Notes) -> Ids:
    """Starts in each seeded topic the phrases that burst in its seeds' notes.

    Both arrays have an item for each phrase of the notes. `seed_topics` is -1 but for the seeds.
    """
    topics = topics.copy()
    note_of_phrase = notes.phrase_notes
    last_words = notes.phrase_starts[1:] - 1
    for topic in np.unique(seed_topics[seed_topics >= 0]):
        has_seed = np.bincount(note_of_phrase[seed_topics == topic], minlength=len(notes)) > 0
        topics[bursting(notes, has_seed)[last_words]] = topic
    return topics


def without_intruders(
    topics: Ids, seed_topics: Ids, notes: Notes, topic_count: int, generator: np.random.Generator
) -> Ids:
    """Moves phrases out of each seeded topic, to any other, if their note has none of its seeds."""
    topics = topics.copy()
    note_of_phrase = notes.phrase_notes
    seeded = np.unique(seed_topics[seed_topics >= 0])
    others = np.setdiff1d(np.arange(topic_count), seeded)
    for topic in seeded:
        has_seed = np.isin(note_of_phrase, note_of_phrase[seed_topics == topic])
        intruders = np.flatnonzero((topics == topic) & ~has_seed)
        topics[intruders] = generator.choice(others, len(intruders))
    return topics
