"""Reading and writing elements of any dtype, singly or in lanes: widened on the way in, rounded once on the way out.

`i` counts an array's elements in C order, whatever its rank.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from opwire_ops.kernels.halves import ENCODERS, emit_decoding
from opwire_ops.kernels.intrinsics import emit_call, intrinsic
from opwire_ops.kernels.lanes import Lanes, converted, shaped

STREAM_ALIGNMENT = 16  # bytes


@intrinsic
def load(_: Any, array: Any, i: Any) -> Any:
    """Element `i`, as float64, int64 or uint64."""
    return _wide(array)(array, types.int64), _emit_load


@intrinsic
def load_lanes(_: Any, array: Any, i: Any, count: Any) -> Any:
    """The `count` elements from `i` on, widened. `count` is a constant."""
    return Lanes(_wide(array), count.literal_value)(array, types.int64, count), _emit_load


@intrinsic
def load_padded(_: Any, array: Any, i: Any, count: Any) -> Any:
    """`load_lanes`, with 0 for the lanes that are past the array's end."""
    return Lanes(_wide(array), count.literal_value)(array, types.int64, count), partial(_emit_load, read=_read_padded)


@intrinsic
def lanes_for(_: Any, array: Any, value: Any, count: Any) -> Any:
    """`value` in each of `count` lanes, of the type that the elements of `array` are widened to."""
    lanes = Lanes(_wide(array), count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return converted(context, builder, args[1], value, lanes)

    return lanes(array, value, count), emit


@intrinsic
def store(_: Any, array: Any, i: Any, value: Any) -> Any:
    """Write a number or lanes at `i`, rounded to the nearest or wrapped."""
    return types.void(array, types.int64, value), _emit_store


@intrinsic
def store_cropped(_: Any, array: Any, i: Any, lanes: Any) -> Any:
    """`store`, without the lanes that are past the array's end."""
    return types.void(array, types.int64, lanes), partial(_emit_store, write=_write_cropped)


@intrinsic
def stream(_: Any, array: Any, i: Any, lanes: Any) -> Any:
    """`store`, past the cache, at a multiple of `STREAM_ALIGNMENT`. The kernel must end in `finish_streaming`."""
    return types.void(array, types.int64, lanes), partial(_emit_store, write=_write_past_cache)


@intrinsic
def load_weighted(_: Any, array: Any, i: Any, count: Any, weights: Any, j: Any) -> Any:
    """`load_padded`, times `weights[j]` unless `weights` is None. The products are rounded to the weights' dtype."""
    wide = Lanes(_wide(array), count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def loaded(kind: Any) -> Any:
            return _emit_load(context, builder, kind(array), args, _read_padded)

        if weights == types.none:
            return loaded(wide)
        # Where the factors fit in float32, multiplying them there is the rounding.
        narrow = weights.dtype == types.float32 and array.dtype != types.float64
        number = types.float32 if narrow else types.float64
        weight, lanes = _emit_load(context, builder, number(weights), args[3:]), shaped(number, wide)
        products = builder.fmul(loaded(lanes), converted(context, builder, weight, number, lanes))
        return _emit_widening(
            context, builder, weights, _emit_rounding(context, builder, weights, products, lanes)[0], wide
        )

    return wide(array, types.int64, count, weights, types.int64), emit


def _half(array: Any) -> str | None:
    """Which 16-bit float `array` holds, if it does."""
    return next(iter(array.dtype.fields)) if isinstance(array.dtype, types.Record) else None


def _wide(array: Any) -> Any:
    if isinstance(array.dtype, types.Integer):
        return types.int64 if array.dtype.signed else types.uint64
    return types.float64


class _Place:
    """Where in an array a value of the Numba type `stored` is, and how many elements are `left` from there on."""

    def __init__(self, context: Any, builder: Any, array: Any, args: Any, stored: Any) -> None:
        fields = context.make_array(array)(context, builder, args[0])
        self.type = context.get_value_type(stored)
        self.pointer = builder.bitcast(builder.gep(fields.data, [args[1]], inbounds=True), self.type.as_pointer())
        self.left = builder.sub(fields.nitems, args[1])
        self.itemsize = self.left.type(context.get_abi_sizeof(context.get_data_type(array.dtype)))


def _read(builder: Any, place: _Place) -> Any:
    return builder.load(place.pointer, align=1)


def _read_padded(builder: Any, place: _Place) -> Any:
    spare, result = _on_stack(builder, place.type), _on_stack(builder, place.type)
    with _whether_it_fits(builder, place) as (fits, overhangs):
        with fits:
            builder.store(_read(builder, place), result)
        with overhangs:
            builder.store(place.type(None), spare)
            cgutils.raw_memcpy(builder, spare, place.pointer, place.left, place.itemsize)
            builder.store(builder.load(spare), result)
    return builder.load(result)


def _write(builder: Any, place: _Place, value: Any) -> None:
    builder.store(value, place.pointer, align=1)


def _write_cropped(builder: Any, place: _Place, value: Any) -> None:
    spare = _on_stack(builder, place.type)
    with _whether_it_fits(builder, place) as (fits, overhangs):
        with fits:
            _write(builder, place, value)
        with overhangs:
            builder.store(value, spare)
            cgutils.raw_memcpy(builder, place.pointer, spare, place.left, place.itemsize)


def _write_past_cache(builder: Any, place: _Place, value: Any) -> None:
    instruction = builder.store(value, place.pointer, align=STREAM_ALIGNMENT)
    instruction.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


def _whether_it_fits(builder: Any, place: _Place) -> Any:
    return builder.if_else(builder.icmp_signed(">=", place.left, place.left.type(place.type.count)), likely=True)


def _on_stack(builder: Any, kind: Any) -> Any:
    with builder.goto_entry_block():  # Numba's own `alloca_once` would clear it on every pass
        return builder.alloca(kind)


def _emit_load(context: Any, builder: Any, signature: Any, args: Any, read: Callable[..., Any] = _read) -> Any:
    array, wide, half = signature.args[0], signature.return_type, _half(signature.args[0])
    stored = shaped(types.uint16 if half else array.dtype, wide)
    return _emit_widening(context, builder, array, read(builder, _Place(context, builder, array, args, stored)), wide)


def _emit_widening(context: Any, builder: Any, array: Any, value: Any, wide: Any) -> Any:
    """Emit the conversion of `value`, as `array` holds it, to the type `wide`."""
    if half := _half(array):
        return emit_decoding(context, builder, half, value, wide)
    return converted(context, builder, value, shaped(array.dtype, wide), wide)


def _emit_store(context: Any, builder: Any, signature: Any, args: Any, write: Callable[..., None] = _write) -> None:
    (array, _, kind), value = signature.args, args[2]
    value, stored = _emit_rounding(context, builder, array, value, kind)
    write(builder, _Place(context, builder, array, args, stored), value)


def _emit_rounding(context: Any, builder: Any, array: Any, value: Any, kind: Any) -> tuple[Any, Any]:
    """Emit the conversion of `value` to what `array` holds, and give the result with its type."""
    if half := _half(array):
        value, kind = emit_call(context, builder, ENCODERS[half], [value], [kind])
    stored = shaped(types.uint16 if half else array.dtype, kind)
    return converted(context, builder, value, kind, stored), stored
