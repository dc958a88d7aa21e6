"""An interpolated trigram model with modified Kneser-Ney smoothing (Chen and Goodman 1999)."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

Gram = tuple[int, ...]
ORDER = 3
START = -1


class KneserNey:
    """Predicts words 0 to V-1 and the end token V, as MeTRNN does."""

    def __init__(self, notes: Iterable[Sequence[int]], vocabulary_size: int) -> None:
        self._end = vocabulary_size
        raw = Counter(gram for note in notes for gram in self._grams(note))
        self._counts: list[Counter[Gram]] = [Counter() for _ in range(ORDER + 1)]
        for gram, count in raw.items():  # shorter ones open a note, and keep their own counts
            self._counts[len(gram)][gram] = count
        for length in range(ORDER, 1, -1):
            self._counts[length - 1].update(gram[1:] for gram in self._counts[length])
        self._discounts = [_discounts(counts) for counts in self._counts]
        self._totals: Counter[Gram] = Counter()
        self._freed: dict[Gram, float] = {}
        for counts, discounts in zip(self._counts, self._discounts, strict=True):
            for gram, count in counts.items():
                self._totals[gram[:-1]] += count
                self._freed[gram[:-1]] = self._freed.get(gram[:-1], 0) + discounts[min(count, 3)]

    def probability(self, gram: Gram) -> float:
        if not gram:
            return 1 / (self._end + 1)
        lower, total = self.probability(gram[1:]), self._totals[gram[:-1]]
        if not total:
            return lower
        count = self._counts[len(gram)][gram]
        kept = count - self._discounts[len(gram)][min(count, 3)]
        return (kept + self._freed[gram[:-1]] * lower) / total

    def perplexity(self, notes: Iterable[Sequence[int]]) -> float:
        scores = [math.log(self.probability(g)) for note in notes for g in self._grams(note)]
        return math.exp(-sum(scores) / len(scores))

    def _grams(self, note: Sequence[int]) -> list[Gram]:
        tokens = (START, *note, self._end)
        return [tokens[max(0, end - ORDER) : end] for end in range(2, len(tokens) + 1)]


def _discounts(counts: Counter[Gram]) -> list[float]:
    """For counts of 0, 1, 2, and 3 or more."""
    n = Counter(counts.values())
    if not all(n[count] for count in (1, 2, 3, 4)):
        return [0, 0.75, 0.75, 0.75]
    y = n[1] / (n[1] + 2 * n[2])
    return [0, *(max(c - (c + 1) * y * n[c + 1] / n[c], 0.01) for c in (1, 2, 3))]
