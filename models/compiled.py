"""What all numba kernels share: their decorators, their cache, and their random numbers.

A kernel is a function that numba compiles on its first call and then caches on disk. The compiled
code contains the kernels and constants that it uses from other files, but numba checks only the
kernel's own file for changes. So the cache files here are named after a hash of that file and of
every file of this package that it imports, directly or through others. An edit to any of them
recompiles the kernel in the next process, and an edit elsewhere does not.
"""

import ast
import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., object])

Floats = NDArray[np.float32]  # single precision, in which the kernels weigh topics
RandomState = NDArray[np.uint64]

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # No reference counts. They take half of a kernel's time when arrays travel in named tuples.
    "_nrt": False,
    # Reordering sums lets loops over topics vectorise; NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}


def kernel(function: Function) -> Function:
    """Compiles a function with numba. It runs without the GIL, and cannot allocate arrays."""
    return _compile(function, forceinline=False)


def inlined(function: Function) -> Function:
    """Compiles a function like `kernel`, and copies its code into each kernel that calls it.

    This is for the inner loop, where a call would copy every field of its named tuples.
    """
    return _compile(function, forceinline=True)


def _compile(function: Function, *, forceinline: bool) -> Function:
    dispatcher = numba.njit(forceinline=forceinline, **_OPTIONS)(function)
    # This is where `cache=True` would put numba's own cache. If neither the installation nor the
    # user's home can be written to, numba finds no place for it, and each process compiles anew.
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function)  # type: ignore[no-untyped-call]
    return cast(Function, dispatcher)


class _KernelCacheFiles(CompileResultCacheImpl):
    """Puts the hash of a kernel's sources into the names of its cache files.

    A stale file must not even be opened: it is a pickle, and may name a class that is gone.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._sources_hash = _hash_sources(function.__module__)
        super().__init__(function)  # type: ignore[no-untyped-call]

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        name = super().get_filename_base(fullname, abiflags)  # type: ignore[no-untyped-call]
        return f"{name}.{self._sources_hash}"


class _KernelCache(FunctionCache):
    _impl_class = _KernelCacheFiles


def _hash_sources(module_name: str) -> str:
    """Hashes a module and all the modules of its top-level package that it imports."""
    prefix = module_name.partition(".")[0] + "."
    sources: dict[str, bytes] = {}
    waiting = [module_name]
    while waiting:
        name = waiting.pop()
        file = getattr(sys.modules.get(name), "__file__", None)  # None if the name is no module
        if name in sources or file is None:
            continue
        sources[name] = Path(file).read_bytes()
        for imported in _imported_names(sources[name], sys.modules[name].__package__):
            if imported.startswith(prefix):
                waiting.append(imported)

    digest = hashlib.sha256()
    for name in sorted(sources):
        digest.update(sources[name])
    return digest.hexdigest()[:16]


@cache
def _imported_names(source: bytes, package: str | None) -> list[str]:
    """Lists what a module imports at its top level. `from a import b` gives `a` and `a.b`."""
    names = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            parent = resolve_name("." * statement.level + (statement.module or ""), package)
            names.append(parent)
            names += [f"{parent}.{alias.name}" for alias in statement.names]
    return names


def new_random_state(generator: np.random.Generator) -> RandomState:
    """Draws the state from which a kernel takes its random numbers.

    Only the first element is used. The padding around it gives it a cache line of its own, which
    threads would otherwise fight over.
    """
    return generator.integers(2**63, size=32, dtype=np.uint64)[16:]


@inlined
def uniform(state: RandomState) -> float:
    """Draws a number in [0, 1) by SplitMix64, and advances the state."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53
