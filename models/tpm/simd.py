"""Vector instructions that work on a block of sixteen topics at once.

Left to itself, the compiler would weigh a third of 50 topics one by one. So arrays over topics are
padded with zeros to whole blocks, and the innermost operations are written here as numba
intrinsics. An intrinsic receives the types of its arguments, and returns its signature and a
function that emits LLVM instructions. It can only be called from a kernel.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

BLOCK = 16  # single-precision numbers, which fill one cache line

_VECTOR = ir.VectorType(ir.FloatType(), BLOCK)


def padded(topic_count: int) -> int:
    """Rounds the number of topics up to whole blocks."""
    return (topic_count + BLOCK - 1) // BLOCK * BLOCK


def aligned(values: NDArray[Any], dtype: type = np.float32) -> NDArray[Any]:
    """Copies an array so that it starts a cache line and shares none with another array."""
    buffer: NDArray[Any] = np.empty(values.size + 2 * BLOCK, dtype)
    start = -buffer.ctypes.data // buffer.itemsize % BLOCK
    copy = buffer[start : start + values.size].reshape(values.shape)
    copy[:] = values
    return copy


def _weigh_block(
    typing_context: Any,
    out: Any,
    factor: Any,
    discounted: Any,
    inverse_total: Any,
    backoff: Any,
    start: Any,
) -> Any:
    """Multiplies a block of topics by Eq. 3 at the root, and returns the block's sum.

    It sets out = factor * (discounted * inverse_total + backoff). All must be contiguous.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, *sources = _block_pointers(context, builder, signature, arguments)
        factor, discounted, inverse_total, backoff = (
            builder.load(source, align=4) for source in sources
        )
        first_term = builder.fmul(discounted, inverse_total, flags=("contract",))
        probability = builder.fadd(first_term, backoff, flags=("contract",))
        result = builder.fmul(factor, probability)
        builder.store(result, target, align=4)
        return _emit_sum(builder, result)

    return types.float32(out, factor, discounted, inverse_total, backoff, types.intp), generate


def _sum_block(typing_context: Any, values: Any, start: Any) -> Any:
    """Returns the sum of a block of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (block,) = _block_pointers(context, builder, signature, arguments)
        return _emit_sum(builder, builder.load(block, align=4))

    return types.float32(values, types.intp), generate


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Asks for the cache line of an element of a contiguous array, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (block,) = _block_pointers(context, builder, signature, arguments)
        address = builder.bitcast(block, cgutils.voidptr_t)
        int32 = cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(fetch, [address, int32(0), int32(3), int32(1)])  # to read, to keep, as data

    return types.void(array, types.intp), generate


def _block_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Emits a pointer to a block of each array. The last argument is where the blocks start."""
    *arrays, start = arguments
    pointers = []
    for array_type, array in zip(signature.args[:-1], arrays, strict=True):
        data = context.make_array(array_type)(context, builder, array).data
        pointers.append(builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer()))
    return pointers


def _emit_sum(builder: Any, vector: Any) -> Any:
    """Emits the sum of a vector's elements, in whichever order is fastest."""
    function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
    name = f"llvm.vector.reduce.fadd.v{BLOCK}f32"
    add = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(add, [ir.FloatType()(-0.0), vector], fastmath=("reassoc",))


weigh_block: Callable[..., float] = intrinsic(_weigh_block)
sum_block: Callable[..., float] = intrinsic(_sum_block)
prefetch: Callable[..., None] = intrinsic(_prefetch)
