"""Lowerings that reduce along axes. Each keeps the dtype of its input, as both formats do."""

from collections.abc import Callable, Sequence
from typing import Protocol

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.spec import axes_of
from opwire_ops.graph.op import Op
from opwire_ops.importers import shapes
from opwire_ops.importers.arithmetic import divide, maximum, where
from opwire_ops.importers.shapes import Integers
from opwire_ops.importers.values import Value, apply, cast


class Reducer(Protocol):
    """A reduction along one or more fixed axes."""

    def __call__(self, x: Value, axes: Sequence[int], keep_dims: bool = False, /) -> Value: ...


def reduce(reducer: Reducer, x: Value, axes: Integers, keep_dims: bool) -> Value:
    """With no axes, each element is reduced alone."""
    listed = shapes.vector(axes)
    if listed.literal == []:
        return reducer(shapes.expand_dims(x, 0), [0])
    if listed.literal is not None:
        return reducer(x, axes_of(listed.literal, x.rank), keep_dims)
    # Our ops take fixed axes. So each axis becomes a pair, of which the second is always reduced, and its
    # size goes to one or the other when the graph runs.
    reduced, shape = shapes.among(listed, x.rank), shapes.shape_of(x)
    pairs = shapes.reshape(x, shapes.interleave(where(reduced, 1, shape), where(reduced, shape, 1)))
    result = reducer(pairs, range(1, 2 * x.rank, 2))
    return result if keep_dims else shapes.squeeze(result, listed)


def by(kind: type[Op], on_bools: type[Op] | None = None) -> Reducer:
    """The reduction that one of our ops does. `on_bools` is the op that means the same for bools."""

    def reducer(x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
        chosen = on_bools if on_bools and x.dtype == "bool" else kind
        return cast(apply(chosen, x, axes=list(axes), keep_dims=keep_dims), x.dtype)

    return reducer


total = by(ops.ReduceSum)
product = by(ops.ReduceProd)
greatest = by(ops.ReduceMax, ops.Any)
least = by(ops.ReduceMin, ops.All)


def mean(x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    if x.dtype in dtypes.FLOATS:
        return by(ops.ReduceMean)(x, axes, keep_dims)
    return whole_mean(x, lambda wide: total(wide, axes, keep_dims), shapes.count_of(x, axes))


def whole_mean(x: Value, add_up: Callable[[Value], Value], count: Value) -> Value:
    """The mean of integers, rounded toward zero. Our means are float64, which cannot hold every int64."""
    wide = dtypes.accumulator(x.dtype)
    return cast(divide(add_up(cast(x, wide)), cast(maximum(count, 1), wide)), x.dtype)


def norm(kind: type[Op], term: type[Op]) -> Reducer:
    """A norm that adds up a `term` of each element. Integers stay exact, which `kind` would make float64."""

    def reducer(x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
        return by(kind)(x, axes, keep_dims) if x.dtype in dtypes.FLOATS else total(apply(term, x), axes, keep_dims)

    return reducer
