"""The pointer, our addition that lets the model copy an earlier word of the note.

It is the pointer sentinel mixture of Merity et al., "Pointer Sentinel Mixture Models", 2017. At
position t, attention a is spread over the earlier positions i and one extra entry, the sentinel.
Attention on a position copies that position's word, and the sentinel's goes to the softmax:

    score_i = query(h_t) · h_i / √H + distance bias + echo bonuses
    a       = softmax(score_1, ..., score_{t-1}, sentinel(h_t) + log span)
    p(w)    = a_sentinel · p_softmax(w) + Σ_{i: w_i = w} a_i

The setting `echo` adds the last two terms of the score. The distance bias is learnt for each power
of two of t - i. Position i gets an echo bonus if the word before it is the word before t, and a
second one if the words before those are equal too. So after "chest", the pointer prefers the word
that followed "chest" earlier in the note.

The letters in shapes are explained in `model.py`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from clintopics.models.metrnn.batches import Step

ECHO_WORDS = 2  # how many words before a position the echo compares

_SMALLEST_PROBABILITY = 1e-30  # keeps logarithms finite


class RecentWords(NamedTuple):
    """The last S positions of each note: their hidden states, and the words that those predict."""

    hidden: Tensor  # [B, S, H]
    # [B, ECHO_WORDS + S], as indices into the batch's U words. The first are the words before the
    # S positions, or -1 before the start of the note.
    words: Tensor

    @classmethod
    def none(cls, notes: int, units: int, device: torch.device) -> "RecentWords":
        """Returns what there is to copy at the start of a batch, which is nothing."""
        hidden = torch.zeros(notes, 0, units, device=device)
        words = torch.full((notes, ECHO_WORDS), -1, device=device)
        return cls(hidden, words)

    def extended(self, hidden: Tensor, words: Tensor) -> "RecentWords":
        """Returns these positions followed by a window's: `hidden` [B, T, H] and `words` [B, T]."""
        return RecentWords(torch.cat([self.hidden, hidden], 1), torch.cat([self.words, words], 1))

    def last(self, count: int) -> "RecentWords":
        """Returns the last `count` positions, without gradients."""
        first = max(0, self.hidden.shape[1] - count)
        return RecentWords(self.hidden[:, first:].detach(), self.words[:, first:])

    def of_first_notes(self, count: int) -> "RecentWords":
        """Returns the positions of the first `count` notes."""
        return RecentWords(self.hidden[:count], self.words[:count])


class Attention(NamedTuple):
    """The pointer's attention from each position of a window."""

    on_words: Tensor  # [B, T, S]: the probability of copying each recent word
    on_softmax: Tensor  # [B, T]: the sentinel's share, which completes those to 1
    words: Tensor  # [B, S]: the recent words, as indices into the batch's U words

    def mix(self, generated: Tensor, step: Step) -> Tensor:
        """Returns the targets' log-probabilities [N], given those under the softmax alone [N]."""
        is_target = self.words[:, None] == step.bag_columns[..., None]  # [B, T, S]
        copied = step.without_padding((self.on_words * is_target).sum(-1))  # [N]
        on_softmax = step.without_padding(self.on_softmax)  # [N]
        log_copied = copied.clamp_min(_SMALLEST_PROBABILITY).log()
        log_on_softmax = on_softmax.clamp_min(_SMALLEST_PROBABILITY).log()
        return torch.logaddexp(log_on_softmax + generated, log_copied)


class Pointer(nn.Module):
    """Attends from each position to the `span` positions before it."""

    def __init__(self, units: int, span: int, *, echo: bool) -> None:
        super().__init__()
        self._span = span
        self._echo_words = ECHO_WORDS if echo else 0
        # One layer gives the query, the sentinel's score and the echo bonuses.
        self.query = nn.Linear(units, units + 1 + self._echo_words)
        self.distances = nn.Parameter(torch.zeros(span.bit_length() + 1), requires_grad=echo)

    def forward(self, hidden: Tensor, recent: RecentWords) -> Attention:
        """Returns the attention from a window's `hidden` states [B, T, H].

        The window's own positions must be the last T of `recent`.
        """
        _, width, units = hidden.shape
        query, sentinel, bonuses = self.query(hidden).tensor_split([units, units + 1], -1)
        bias = self._distance_bias(width, recent.hidden.shape[1])  # [T, S]
        scores = torch.baddbmm(bias, query, recent.hidden.mT, alpha=1 / math.sqrt(units))

        echoes = torch.ones((), dtype=torch.bool, device=hidden.device)
        for back in range(1, self._echo_words + 1):
            before = recent.words[:, ECHO_WORDS - back : -back]  # [B, S]: `back` words earlier
            echoes = echoes & (before[:, None] == before[:, -width:, None])  # [B, T, S]
            bonus = bonuses[..., back - 1, None] + 1  # [B, T, 1]; it starts at about 1
            scores = scores.addcmul(echoes.float(), bonus)

        # The sentinel starts with as much weight as a whole span of positions.
        attention = torch.cat([scores, sentinel + math.log(self._span)], -1).softmax(-1)
        return Attention(attention[..., :-1], attention[..., -1], recent.words[:, ECHO_WORDS:])

    def _distance_bias(self, width: int, recent: int) -> Tensor:
        """Returns the bias [T, S], which is -∞ on a position that is not earlier or is too far."""
        positions = torch.arange(recent, device=self.distances.device)
        distances = positions[-width:, None] - positions  # [T, S]
        powers_of_two = distances.clamp(1, self._span).float().log2().ceil().long()
        in_reach = (distances > 0) & (distances <= self._span)
        return torch.where(in_reach, self.distances[powers_of_two], -math.inf)
