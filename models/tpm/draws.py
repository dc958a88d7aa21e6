"""Random draws inside kernels, from a state that the caller owns."""

import numpy as np
from numpy.typing import NDArray

from clintopics.models.compiled import inlined
from clintopics.models.tpm.simd import BLOCK

State = NDArray[np.uint64]
Weights = NDArray[np.float32]


def new_state(generator: np.random.Generator) -> State:
    """Long enough to have a cache line of its own, which threads would otherwise fight over."""
    return generator.integers(2**63, size=32, dtype=np.uint64)[16:]


@inlined
def uniform(state: State) -> float:
    """SplitMix64, as a number in [0, 1)."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@inlined
def pick(weights: Weights, sums: Weights, left: float, otherwise: int) -> int:
    """The index at which the running sum passes `left`. `sums` holds each block's weight."""
    for block in range(len(sums)):
        if left < sums[block]:
            for k in range(block * BLOCK, (block + 1) * BLOCK):
                left -= weights[k]
                if left < 0:
                    return k
            break
        left -= sums[block]
    return otherwise  # rounding left a sliver over
