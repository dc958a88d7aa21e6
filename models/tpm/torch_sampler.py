"""TPM's sampler in torch, which is meant for a GPU and runs the same code on any device.

It resamples a batch of phrases at once: they all leave the counts, draw their topics, and are
seated again. Tables close and open by one binomial draw for each dish and topic. That approximates
the exact sweep. To keep it close, a batch takes at most every sixteenth phrase of the corpus.

The counts are dense: 8 bytes for each topic and dish, and as many for each topic and restaurant.
"""

from collections.abc import Iterator
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clintopics.models.notes import Ids
from clintopics.models.tpm.counts import Counts, PhraseCorpus, Priors
from clintopics.models.tpm.stirling import stirling_ratios_with_room

# The first axis of the dense counts.
_CUSTOMERS = 0
_TABLES = 1

_MIN_STRIDE = 16
# The most weights in a batch, that is its phrases times the topics.
_MAX_WEIGHTS = 2**22
_MAX_WEIGHTS_ON_CUDA = 2**27


class _Batch(NamedTuple):
    """The n phrases that are resampled together."""

    positions: Tensor  # [n]: among the corpus's phrases
    notes: Tensor  # [n]
    phrase_ids: Tensor  # [n]: rows of `paths`
    paths: Tensor  # [distinct phrases, longest]: the dishes of their words, last first, then -1


