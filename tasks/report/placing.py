"""The map of topics: each has a cell of a honeycomb, and similar ones lie near each other."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from clintopics.models.analysis.matching import similarities
from clintopics.models.notes import Reals

_CELLS_A_TOPIC = 1.4  # the empty ones part the clusters
_ROW = np.sqrt(3) / 2


def place_topics(weights: Reals) -> Reals:
    """[K, 2], from their weights [K, V]. Neighbouring cells are 1 apart."""
    topics = len(weights)
    side = int(np.ceil(np.sqrt(_CELLS_A_TOPIC * topics)))
    row, column = np.divmod(np.arange(side * side), side)
    cells = np.column_stack([column + row % 2 / 2, row * _ROW])
    if topics < 4:
        return cells[:topics]
    from sklearn.manifold import TSNE

    distances = np.sqrt(1 - similarities(weights, weights, np.arange(weights.shape[1])))
    neighbours = min(8, (topics - 1) / 3)
    tsne = TSNE(
        perplexity=neighbours, metric="precomputed", init="random", method="exact", random_state=0
    )
    points = tsne.fit_transform(distances)
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-9) * cells.max(axis=0)
    return np.asarray(cells[linear_sum_assignment(cdist(points, cells, "sqeuclidean"))[1]])
