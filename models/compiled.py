"""numba's decorator with the options that all kernels share, and with types kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])

_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    # Reordering sums lets loops over topics vectorise; NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}


def kernel(function: F) -> F:
    """A kernel allocates nothing, so it can do without reference counts, which cost it half
    its time when arrays travel in named tuples."""
    return cast(F, numba.njit(**_OPTIONS)(function))


def inlined(function: F) -> F:
    """For the inner loop: a call copies every field of every array in its named tuples."""
    return cast(F, numba.njit(forceinline=True, **_OPTIONS)(function))
