"""Machine operations that Numba does not offer. They can be called from kernels only."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _untyped_intrinsic

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _untyped_intrinsic


@_intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line `offset` bytes into `array`. It is harmless out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [args[1]])
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, int32(0), int32(3), int32(1)])  # to read, into every level, as data

    return types.void(array, types.int64), emit


@_intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the processor can, and alike in a loop's vector and scalar parts."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.fmuladd.f64"), args)

    return types.float64(types.float64, types.float64, types.float64), emit


def _bitcast(source: Any, target: Any) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(target))

    return _intrinsic(lambda _, value: (target(source), emit))


bits_of_float64 = _bitcast(types.float64, types.int64)
float64_of_bits = _bitcast(types.int64, types.float64)
bits_of_float32 = _bitcast(types.float32, types.uint32)
float32_of_bits = _bitcast(types.uint32, types.float32)


@_intrinsic
def array_at(_: Any, address: Any, like: Any) -> Any:
    """The array whose data is at `address`, with the dtype and shape of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[1])(context, builder, args[1])
        array.data = builder.inttoptr(args[0], array.data.type)
        return array._getvalue()

    return like(types.uintp, like), emit


@_intrinsic
def flattened(_: Any, array: Any) -> Any:
    """A C-contiguous array as one of rank 1. Numba's `reshape` calls into C, which LLVM cannot see through."""
    flat_type = array.copy(ndim=1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old, new = (
            context.make_array(array)(context, builder, args[0]),
            context.make_array(flat_type)(context, builder),
        )
        size = old.itemsize
        context.populate_array(new, data=old.data, shape=[old.nitems], strides=[size], itemsize=size, meminfo=None)
        return new._getvalue()

    return flat_type(array), emit
