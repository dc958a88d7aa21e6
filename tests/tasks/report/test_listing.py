"""What the report lists of a topic's terms, and where it puts the topics. No browser is needed."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from clintopics.tasks.report.placing import place_topics
from clintopics.tasks.report.terms import Listing

# Each term's uses in two topics: three words, and then the phrases.
USES = {
    "pain": [100, 900],
    "stent": [20, 0],
    "rare": [4, 1],
    "coronary artery disease": [30, 0],
    "coronary artery bypass graft": [60, 4],
    "coronary spasm": [4, 0],
    "chest pain": [10, 0],
    "unused phrase": [0, 0],
}


@pytest.fixture
def listing():
    terms = SimpleNamespace(labels=list(USES), word_count=3, groups=[0] * len(USES))
    return Listing(terms, np.array(list(USES.values()), float).T, least_uses=5, shown=2)


def test_the_candidates_are_the_top_terms_at_either_end_of_the_slider(listing):
    found = {list(USES)[term]: uses for term, *uses in listing.candidates(0, count=1)}
    assert found == {
        "pain": [100, 1000],  # the most frequent word
        "stent": [20, 20],  # the most special word
        "coronary artery bypass graft": [60, 64],
        "coronary artery disease": [30, 30],
    }


def test_a_term_has_its_main_topic_and_only_others_that_use_it_enough(listing):
    homes = dict(zip(USES, listing.homes(), strict=True))
    assert homes["pain"] == [1, 90, 0, 10]
    assert homes["rare"] == [0, 80]
    assert homes["unused phrase"] == []


def test_phrases_that_begin_alike_are_listed_with_their_endings(listing):
    endings = [("bypass graft", 60), ("disease", 30)]
    assert listing.continuations(0) == [("coronary artery", endings)]


def test_each_topic_has_its_own_place_and_similar_ones_lie_together():
    themes = np.repeat(np.eye(2), 6, axis=0).repeat(20, axis=1)
    weights = themes * np.random.default_rng(0).uniform(0.5, 1, themes.shape)
    places = place_topics(weights)
    assert pdist(places).min() == pytest.approx(1)
    between_themes = cdist(places[:6], places[6:]).mean()
    assert max(pdist(places[:6]).mean(), pdist(places[6:]).mean()) < 0.7 * between_themes
