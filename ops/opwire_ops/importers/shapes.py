"""Lowerings that read or change shapes. Sizes and axes may be constants, or known only when the graph runs."""

import warnings
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.core.limits import MAX_RANK
from opwire_ops.core.spec import axes_of, dims_in, text, unknown_rank
from opwire_ops.importers.values import Value, apply, apply_all, cast, constant

Integers: TypeAlias = Value | int | Sequence[int]  # an input of a node, or an attribute that stands for one


def integers(numbers: Integers) -> Value:
    return cast(numbers, "int64") if isinstance(numbers, Value) else constant(np.array(numbers, np.int64))


def scalar(x: Value) -> Value:
    return apply(ops.Reshape, x, []) if x.rank else x


def vector(numbers: Integers) -> Value:
    """A shape or a list of axes as int64, whose length `infer` will know."""
    listed = integers(numbers)
    dims_in("a shape or a list of axes", listed.spec)
    return pinned(listed) if listed.rank else apply(ops.ExpandDims, listed, axes=0)


def length(numbers: Value) -> int:
    return len(dims_in("a shape or a list of axes", numbers.spec))


def items(numbers: Integers) -> list[Value]:
    listed = vector(numbers)
    return [apply(ops.Gather, listed, position) for position in range(length(listed))]


def pinned(x: Value) -> Value:
    """`x`, in a form from which `infer` finds its last size whenever the importer knows it. That size sets a rank."""
    if not x.rank or x.inferred.shape[-1] is not None or (size := x.shape[-1]) is None or size > MAX_RANK:
        return x
    return apply(ops.Gather, x, list(range(size)), -1)


def shape_of(x: Value) -> Value:
    return apply(ops.ShapeOf, x)


def dims_of(x: Value, axes: Sequence[int]) -> Value:
    return apply(ops.Gather, shape_of(x), list(axes))


def count_of(x: Value, axes: Sequence[int] | None = None) -> Value:
    """The product of the sizes of `axes`, or of all axes."""
    return product(shape_of(x) if axes is None else dims_of(x, axes))


def product(sizes: Value) -> Value:
    """The product of a shape. It is known if each of its sizes is."""
    count = integers(1)
    for size in items(sizes):
        if size.literal != 1:
            count = size if count.literal == 1 else count * size
    return count


def reshape(x: Value, shape: Integers) -> Value:
    target = vector(shape)
    return x if target.literal == list(x.shape) else apply(ops.Reshape, x, target)


def broadcast_to(x: Value, shape: Integers) -> Value:
    target = vector(shape)
    return x if target.literal == list(x.shape) else apply(ops.BroadcastTo, x, target)


def ones_like(x: Value, dtype: str) -> Value:
    return broadcast_to(constant(np.ones((), dtype)), shape_of(x))


def common_shape(first: Value, second: Value) -> Value:
    """The shape that two shapes broadcast to. If they do not, broadcasting the first to it fails."""
    rank = max(length(first), length(second))
    first, second = (concat([integers([1] * (rank - length(shape))), shape]) for shape in (first, second))
    return apply(ops.Select, apply(ops.Equals, second, 1), first, second)


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    filled = [part for part in parts if part.shape != (0,)] or parts[:1]
    return filled[0] if len(filled) == 1 else apply(ops.Concat, *filled, axis=axis)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return apply(ops.Stack, *parts, axis=axis)


def interleave(first: Value, second: Value) -> Value:
    return reshape(stack([first, second], 1), 2 * length(first))


def permute(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == list(range(x.rank)) else apply(ops.Permute, x, axes=list(order))


def move_axes(x: Value, axes: Sequence[int], to: int) -> Value:
    """`x` with `axes` side by side, from position `to` on."""
    moved = axes_of(axes, x.rank)
    others = [axis for axis in range(x.rank) if axis not in moved]
    return permute(x, [*others[:to], *moved, *others[to:]])


def expand_dims(x: Value, axes: Integers) -> Value:
    new = vector(axes)
    if new.literal is not None:
        return apply(ops.ExpandDims, x, axes=new.literal) if new.literal else x
    rank = x.rank + length(new)
    return reshape(x, placed(shape_of(x), _other_axes(new, rank), 1, rank))


def squeeze(x: Value, axes: Integers | None = None) -> Value:
    """Without `axes`, every axis of size 1 goes."""
    gone = vector(_axes_of_size_one(x) if axes is None else axes)
    if gone.literal is not None:
        return apply(ops.Squeeze, x, axes=gone.literal) if gone.literal else x
    return reshape(x, apply(ops.Gather, shape_of(x), _other_axes(gone, x.rank)))


def _axes_of_size_one(x: Value) -> list[int]:
    """A rank cannot depend on a size. So an open batch stays, as whoever squeezes a column of scores intends."""
    axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    if None in (x.shape[1:] if axes else x.shape):
        raise unknown_rank(f"without axes, every dimension of shape {text(x.shape)}")
    if None in x.shape:
        warnings.warn(f"a squeeze of shape {text(x.shape)} keeps the first axis, even if its size is 1", stacklevel=2)
    return axes


def placed(values: Integers, positions: Integers, others: int, count: int) -> Value:
    """`count` integers, which are `values` at `positions` and `others` elsewhere."""
    values, positions = vector(values), vector(positions)
    if positions.literal is None:
        return apply(ops.ScatterUpdate, integers([others] * count), positions, values)
    taken = axes_of(positions.literal, count)
    if taken == tuple(range(count)):
        return values
    order = [taken.index(at) if at in taken else -1 for at in range(count)]
    return apply(ops.Gather, concat([values, integers([others])]), order)


def among(axes: Value, rank: int) -> Value:
    """For each axis of a tensor of this rank, whether `axes` names it."""
    return apply(ops.ScatterUpdate, constant(np.zeros(rank, bool)), axes, constant(np.ones(length(axes), bool)))


def _other_axes(axes: Value, rank: int) -> Value:
    """The axes that are not among `axes`, in order, since `top_k` breaks ties by index."""
    return apply_all(ops.TopK, apply(ops.Select, among(axes, rank), 0, 1), rank - length(axes))[1]


def tile(x: Value, repeats: Value) -> Value:
    return apply(ops.Tile, x, vector(repeats))
