"""Shares the vocabulary out among threads, with as few phrases as it can cut between them."""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from clintopics.models.notes import Ids, Ints
from clintopics.models.tpm.tree import Ngrams

_PHRASE_COST = 3  # of a word inside a phrase, in lone words


class Owners(NamedTuple):
    of_word: Ids  # [V]
    of_dish: Ids  # [dishes]: the owner of all the phrase's words, or the number of threads


def share_out(ngrams: Ngrams, uses: Ints, threads: int) -> Owners:
    """`uses` counts the corpus's phrases, by dish."""
    words, phrases = ngrams.tree.words, list(ngrams.dishes)
    used = [dish for dish in np.argsort(-uses, kind="stable") if dish >= words and uses[dish]]
    loads = uses[:words] + 1
    for dish in used:
        np.add.at(loads, list(phrases[dish]), _PHRASE_COST * uses[dish])

    # The commonest phrases join their words first, as long as one thread can bear the cluster.
    clusters, most = DisjointSet(range(words)), loads.sum() / threads
    for dish in used:
        heads = {clusters[word] for word in phrases[dish]}
        if (load := sum(loads[head] for head in heads)) <= most:
            for head in heads:
                clusters.merge(phrases[dish][0], head)
            loads[clusters[phrases[dish][0]]] = load

    cluster = np.array([clusters[word] for word in range(words)])
    loads = np.bincount(cluster, uses[:words] + 1, words).astype(np.int64)
    for dish in used:
        if len(set(cluster[list(phrases[dish])])) == 1:
            loads[cluster[phrases[dish][0]]] += _PHRASE_COST * uses[dish] * len(phrases[dish])
    of_word = _balanced(loads, threads)[cluster]

    of_dish, tree = of_word[ngrams.tree.word], ngrams.tree
    for _ in range(ngrams.longest - 1):
        of_dish[(tree.previous >= 0) & (of_dish[tree.previous] != of_dish)] = threads
    return Owners(of_word, of_dish)


def _balanced(loads: Ints, threads: int) -> Ids:
    """Each goes to the thread with the least work so far, the heaviest first."""
    owners, borne = np.empty(len(loads), np.int32), [(0, thread) for thread in range(threads)]
    for item in np.argsort(-loads, kind="stable"):
        load, owners[item] = borne[0]
        heapq.heapreplace(borne, (load + loads[item], owners[item]))
    return owners