class TorchSampler:
    """A `Sampler` whose counts are tensors on one device."""

    def __init__(
        self,
        corpus: PhraseCorpus,
        topics: Ids,
        priors: Priors,
        counts: Counts,
        *,
        threads: int,
        device: str,
    ) -> None:
        """Starts from each phrase's `topics`, and the seating `counts` that goes with them."""
        torch.set_num_threads(threads)
        self._corpus = corpus
        self._device = torch.device(device)
        self._topic_count = priors.topic_count
        self._random = torch.Generator(self._device)

        tree = corpus.ngrams.tree
        self._restaurant = self._long(tree.restaurant)  # [dishes]
        self._parent = self._long(tree.parent)  # [dishes]
        self._previous = self._long(tree.previous)  # [dishes]
        self._length = self._long(corpus.ngrams.lengths())  # [dishes]
        self._depth = self._long(tree.depth)  # [restaurants]

        note_sizes = self._long(np.diff(corpus.note_starts))
        self._dishes = self._long(corpus.dishes)  # [phrases]
        self._topics = self._long(topics)  # [phrases]
        self._anchored = self._long(corpus.anchored[corpus.dishes]).bool()  # [phrases]
        self._notes = torch.repeat_interleave(note_sizes)  # [phrases]

        self._dish_counts = self._dense(counts, len(tree.word))  # [2, dishes, K]
        self._totals = self._dense(
            counts.by_restaurant(tree), len(tree.depth)
        )  # [2, restaurants, K]
        self._note_counts = torch.zeros(len(note_sizes), self._topic_count, device=self._device)
        self._count_in_notes(self._notes, self._topics, 1)
        self.set_priors(priors)

    @property
    def topics(self) -> Ids:
        """The topic of each phrase."""
        return self._topics.int().cpu().numpy()

    def sweep(self) -> float:
        """Resamples every phrase, and sums the log-likelihood of each given all the others."""
        if not self._ratios.covers(*self._largest_counts()):
            self.set_priors(self.priors)
        log_weight = sum(self._resample(batch) for batch in self._batches())
        return float(log_weight) - self._corpus.log_normaliser(self.priors)

    def counts(self) -> Counts:
        """Lists the current seating."""
        dish, topic = self._dish_counts[_CUSTOMERS].nonzero().T
        customers, tables = self._dish_counts[:, dish, topic]
        columns = [dish, topic, customers, tables]
        return Counts(*(column.int().contiguous().cpu().numpy() for column in columns))

    def set_priors(self, priors: Priors) -> None:
        """Replaces the priors, and computes again everything that depends on them."""
        self.priors = priors
        self._alpha = self._float(priors.alpha)
        self._discount = self._float(priors.discount)
        self._concentration = self._float(priors.concentration)
        self._ratios = stirling_ratios_with_room(priors.discount, *self._largest_counts())
        self._ratios_times_n = self._float(self._ratios.times_n)
        self._ratio_rows = self._long(self._ratios.customers)

    def reseed(self, generator: np.random.Generator) -> None:
        """Takes the random numbers of the coming sweeps from this generator."""
        self._random.manual_seed(int(generator.integers(2**63)))

    def probabilities(self, dish: Tensor, topic: Tensor) -> Tensor:
        """Computes Eq. 3 for [n] dishes in [n] topics, or for [n, 1] dishes in [1, K] topics.

        Dish -1, the parent of a word at the root, has the base probability 1 / V.
        """
        shape = torch.broadcast_shapes(dish.shape, topic.shape)
        base = 1 / self._corpus.ngrams.tree.vocabulary_size
        result = torch.full(shape, base, device=self._device)
        rows = (dish.flatten() >= 0).nonzero()[:, 0]
        if len(rows) == 0:
            return result

        dish = dish[rows]
        if topic.dim() == 1:
            topic = topic[rows]
        restaurant = self._restaurant[dish]
        depth = self._depth[restaurant]
        discount = self._discount[depth]
        concentration = self._concentration[depth]
        customers, tables = self._dish_counts[:, dish, topic]
        all_customers, all_tables = self._totals[:, restaurant, topic]
        in_parent = self.probabilities(self._parent[dish], topic)
        joining = customers - discount * tables
        opening = (concentration + discount * all_tables) * in_parent
        result[rows] = (joining + opening) / (concentration + all_customers)
        return result

    def _batches(self) -> Iterator[_Batch]:
        """Yields batches of evenly spaced phrases, which together cover the corpus."""
        phrase_count = len(self._dishes)
        max_weights = _MAX_WEIGHTS_ON_CUDA if self._device.type == "cuda" else _MAX_WEIGHTS
        max_phrases = max(1, max_weights // self._topic_count)
        stride = max(_MIN_STRIDE, ceil(phrase_count / max_phrases))
        for offset in range(min(stride, phrase_count)):
            positions = torch.arange(offset, phrase_count, stride, device=self._device)
            dishes, phrase_ids = self._dishes[positions].unique(return_inverse=True)
            path = [dishes]
            for _ in range(self._corpus.ngrams.max_length - 1):
                dishes = torch.where(dishes >= 0, self._previous[dishes], -1)
                path.append(dishes)
            yield _Batch(positions, self._notes[positions], phrase_ids, torch.stack(path, dim=1))

    def _resample(self, batch: _Batch) -> Tensor:
        """Resamples a batch, and returns the sum of the logs of its phrases' total weights."""
        # 1. The phrases leave.
        old = self._topics[batch.positions]
        self._count_in_notes(batch.notes, old, -1)
        self._change_seating(batch, old, -1)

        # 2. Topics are drawn by `model.topic_weights`, scaled so that no phrase underflows.
        log_probabilities = self._phrase_log_probabilities(batch.paths)  # [distinct phrases, K]
        log_scales = log_probabilities.amax(dim=1, keepdim=True)
        scaled = (log_probabilities - log_scales).exp()
        weights = scaled[batch.phrase_ids] * (self._note_counts[batch.notes] + self._alpha)
        running_sums = weights.cumsum(dim=1)  # [n, K]
        totals = running_sums[:, -1:]
        targets = torch.rand(totals.shape, generator=self._random, device=self._device) * totals
        new = torch.searchsorted(running_sums, targets, right=True)[:, 0]
        new = new.clamp_max(self._topic_count - 1)
        new = torch.where(self._anchored[batch.positions], old, new)
        normaliser_in_batch = self._note_counts.sum(dim=1)[batch.notes] + self._alpha.sum()

        # 3. The phrases are seated in them.
        self._count_in_notes(batch.notes, new, 1)
        self._topics[batch.positions] = new
        self._change_seating(batch, new, 1)

        # The weights lacked all the note's phrases in this batch, but `sweep` normalises them as
        # if they had lacked only one.
        normaliser = self._note_counts.sum(dim=1)[batch.notes] - 1 + self._alpha.sum()
        corrected = totals[:, 0] * normaliser / normaliser_in_batch
        return (corrected.log() + log_scales[batch.phrase_ids, 0]).double().sum()

    def _phrase_log_probabilities(self, paths: Tensor) -> Tensor:
        """Sums the log of Eq. 3 over the words of each phrase, in every topic."""
        is_word = paths >= 0
        all_topics = torch.arange(self._topic_count, device=self._device)[None]  # [1, K]
        by_word = self.probabilities(paths[is_word][:, None], all_topics).log()  # [words, K]
        phrase_of_word = is_word.nonzero()[:, 0]
        by_phrase = by_word.new_zeros(len(paths), self._topic_count)
        return by_phrase.index_add_(0, phrase_of_word, by_word)

    def _change_seating(self, batch: _Batch, topics: Tensor, sign: int) -> None:
        """Seats (sign 1) or removes (sign -1) the words of a batch in the given topics.

        The longest n-grams come first, because their tables are customers of shorter ones. A key
        stands for a dish and a topic, as dish * K + topic.
        """
        topic_count = self._topic_count
        draw_tables = self._draw_opened if sign > 0 else self._draw_closed
        paths = batch.paths[batch.phrase_ids]  # [n, longest]
        word_keys = (paths * topic_count + topics[:, None])[paths >= 0]  # [words]
        lengths = self._length[word_keys // topic_count]
        table_keys = word_keys.new_empty(0)  # the customers that longer n-grams' tables send
        for length in range(self._corpus.ngrams.max_length, 0, -1):
            customer_keys = torch.cat([word_keys[lengths == length], table_keys])
            keys, customers = customer_keys.unique(return_counts=True)
            dish = keys // topic_count
            topic = keys % topic_count
            tables = draw_tables(dish, topic, customers)

            change = (sign * torch.stack([customers, tables])).int()  # [2, keys]
            self._dish_counts.view(2, -1)[:, keys] += change
            restaurant_keys = self._restaurant[dish] * topic_count + topic
            self._totals.view(2, -1).index_add_(1, restaurant_keys, change)
            table_keys = (self._parent[dish] * topic_count + topic).repeat_interleave(tables)

    def _draw_closed(self, dish: Tensor, topic: Tensor, leaving: Tensor) -> Tensor:
        """Draws how many tables of each dish close when that many customers leave it."""
        customers, tables = self._dish_counts[:, dish, topic].long()
        row = (torch.searchsorted(self._ratio_rows, customers, right=True) - 1).clamp_min(0)
        column = tables.clamp_max(self._ratios_times_n.shape[2] - 1)
        depth = self._depth[self._restaurant[dish]]
        closed = self._binomial(leaving, self._ratios_times_n[depth, row, column] / customers)

        # Those who stay need at least one table, and at most one each.
        staying = customers - leaving
        closed = closed.clamp(tables - staying, tables - staying.clamp_max(1))
        return closed.clamp_min(0)

    def _draw_opened(self, dish: Tensor, topic: Tensor, arriving: Tensor) -> Tensor:
        """Draws how many tables of each dish open when that many customers arrive at it."""
        customers, tables = self._dish_counts[:, dish, topic]
        first: Tensor = (customers == 0).long()  # a dish's first customer always opens a table
        if self.priors.discount[0] == 0:  # LDA: a context passes every word on to the root
            return torch.where(self._parent[dish] < 0, first, arriving)

        restaurant = self._restaurant[dish]
        depth = self._depth[restaurant]
        discount = self._discount[depth]
        concentration = self._concentration[depth]
        all_tables = self._totals[_TABLES, restaurant, topic]
        in_parent = self.probabilities(self._parent[dish], topic)
        opening = (concentration + discount * all_tables) * in_parent

        # The others all choose as the one would who arrives halfway through them.
        others = arriving - first
        already_seated = (others - 1).clamp_min(0) / 2
        joining = customers + first - discount * (tables + first) + already_seated
        return first + self._binomial(others, opening / (joining + opening))

    def _binomial(self, trials: Tensor, probability: Tensor) -> Tensor:
        return torch.binomial(trials.float(), probability.clamp(0, 1), self._random).long()

    def _count_in_notes(self, notes: Tensor, topics: Tensor, sign: int) -> None:
        change = torch.full((len(notes),), float(sign), device=self._device)
        self._note_counts.view(-1).index_add_(0, notes * self._topic_count + topics, change)

    def _largest_counts(self) -> tuple[int, int]:
        """Returns the most customers, and the most tables, that any dish has in a topic."""
        customers, tables = self._dish_counts.amax(dim=(1, 2)).tolist()
        return customers, tables

    def _dense(self, counts: Counts, node_count: int) -> Tensor:
        """Lays out a list of counts as [2, nodes, K], for customers and tables."""
        dense = torch.zeros(
            2, node_count, self._topic_count, dtype=torch.int32, device=self._device
        )
        values = self._long(np.stack([counts.customers, counts.tables])).int()
        dense[:, self._long(counts.node), self._long(counts.topic)] = values
        return dense

    def _long(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self._device, torch.int64)

    def _float(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).float().to(self._device)
