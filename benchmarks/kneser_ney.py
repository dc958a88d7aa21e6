"""An interpolated trigram model with modified Kneser-Ney smoothing (Chen and Goodman 1999)."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

Gram = tuple[int, ...]
ORDER = 3
START = -1


class KneserNey:
    """A trigram model that predicts the words 0 to V - 1 and the end token V, as MeTRNN does."""

    def __init__(self, notes: Iterable[Sequence[int]], vocabulary_size: int) -> None:
        self._end = vocabulary_size

        # The counts of the n-grams, by length. A trigram has its own count, and so has a shorter
        # n-gram that opens a note. Any other counts the distinct words that it follows.
        raw = Counter(gram for note in notes for gram in self._grams(note))
        self._counts: list[Counter[Gram]] = [Counter() for _ in range(ORDER + 1)]
        for gram, count in raw.items():
            self._counts[len(gram)][gram] = count
        for length in range(ORDER, 1, -1):
            self._counts[length - 1].update(gram[1:] for gram in self._counts[length])

        # For each context, its total count and how much of that the discounts free.
        self._discounts = [_discounts(counts) for counts in self._counts]
        self._totals: Counter[Gram] = Counter()
        self._freed: dict[Gram, float] = {}
        for counts, discounts in zip(self._counts, self._discounts, strict=True):
            for gram, count in counts.items():
                context = gram[:-1]
                self._totals[context] += count
                self._freed[context] = self._freed.get(context, 0) + discounts[min(count, 3)]

    def probability(self, gram: Gram) -> float:
        """Returns the probability of the n-gram's last word, given the words before it."""
        if not gram:
            return 1 / (self._end + 1)
        context = gram[:-1]
        lower = self.probability(gram[1:])
        total = self._totals[context]
        if not total:
            return lower
        count = self._counts[len(gram)][gram]
        kept = count - self._discounts[len(gram)][min(count, 3)]
        return (kept + self._freed[context] * lower) / total

    def perplexity(self, notes: Iterable[Sequence[int]]) -> float:
        """Returns the perplexity of the notes' words and end tokens."""
        scores = [math.log(self.probability(g)) for note in notes for g in self._grams(note)]
        return math.exp(-sum(scores) / len(scores))

    def _grams(self, note: Sequence[int]) -> list[Gram]:
        tokens = (START, *note, self._end)
        return [tokens[max(0, end - ORDER) : end] for end in range(2, len(tokens) + 1)]


def _discounts(counts: Counter[Gram]) -> list[float]:
    """Returns the discounts for counts of 0, 1, 2, and 3 or more, by Chen and Goodman's rule."""
    n = Counter(counts.values())  # n[c] n-grams have the count c
    if not all(n[count] for count in (1, 2, 3, 4)):
        return [0, 0.75, 0.75, 0.75]
    y = n[1] / (n[1] + 2 * n[2])
    return [0, *(max(c - (c + 1) * y * n[c + 1] / n[c], 0.01) for c in (1, 2, 3))]
