"""Reading and writing lanes of float32 or float64 as they are. `elements.py` would widen them, which halves the speed.

`i` counts an array's elements in C order, whatever its rank.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.intrinsics import LINE, address_of, intrinsic
from opwire_ops.kernels.jit import loop
from opwire_ops.kernels.lanes import Lanes, call_llvm, converted, llvm_name

_INT32 = ir.IntType(32)


@loop
def aligned(room: Array) -> Array:
    """`room` from its first whole cache line on. Lanes that straddle two lines take twice as long to read or write."""
    return room[-address_of(room) % LINE // room.itemsize :]


@intrinsic
def filled(_: Any, array: Any, number: Any, count: Any) -> Any:
    """`number` in each of `count` lanes, of the dtype of `array`. `count` is a constant."""
    lanes = Lanes(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return converted(context, builder, args[1], number, lanes)

    return lanes(array, number, count), emit


@intrinsic
def read(_: Any, array: Any, i: Any, count: Any) -> Any:
    """The `count` elements from `i` on. `count` is a constant."""
    lanes = Lanes(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, args, lanes), align=1)

    return lanes(array, types.int64, count), emit


@intrinsic
def read_some(_: Any, array: Any, i: Any, count: Any, padding: Any) -> Any:
    """The lanes `padding`, with up to `count` elements from `i` on in place of the first of them."""
    assert padding.dtype == array.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args, padding)
        with _whether_all(builder, args[2], padding) as (all_lanes, some_lanes):
            with all_lanes:
                whole, whole_block = builder.load(pointer, align=1), builder.block
            with some_lanes:
                operands = [pointer, _INT32(1), _mask(context, builder, args[2], padding), args[3]]
                part = call_llvm(builder, f"masked.load.{llvm_name(padding)}.p0", args[3].type, operands)
                part_block = builder.block
        result = builder.phi(whole.type)
        result.add_incoming(whole, whole_block)
        result.add_incoming(part, part_block)
        return result

    return padding(array, types.int64, types.int64, padding), emit


@intrinsic
def write_some(_: Any, array: Any, i: Any, count: Any, lanes: Any) -> Any:
    """Write up to `count` of the lanes from `i` on, rounded to the nearest."""
    stored = Lanes(array.dtype, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, value = _pointer(context, builder, array, args, stored), args[3]
        value = converted(context, builder, value, lanes, stored)
        with _whether_all(builder, args[2], stored) as (all_lanes, some_lanes):
            with all_lanes:
                builder.store(value, pointer, align=1)
            with some_lanes:
                operands = [value, pointer, _INT32(1), _mask(context, builder, args[2], stored)]
                call_llvm(builder, f"masked.store.{llvm_name(stored)}.p0", ir.VoidType(), operands)

    return types.void(array, types.int64, types.int64, lanes), emit


def _array_at(dtype: Any) -> Callable[..., Any]:
    """An intrinsic that gives the floats at an address, as an array that can be indexed but has no size."""
    kind = types.Array(dtype, 1, "C", aligned=False)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        array.data = builder.inttoptr(args[0], array.data.type)
        return array._getvalue()

    return intrinsic(lambda _, address: (kind(types.int64), emit))


float32_at, float64_at = _array_at(types.float32), _array_at(types.float64)


def _pointer(context: Any, builder: Any, array: Any, args: Any, lanes: Lanes) -> Any:
    data = context.make_array(array)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(lanes).as_pointer())


def _whether_all(builder: Any, count: Any, lanes: Lanes) -> Any:
    """A branch for whole lanes, since some processors are slow to apply a mask."""
    return builder.if_else(builder.icmp_signed(">=", count, count.type(lanes.count)), likely=True)


def _mask(context: Any, builder: Any, count: Any, lanes: Lanes) -> Any:
    counts = converted(context, builder, count, types.int64, Lanes(types.int32, lanes.count))
    return builder.icmp_signed("<", counts.type(list(range(lanes.count))), counts)
