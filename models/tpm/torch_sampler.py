"""TPM's sampler in torch, which is meant for a GPU and runs the same code on any device.

It resamples a batch of phrases at once: they all leave the counts, draw their topics, and are
seated again. Tables close and open by one binomial draw for each dish and topic. That approximates
the exact sweep. To keep it close, a batch takes at most every sixteenth phrase of the corpus.

The batches are the same in every sweep, so NumPy works out their dishes once. A sweep is then a
few large operations on tensors of known shapes, and waits for the device only at its start and end.

The counts are dense: 8 bytes for each topic and dish, and as many for each topic and restaurant.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from clintopics.models.notes import Ids, Ints, starts_of
from clintopics.models.tpm.counts import Counts, PhraseCorpus, Priors
from clintopics.models.tpm.stirling import stirling_ratios_with_room

_MIN_STRIDE = 16
# The most weights in a batch, that is its phrases times the topics.
_MAX_WEIGHTS = 2**22
_MAX_WEIGHTS_ON_CUDA = 2**27


class _Menu(NamedTuple):
    """D dishes, with all their parents. A *level* is those of one length, the shortest first."""

    dishes: Tensor  # [D]
    restaurants: Tensor  # [D]
    depths: Tensor  # [D, 1]
    level_sizes: list[int]
    parents: list[Tensor]  # for each level but the first: its dishes' parents in the level before

    def levels(self, values: Tensor) -> tuple[Tensor, ...]:
        """Cuts `values` [D, K] into a view for each level."""
        return tuple(values.split_with_sizes(self.level_sizes))


class _Batch(NamedTuple):
    """The n phrases, of w words in all, that are resampled together."""

    positions: Tensor  # [n]: among the corpus's phrases
    notes: Tensor  # [n]
    anchored: Tensor  # [n]
    word_starts: Tensor  # [n]: where each phrase starts among the words
    word_phrases: Tensor  # [w]: the phrase of each word
    word_dishes: Tensor  # [w]: its dish's place in the menu
    menu: _Menu


class _Terms(NamedTuple):
    """Eq. 3 for a menu's dishes, and what it is made of. Each is [D, K]."""

    customers: Tensor  # c_uw
    joining: Tensor  # c_uw - a t_uw
    opening: Tensor  # (a t_u. + b) P_u'(w)
    probabilities: Tensor  # (joining + opening) / (c_u. + b)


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
        self._tree = corpus.ngrams.tree
        self._lengths = corpus.ngrams.lengths()  # [dishes]
        self._device = torch.device(device)
        self._topic_count = priors.topic_count
        self._random = torch.Generator(self._device)
        self._batches = self._plan_batches()

        self._topics = self._long(topics)  # [phrases]
        # Customers and tables, as [2, dishes, K] and [2, restaurants, K].
        self._dish_counts = self._dense(counts, len(self._tree.word))
        self._totals = self._dense(counts.by_restaurant(self._tree), len(self._tree.depth))
        note_count = len(corpus.note_starts) - 1
        self._note_counts = torch.zeros(note_count, self._topic_count, device=self._device)
        for batch in self._batches:
            self._add(self._note_counts, batch.notes, self._topics[batch.positions], 1)
        self.set_priors(priors)

    @property
    def topics(self) -> Ids:
        """The topic of each phrase."""
        return self._topics.int().cpu().numpy()

    def sweep(self) -> float:
        """Resamples every phrase, and sums the log-likelihood of each given all the others."""
        if not self._ratios.covers(*self._largest_counts()):
            self.set_priors(self.priors)
        return float(sum(self._resample(batch) for batch in self._batches))

    def counts(self) -> Counts:
        """Lists the current seating."""
        dish, topic = self._dish_counts[0].nonzero().T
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
        self._ratio_rows = self._float(self._ratios.customers)

    def reseed(self, generator: np.random.Generator) -> None:
        """Takes the random numbers of the coming sweeps from this generator."""
        self._random.manual_seed(int(generator.integers(2**63)))

    def probabilities(self) -> Tensor:
        """Computes Eq. 3 for every dish in every topic: [dishes, K]."""
        return self._terms(self._menu(np.arange(len(self._lengths)))).probabilities

    # One batch of a sweep

    def _resample(self, batch: _Batch) -> Tensor:
        """Resamples a batch, and returns its log-likelihood."""
        menu = batch.menu

        # 1. The phrases leave.
        old = self._topics[batch.positions]
        self._add(self._note_counts, batch.notes, old, -1)
        self._remove_customers(menu, self._customers(batch, old))

        # 2. Topics are drawn by `model.topic_weights`, scaled so that no phrase underflows.
        terms = self._terms(menu)
        by_word = terms.probabilities.log()
        by_phrase = embedding_bag(batch.word_dishes, by_word, batch.word_starts, mode="sum")
        log_scales = by_phrase.amax(dim=1, keepdim=True)  # [n, 1]
        note_weights = self._note_counts[batch.notes] + self._alpha  # [n, K]
        running_sums = ((by_phrase - log_scales).exp() * note_weights).cumsum(dim=1)
        totals = running_sums[:, -1:]
        targets = torch.rand(totals.shape, generator=self._random, device=self._device) * totals
        new = torch.searchsorted(running_sums, targets, right=True).flatten()
        new = torch.where(batch.anchored, old, new.clamp_max(self._topic_count - 1))

        # 3. The phrases are seated in them.
        self._topics[batch.positions] = new
        self._add(self._note_counts, batch.notes, new, 1)
        self._seat_customers(menu, self._customers(batch, new), terms)

        likelihoods = totals / note_weights.sum(dim=1, keepdim=True)
        return (likelihoods.log() + log_scales).sum(dtype=torch.float64)

    def _customers(self, batch: _Batch, topics: Tensor) -> Tensor:
        """Counts the batch's words by dish and topic, if its phrases have these topics: [D, K]."""
        customers = torch.zeros(len(batch.menu.dishes), self._topic_count, device=self._device)
        self._add(customers, batch.word_dishes, topics[batch.word_phrases], 1)
        return customers

    def _terms(self, menu: _Menu) -> _Terms:
        """Computes Eq. 3 level by level, from the root down."""
        customers, tables = self._dish_counts.index_select(1, menu.dishes).float()
        all_customers, all_tables = self._totals.index_select(1, menu.restaurants).float()
        discount = self._discount[menu.depths]
        concentration = self._concentration[menu.depths]
        joining = customers - discount * tables
        opening = concentration + discount * all_tables  # as yet without the parent's factor
        total = concentration + all_customers

        probabilities = [joining.new_full((1, 1), 1 / self._tree.vocabulary_size)]
        parents = [None, *menu.parents]
        by_level = zip(parents, *map(menu.levels, (joining, opening, total)), strict=True)
        for own_parents, own_joining, own_opening, own_total in by_level:
            before = probabilities[-1]
            own_opening.mul_(before if own_parents is None else before[own_parents])
            probabilities.append((own_joining + own_opening) / own_total)
        return _Terms(customers, joining, opening, torch.cat(probabilities[1:]))

    def _remove_customers(self, menu: _Menu, leaving: Tensor) -> None:
        """Removes `leaving` [D, K] customers, and those that the tables which close have sent."""
        customers, tables = self._dish_counts.index_select(1, menu.dishes).float()
        row = torch.searchsorted(self._ratio_rows, customers, right=True) - 1
        column = tables.long().clamp_max(self._ratios_times_n.shape[2] - 1)
        times_n = self._ratios_times_n[menu.depths, row, column]
        chance = (times_n / customers.clamp_min(1)).clamp_max(1)  # that one closes a table

        closed: list[Tensor] = []
        levels = list(zip(*map(menu.levels, (leaving, chance, customers, tables)), strict=True))
        for level in reversed(range(len(levels))):
            own_leaving, own_chance, own_customers, own_tables = levels[level]
            if closed:
                own_leaving.index_add_(0, menu.parents[level], closed[0])
            drawn = torch.binomial(own_leaving, own_chance, self._random)
            # Those who stay need at least one table, and at most one each.
            staying = own_customers - own_leaving
            closed.insert(0, drawn.clamp(own_tables - staying, own_tables - staying.clamp_max(1)))
        self._change_counts(menu, leaving, torch.cat(closed), -1)

    def _seat_customers(self, menu: _Menu, arriving: Tensor, terms: _Terms) -> None:
        """Seats `arriving` [D, K] customers, and those that the tables which open send."""
        is_empty = (terms.customers == 0).float()  # a dish's first customer always opens a table
        total = terms.joining + terms.opening + is_empty * (1 - self._discount[menu.depths])
        is_lda = self.priors.discount[0] == 0

        opened: list[Tensor] = []
        columns = (arriving, is_empty, terms.opening, total)
        levels = list(zip(*map(menu.levels, columns), strict=True))
        for level in reversed(range(len(levels))):
            own_arriving, own_is_empty, own_opening, own_total = levels[level]
            if opened:
                own_arriving.index_add_(0, menu.parents[level], opened[0])
            first = torch.minimum(own_arriving, own_is_empty)
            if is_lda:  # a context passes every word on to the root
                opened.insert(0, own_arriving if level else first)
                continue
            # The others all choose as the one would who arrives halfway through them.
            others = own_arriving - first
            chance = own_opening / own_total.add((others - 1).clamp_min(0), alpha=0.5)
            opened.insert(0, first + torch.binomial(others, chance, self._random))
        self._change_counts(menu, arriving, torch.cat(opened), 1)

    def _change_counts(self, menu: _Menu, customers: Tensor, tables: Tensor, sign: int) -> None:
        change = torch.stack([customers, tables]).int()
        self._dish_counts.index_add_(1, menu.dishes, change, alpha=sign)
        self._totals.index_add_(1, menu.restaurants, change, alpha=sign)

    def _add(self, counts: Tensor, rows: Tensor, topics: Tensor, sign: int) -> None:
        """Adds `sign` to `counts` [any, K] for each pair of a row and a topic."""
        places = topics.add(rows, alpha=self._topic_count)
        counts.view(-1).index_add_(0, places, counts.new_full(places.shape, sign))

    def _largest_counts(self) -> tuple[int, int]:
        """Returns the most customers, and the most tables, that any dish has in a topic."""
        customers, tables = self._dish_counts.amax(dim=(1, 2)).tolist()
        return customers, tables

    # What is laid out once

    def _plan_batches(self) -> list[_Batch]:
        """Returns batches of evenly spaced phrases, which together cover the corpus."""
        phrase_count = len(self._corpus.dishes)
        max_weights = _MAX_WEIGHTS_ON_CUDA if self._device.type == "cuda" else _MAX_WEIGHTS
        max_phrases = max(1, max_weights // self._topic_count)
        stride = max(_MIN_STRIDE, ceil(phrase_count / max_phrases))
        offsets = range(min(stride, phrase_count))
        return [self._batch(np.arange(offset, phrase_count, stride)) for offset in offsets]

    def _batch(self, positions: Ints) -> _Batch:
        corpus = self._corpus
        phrases = corpus.dishes[positions]
        lengths = self._lengths[phrases]
        word_dishes = self._chains(phrases, self._tree.previous)
        dishes = np.unique(self._chains(np.unique(word_dishes), self._tree.parent))
        return _Batch(
            positions=self._long(positions),
            notes=self._long(np.searchsorted(corpus.note_starts, positions, side="right") - 1),
            anchored=self._long(corpus.anchored[phrases]).bool(),
            word_starts=self._long(starts_of(lengths)[:-1]),
            word_phrases=self._long(np.repeat(np.arange(len(phrases)), lengths)),
            word_dishes=self._long(np.searchsorted(dishes, word_dishes)),
            menu=self._menu(dishes),
        )

    def _chains(self, dishes: Ids, links: Ids) -> Ids:
        """Returns each dish followed by all that its links lead to, end to end."""
        steps = [dishes]
        for _ in range(self._corpus.ngrams.max_length - 1):
            steps.append(np.where(steps[-1] >= 0, links[steps[-1]], -1))
        chains = np.column_stack(steps)
        return np.asarray(chains[chains >= 0])

    def _menu(self, dishes: Ids | Ints) -> _Menu:
        """`dishes` are sorted, and so in the order of their lengths."""
        level_sizes = np.bincount(self._lengths[dishes])[1:]
        levels = np.split(dishes, level_sizes.cumsum()[:-1])
        parents = [
            self._long(np.searchsorted(levels[number], self._tree.parent[level]))
            for number, level in enumerate(levels[1:])
        ]
        restaurants = self._tree.restaurant[dishes]
        depths = self._long(self._tree.depth[restaurants, None])
        sizes = level_sizes.tolist()
        return _Menu(self._long(dishes), self._long(restaurants), depths, sizes, parents)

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
