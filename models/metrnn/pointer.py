"""A pointer sentinel mixture (Merity et al. 2017): attention over earlier states copies the words
that followed them, and what the sentinel gets goes to the softmax."""

import math

import torch
from torch import Tensor, nn

CONTEXT = 2  # words before a position that an echo compares


class Pointer(nn.Module):
    def __init__(self, units: int, span: int, *, echo: bool) -> None:
        super().__init__()
        self._span, self._echo = span, echo
        self.query = nn.Linear(units, units + 1 + CONTEXT * echo)  # the sentinel, and the echoes
        self.distances = nn.Parameter(torch.zeros(span.bit_length() + 1), requires_grad=echo)

    def forward(self, states: Tensor, keys: Tensor, words: Tensor) -> Tensor:
        """Attention [B, T, S + 1] over the S keys, of which the last T are the states' own, and
        the sentinel. `words` [B, CONTEXT + S] ends with the word that followed each key."""
        (_, length, units), span = states.shape, self._span
        query, sentinel, echoes = self.query(states).tensor_split([units, units + 1], -1)
        places = torch.arange(keys.shape[1], device=keys.device)
        back = places[-length:, None] - places  # [T, S]: how far before
        octaves = back.clamp(1, span).float().log2().ceil().long()
        bias = torch.where((back > 0) & (back <= span), self.distances[octaves], -math.inf)
        scores = torch.baddbmm(bias, query, keys.mT, alpha=1 / math.sqrt(units))
        same = torch.ones((), dtype=torch.bool, device=keys.device)
        for far in range(CONTEXT * self._echo):
            before = words[:, CONTEXT - 1 - far : -1 - far]
            same = same & (before[:, None] == before[:, -length:, None])
            scores = scores.addcmul(same.float(), echoes[..., far, None] + 1)
        return torch.cat([scores, sentinel + math.log(span)], -1).softmax(-1)
