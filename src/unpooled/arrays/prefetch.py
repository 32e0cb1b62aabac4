"""Hints to the processor's caches, for compiled loops."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _prefetcher(nearness: int) -> Any:
    """Build a hint to fetch `array.flat[offset]` early, since shuffled rows defeat the CPU."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        word = cgutils.int32_t
        kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [address.type, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, word(0), word(nearness), word(1)])
        return context.get_dummy_value()

    @intrinsic
    def prefetch(context: Any, array: Any, offset: Any) -> Any:
        return types.void(array, types.intp), generate

    return prefetch


prefetch, prefetch_to_second_cache = _prefetcher(3), _prefetcher(2)
