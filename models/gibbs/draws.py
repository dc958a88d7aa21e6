"""Random draws inside kernels, from a state that the caller owns."""

import numpy as np
from numpy.typing import NDArray

from clintopics.models.compiled import kernel

State = NDArray[np.uint64]
Weights = NDArray[np.float32]


def new_state(generator: np.random.Generator) -> State:
    return generator.integers(2**63, size=1, dtype=np.uint64)


@kernel
def uniform(state: State) -> float:
    """SplitMix64, as a number in [0, 1)."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@kernel
def total(weights: Weights) -> np.float32:
    result = np.float32(0)
    for k in range(len(weights)):
        result += weights[k]
    return result


@kernel
def pick(weights: Weights, weight_sum: np.float32, likely: int, state: State) -> int:
    """An index drawn in proportion to its weight. Trying the `likely` one first saves the scan."""
    left = np.float32(uniform(state)) * weight_sum - weights[likely]
    if left < 0:
        return likely
    weights[likely] = 0
    for k in range(len(weights)):
        left -= weights[k]
        if left < 0:
            return k
    return likely  # rounding left a sliver over
