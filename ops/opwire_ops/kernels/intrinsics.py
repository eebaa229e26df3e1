"""Machine operations that Numba does not offer. They can be called from kernels only."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic(prefer_literal=True)

LINE = 64  # bytes in a cache line
_FIRST_LEVEL, _SECOND_LEVEL, _NOT_KEPT = 3, 2, 0  # as LLVM numbers them


def emit_call(context: Any, builder: Any, piece: Any, values: Sequence[Any], kinds: Sequence[Any]) -> tuple[Any, Any]:
    """Emit a call of an `inline` function on values of these Numba types, and give its result with its type."""
    function = context.typing_context.resolve_value_type(piece)
    signature = function.get_call_type(context.typing_context, tuple(kinds), {})
    return context.get_function(function, signature)(builder, values), signature.return_type


@intrinsic
def prefetch(_: Any, array: Any, i: Any, count: Any) -> Any:
    """Start loading a line for each `LINE` bytes of the `count` elements from `i` on. It is harmless out of bounds.

    `count` is a constant.
    """

    return _prefetching(array, count, _FIRST_LEVEL)


@intrinsic
def prefetch_far(_: Any, array: Any, i: Any, count: Any) -> Any:
    """`prefetch`, only as far as the second-level cache, which can wait for more lines at once."""
    return _prefetching(array, count, _SECOND_LEVEL)


@intrinsic
def prefetch_once(_: Any, array: Any, i: Any, count: Any) -> Any:
    """`prefetch`, for elements that are read only once, and so should push nothing else out of the cache."""
    return _prefetching(array, count, _NOT_KEPT)


def _prefetching(array: Any, count: Any, locality: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        first, int32 = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for offset in range(0, count.literal_value * context.get_abi_sizeof(context.get_data_type(array.dtype)), LINE):
            address = builder.gep(first, [int32(offset)])
            builder.call(function, [address, int32(0), int32(locality), int32(1)])  # to read, as data

    return types.void(array, types.int64, count), emit


@intrinsic
def finish_streaming(_: Any) -> Any:
    """Make the stores that bypassed the cache visible to other threads."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, ir.IntType(64))

    return types.int64(array), emit


@intrinsic
def array_at(_: Any, address: Any, like: Any) -> Any:
    """The array whose data is at `address`, with the dtype and shape of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[1])(context, builder, args[1])
        array.data = builder.inttoptr(args[0], array.data.type)
        return array._getvalue()

    return like(types.uintp, like), emit
