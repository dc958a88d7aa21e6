"""Lays out the map of topics, on which similar topics lie near each other."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from clintopics.models.analysis.matching import similarities
from clintopics.models.notes import Reals

_SPOTS_PER_TOPIC = 1.4  # the spots that stay empty part the clusters
_ROW_HEIGHT = np.sqrt(3) / 2
_FEWEST_TOPICS_FOR_TSNE = 4


def place_topics(weights: Reals) -> Reals:
    """Returns each topic's x and y on the map, given the topics' weights [topics, words].

    t-SNE spreads the topics over the plane. Each then moves to a spot of its own on a honeycomb,
    so that no two circles overlap. Neighbouring spots are 1 apart.
    """
    topic_count = len(weights)
    spots = _honeycomb(_SPOTS_PER_TOPIC * topic_count)
    if topic_count < _FEWEST_TOPICS_FOR_TSNE:
        return spots[:topic_count]

    points = _embed(weights)
    extent = np.ptp(points, axis=0).clip(1e-9)
    points = (points - points.min(axis=0)) / extent * spots.max(axis=0)
    _, chosen = linear_sum_assignment(cdist(points, spots, "sqeuclidean"))
    return np.asarray(spots[chosen])


def _honeycomb(least_spots: float) -> Reals:
    """Returns the x and y of a square of spots, with every other row shifted by half a spot."""
    side = int(np.ceil(np.sqrt(least_spots)))
    row, column = np.divmod(np.arange(side * side), side)
    return np.column_stack([column + (row % 2) / 2, row * _ROW_HEIGHT])


def _embed(weights: Reals) -> Reals:
    """Returns a point for each topic, by t-SNE of the Hellinger distances between the topics."""
    from sklearn.manifold import TSNE  # slow to import, and needed nowhere else

    topic_count, word_count = weights.shape
    distances = np.sqrt(1 - similarities(weights, weights, np.arange(word_count)))
    neighbours = min(8, (topic_count - 1) / 3)
    tsne = TSNE(
        perplexity=neighbours, metric="precomputed", init="random", method="exact", random_state=0
    )
    return np.asarray(tsne.fit_transform(distances))
