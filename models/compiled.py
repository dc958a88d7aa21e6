"""numba's decorator with the options that all kernels share, and with types kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])

# Reordering sums lets loops over topics vectorise; NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: F) -> F:
    """A kernel allocates nothing, so it can do without reference counts, which cost it half
    its time when arrays travel in named tuples."""
    options: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}
    return cast(F, numba.njit(fastmath=_FAST_MATH, **options)(function))
