"""TPM's sampler in torch, the same code on any device.

A step takes every _STRIDE-th phrase of many notes out of the counts, draws their topics at once,
and seats them again. Tables open and close by binomial draws for each dish and topic. Counts are
dense: 8 bytes for each topic and dish, and as many for each topic and restaurant.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clintopics.models.notes import Ids, Ints
from clintopics.models.tpm.counts import Counts, Priors
from clintopics.models.tpm.sampler import Phrases
from clintopics.models.tpm.stirling import closing_for

_STRIDE = 16
_CELLS_A_STEP = {"cpu": 2**22, "cuda": 2**27}  # phrases times topics


class _Step(NamedTuple):
    places: Tensor  # [n]: which phrases
    notes: Tensor  # [n]
    kinds: Tensor  # [n]: into `paths`
    paths: Tensor  # [distinct, longest]: each distinct phrase's dishes, then -1


class TorchSampler:
    def __init__(
        self,
        corpus: Phrases,
        topics: Ids,
        priors: Priors,
        start: Counts,
        *,
        threads: int,
        device: str,
    ) -> None:
        torch.set_num_threads(threads)
        self._corpus, self._device, self._width = corpus, torch.device(device), len(priors.alpha)
        self._random = torch.Generator(self._device)
        tree = corpus.ngrams.tree
        self._restaurant, self._parent, self._previous, self._depth = map(
            self._long, (tree.restaurant, tree.parent, tree.previous, tree.depth)
        )
        self._dishes, self._topics = self._long(corpus.dishes), self._long(topics)
        self._level = self._long(np.array([len(ngram) - 1 for ngram in corpus.ngrams.dishes]))

        self._at_dish = self._dense(start, len(tree.word))
        self._at_restaurant = self._dense(start.by_restaurant(tree), len(tree.depth))
        sizes = self._long(np.diff(corpus.note_starts))
        self._notes = torch.repeat_interleave(sizes)
        self._in_note = torch.zeros(len(sizes), self._width, device=self._device)
        self._count_in_notes(self._notes, self._topics, 1)
        self.set_priors(priors)

    @property
    def topics(self) -> Ids:
        return self._topics.int().cpu().numpy()

    def sweep(self) -> float:
        largest = self._at_dish.amax((1, 2)).tolist()
        if not self._closing.covers(*largest):
            self.set_priors(self.priors)
        log_weight = sum(self._resample(step) for step in self._steps())
        return float(log_weight) - self._corpus.log_normaliser(self.priors)

    def counts(self) -> Counts:
        dish, topic = self._at_dish[0].nonzero().T
        columns = dish, topic, *self._at_dish[:, dish, topic]
        return Counts(*(column.int().contiguous().cpu().numpy() for column in columns))

    def set_priors(self, priors: Priors) -> None:
        self.priors = priors
        self._closing = closing_for(priors.discount, *self._at_dish.amax((1, 2)).tolist())
        self._scaled, self._alpha, self._discount, self._concentration = (
            torch.from_numpy(array).float().to(self._device)
            for array in (self._closing.scaled, priors.alpha, priors.discount, priors.concentration)
        )
        self._rows = self._long(self._closing.customers)

    def reseed(self, generator: np.random.Generator) -> None:
        self._random.manual_seed(int(generator.integers(2**63)))

    def _steps(self) -> Iterator[_Step]:
        total = len(self._dishes)
        most = max(1, _CELLS_A_STEP.get(self._device.type, 2**22) // self._width)
        stride = max(_STRIDE, -(-total // most))
        for offset in range(min(stride, total)):
            places = torch.arange(offset, total, stride, device=self._device)
            distinct, kinds = self._dishes[places].unique(return_inverse=True)
            paths = [distinct]
            for _ in range(self._corpus.ngrams.longest - 1):
                paths.append(torch.where(paths[-1] >= 0, self._previous[paths[-1]], -1))
            yield _Step(places, self._notes[places], kinds, torch.stack(paths, 1))

    def _resample(self, step: _Step) -> Tensor:
        old = self._topics[step.places]
        self._count_in_notes(step.notes, old, -1)
        self._move(step, old, -1)

        real = step.paths >= 0
        by_word = self._probabilities(step.paths[real][:, None], self._all_topics()).log()
        scores = by_word.new_zeros(len(real), self._width)  # [distinct, K]
        scores.index_add_(0, real.nonzero()[:, 0], by_word)
        top = scores.amax(1, keepdim=True)
        weights = (scores - top).exp()[step.kinds] * (self._in_note[step.notes] + self._alpha)
        running = weights.cumsum(1)
        totals = running[:, -1:]
        chosen = torch.rand(totals.shape, generator=self._random, device=self._device) * totals
        new = torch.searchsorted(running, chosen, right=True)[:, 0].clamp_max(self._width - 1)

        # The note's other phrases of this step are out too, which the normaliser must not count.
        present = self._in_note.sum(1)[step.notes] + self._alpha.sum()
        self._count_in_notes(step.notes, new, 1)
        whole = self._in_note.sum(1)[step.notes] - 1 + self._alpha.sum()
        self._topics[step.places] = new
        self._move(step, new, 1)
        return ((totals[:, 0] * whole / present).log() + top[step.kinds, 0]).double().sum()

    def _move(self, step: _Step, topics: Tensor, sign: int) -> None:
        """Seats (sign 1) or removes the words, deepest first, as tables are customers above."""
        paths = step.paths[step.kinds]
        keys = (paths * self._width + topics[:, None])[paths >= 0]
        levels = self._level[keys // self._width]
        sent = keys[:0]
        for level in range(self._corpus.ngrams.longest - 1, -1, -1):
            cells, guests = torch.cat([keys[levels == level], sent]).unique(return_counts=True)
            dish, topic = cells // self._width, cells % self._width
            draw = self._opened if sign > 0 else self._closed
            tables = draw(dish, topic, guests)
            change = (sign * torch.stack([guests, tables])).int()
            self._at_dish.view(2, -1)[:, cells] += change
            totals = self._restaurant[dish] * self._width + topic
            self._at_restaurant.view(2, -1).index_add_(1, totals, change)
            sent = (self._parent[dish] * self._width + topic).repeat_interleave(tables)

    def _closed(self, dish: Tensor, topic: Tensor, guests: Tensor) -> Tensor:
        customers, tables = self._at_dish[:, dish, topic].long()
        row = (torch.searchsorted(self._rows, customers, right=True) - 1).clamp_min(0)
        column = tables.clamp_max(self._scaled.shape[2] - 1)
        chance = self._scaled[self._depth[self._restaurant[dish]], row, column] / customers
        left = customers - guests
        closed: Tensor = self._binomial(guests, chance).clamp(
            tables - left, tables - left.clamp_max(1)
        )
        return closed.clamp_min(0)

    def _opened(self, dish: Tensor, topic: Tensor, guests: Tensor) -> Tensor:
        customers, tables = self._at_dish[:, dish, topic]
        first: Tensor = (customers == 0).long()
        if not self.priors.discount[0]:  # LDA: a context passes every word on to the root
            return torch.where(self._parent[dish] < 0, first, guests)
        restaurant = self._restaurant[dish]
        d, b = self._discount[self._depth[restaurant]], self._concentration[self._depth[restaurant]]
        new = (b + d * self._at_restaurant[1, restaurant, topic]) * self._probabilities(
            self._parent[dish], topic
        )
        rest = guests - first
        old = (
            customers + first - d * (tables + first) + (rest - 1).clamp_min(0) / 2
        )  # halfway through
        return first + self._binomial(rest, new / (old + new))

    def _probabilities(self, dish: Tensor, topic: Tensor) -> Tensor:
        """Eq. 3, of [n] dishes in [n] topics or [n, 1] in [1, K]. Dish -1 is under the base."""
        shape = torch.broadcast_shapes(dish.shape, topic.shape)
        result = torch.full(shape, 1 / self._corpus.ngrams.tree.words, device=self._device)
        served = (dish.flatten() >= 0).nonzero()[:, 0]
        if len(served):
            dish, topic = dish[served], topic[served] if topic.dim() == 1 else topic
            restaurant = self._restaurant[dish]
            d, b = (
                self._discount[self._depth[restaurant]],
                self._concentration[self._depth[restaurant]],
            )
            customers, tables = self._at_dish[:, dish, topic]
            guests, laid = self._at_restaurant[:, restaurant, topic]
            above = self._probabilities(self._parent[dish], topic)
            result[served] = (customers - d * tables + (b + d * laid) * above) / (b + guests)
        return result

    def _all_topics(self) -> Tensor:
        return torch.arange(self._width, device=self._device)[None]

    def _binomial(self, trials: Tensor, chance: Tensor) -> Tensor:
        return torch.binomial(trials.float(), chance.clamp(0, 1), self._random).long()

    def _count_in_notes(self, notes: Tensor, topics: Tensor, sign: int) -> None:
        change = torch.full((len(notes),), float(sign), device=self._device)
        self._in_note.view(-1).index_add_(0, notes * self._width + topics, change)

    def _dense(self, counts: Counts, nodes: int) -> Tensor:
        """[2, nodes, K]: customers and tables."""
        dense = torch.zeros(2, nodes, self._width, dtype=torch.int32, device=self._device)
        pairs = self._long(np.stack([counts.customers, counts.tables])).int()
        dense[:, self._long(counts.node), self._long(counts.topic)] = pairs
        return dense

    def _long(self, array: Ids | Ints) -> Tensor:
        return torch.from_numpy(array).to(self._device, torch.int64)
