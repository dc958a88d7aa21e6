"""Sixteen topics at a time. Left to itself, the compiler does a third of 50 topics one by one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

BLOCK = 16

_VECTOR = ir.VectorType(ir.FloatType(), BLOCK)


def padded(topics: int) -> int:
    """The length of an array over topics. What lies beyond them is zero."""
    return -(-topics // BLOCK) * BLOCK


def aligned(values: NDArray[Any], kind: type = np.float32) -> NDArray[Any]:
    """A copy that starts a cache line, and shares none."""
    room: NDArray[Any] = np.empty(values.size + 2 * BLOCK, kind)
    start = -room.ctypes.data // room.itemsize % BLOCK
    copy = room[start : start + values.size].reshape(values.shape)
    copy[:] = values
    return copy


def _blocks(context: Any, builder: Any, kinds: Any, arrays: Any, at: Any) -> list[Any]:
    starts = [
        context.make_array(kind)(context, builder, array).data
        for kind, array in zip(kinds, arrays, strict=False)
    ]
    return [builder.bitcast(builder.gep(start, [at]), _VECTOR.as_pointer()) for start in starts]


def _sum(builder: Any, vector: Any) -> Any:
    signature = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
    add = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.vector.reduce.fadd.v{BLOCK}f32"
    )
    return builder.call(add, [ir.FloatType()(-0.0), vector], fastmath=("reassoc",))


def _weigh_block(
    typing: Any, out: Any, prior: Any, own: Any, inverse: Any, smoothing: Any, at: Any
) -> Any:
    """out = prior * (own * inverse + smoothing) from `at` on, and its sum. All are contiguous."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, *sources = _blocks(context, builder, signature.args, arguments[:-1], arguments[-1])
        prior, own, inverse, smoothing = (builder.load(source, align=4) for source in sources)
        product = builder.fmul(own, inverse, flags=("contract",))
        result = builder.fmul(prior, builder.fadd(product, smoothing, flags=("contract",)))
        builder.store(result, target, align=4)
        return _sum(builder, result)

    return types.float32(out, prior, own, inverse, smoothing, types.intp), generate


def _sum_block(typing: Any, values: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (block,) = _blocks(context, builder, signature.args, arguments[:1], arguments[1])
        return _sum(builder, builder.load(block, align=4))

    return types.float32(values, types.intp), generate


def _prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Asks for the cache line of that element of a contiguous array, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (block,) = _blocks(context, builder, signature.args, arguments[:1], arguments[1])
        address, word = builder.bitcast(block, cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(fetch, [address, word(0), word(3), word(1)])

    return types.void(array, types.intp), generate


prefetch: Callable[..., None] = intrinsic(_prefetch)
weigh_block: Callable[..., float] = intrinsic(_weigh_block)
sum_block: Callable[..., float] = intrinsic(_sum_block)
