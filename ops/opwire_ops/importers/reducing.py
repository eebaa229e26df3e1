"""Lowerings that reduce along axes. Each keeps the dtype of its input, as both formats do."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.spec import axes_of
from opwire_ops.importers import shapes
from opwire_ops.importers.arithmetic import absolute, divide, maximum, reverse_order, where, widened
from opwire_ops.importers.shapes import Integers
from opwire_ops.importers.values import Value, apply, cast

Reducer: TypeAlias = Callable[[Value, Sequence[int]], Value]  # it gets one or more axes, and drops them


def reduce(reducer: Reducer, x: Value, axes: Integers, keep_dims: bool) -> Value:
    """With no axes, each element is reduced alone."""
    listed = shapes.vector(axes)
    if listed.literal == []:
        return reducer(shapes.expand_dims(x, 0), [0])
    if listed.literal is not None:
        result = reducer(x, axes_of(listed.literal, x.rank))
        return shapes.expand_dims(result, listed) if keep_dims else result
    # Our ops take fixed axes. So each axis becomes a pair, of which the second is always reduced, and its
    # size goes to one or the other when the graph runs.
    reduced, shape = shapes.among(listed, x.rank), shapes.shape_of(x)
    pairs = shapes.reshape(x, shapes.interleave(where(reduced, 1, shape), where(reduced, shape, 1)))
    result = reducer(pairs, range(1, 2 * x.rank, 2))
    return result if keep_dims else shapes.squeeze(result, listed)


def total(x: Value, axes: Sequence[int]) -> Value:
    return apply(ops.ReduceSum, x, axes=list(axes))


def mean(x: Value, axes: Sequence[int]) -> Value:
    if x.dtype in dtypes.FLOATS:
        return apply(ops.ReduceMean, x, axes=list(axes))
    return whole_mean(x, lambda wide: total(wide, axes), shapes.count_of(x, axes))


def whole_mean(x: Value, add_up: Callable[[Value], Value], count: Value) -> Value:
    """The mean of integers, rounded toward zero. Our means are float64, which cannot hold every int64."""
    wide = dtypes.accumulator(x.dtype)
    return cast(divide(add_up(cast(x, wide)), cast(maximum(count, 1), wide)), x.dtype)


def greatest(x: Value, axes: Sequence[int]) -> Value:
    return cast(apply(ops.ReduceMax, _as_number(x), axes=list(axes)), x.dtype)


def least(x: Value, axes: Sequence[int]) -> Value:
    return cast(reverse_order(greatest(reverse_order(_as_number(x)), axes)), x.dtype)


def _as_number(x: Value) -> Value:
    return cast(x, "uint8") if x.dtype == "bool" else x


def product(x: Value, axes: Sequence[int]) -> Value:
    one_segment = shapes.broadcast_to(shapes.integers(0), shapes.dims_of(x, axes))
    return shapes.squeeze(apply(ops.UnsortedSegmentProd, shapes.move_axes(x, axes, 0), one_segment, 1), 0)


def sum_of_squares(x: Value, axes: Sequence[int]) -> Value:
    return total(x * x, axes)


def l1_norm(x: Value, axes: Sequence[int]) -> Value:
    return total(absolute(x), axes)


def l2_norm(x: Value, axes: Sequence[int]) -> Value:
    return cast(apply(ops.Sqrt, sum_of_squares(widened(x), axes)), x.dtype)


def softmax(x: Value, axes: Integers = -1) -> Value:
    wide = widened(x)
    powers = apply(ops.Exp, wide - reduce(greatest, wide, axes, True))  # none of which overflows
    return cast(divide(powers, reduce(total, powers, axes, True)), x.dtype)
