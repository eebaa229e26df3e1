"""Lowerings that pick elements: slices, and the gathers that address elements in another way than ours."""

from collections.abc import Sequence

from opwire_ops import catalog as ops
from opwire_ops.core.spec import axes_of, axis_of
from opwire_ops.importers import shapes
from opwire_ops.importers.arithmetic import reverse_order
from opwire_ops.importers.shapes import Integers, integers
from opwire_ops.importers.values import Value, apply, apply_all

LAST = 2**63 - 1  # a bound that lies beyond the end of any axis


def gather(x: Value, indices: Value, axis: Integers = 0) -> Value:
    along = integers(axis)
    return apply(ops.Gather, x, indices, along if along.literal is None else shapes.scalar(along).literal)


def gather_nd(x: Value, indices: Value, batch_dims: int = 0) -> Value:
    return apply(ops.GatherNd, x, shapes.pinned(indices), batch_dims=batch_dims)


def size_along(x: Value, axis: Integers) -> Value:
    return gather(shapes.shape_of(x), shapes.scalar(integers(axis)))


def positions_along(x: Value, axis: Integers) -> Value:
    return apply(ops.Range, 0, size_along(x, axis))


def sliced(x: Value, axes: Integers, starts: Integers, stops: Integers, steps: Integers | None = None) -> Value:
    """Python's `start:stop:step` along each of `axes`."""
    axes = shapes.vector(axes)
    begin, end = shapes.placed(starts, axes, 0, x.rank), shapes.placed(stops, axes, LAST, x.rank)
    strides = None if steps is None else shapes.placed(steps, axes, 1, x.rank)
    if (begin.literal, end.literal) == ([0] * x.rank, [LAST] * x.rank) and (
        strides is None or strides.literal == [1] * x.rank
    ):
        return x
    cut = range(x.rank) if axes.literal is None else axes_of(axes.literal, x.rank)
    whole = sum(1 << axis for axis in range(x.rank) if axis not in cut)  # so that `infer` keeps their sizes
    return apply(ops.StridedSlice, x, begin, end, strides, begin_mask=whole, end_mask=whole)


def split(x: Value, axis: Integers, sizes: Sequence[Value]) -> list[Value]:
    """Consecutive slices. One size may be -1: whatever is left."""
    along = shapes.scalar(integers(axis)).required("axis")
    return apply_all(ops.SplitV, x, shapes.stack(sizes), axis=along, num=len(sizes))


def element_tuples(indices: Value, axis: int) -> Value:
    """The index tuple of each element of `indices`: its own position, but its value along `axis`."""
    along, shape = axis_of(axis, indices.rank), shapes.shape_of(indices)

    def coordinate(own: int) -> Value:
        positions = positions_along(indices, own)
        return shapes.broadcast_to(shapes.expand_dims(positions, range(1, indices.rank - own)), shape)

    return shapes.stack([integers(indices) if own == along else coordinate(own) for own in range(indices.rank)], -1)


def top_k(x: Value, k: Integers, axis: int = -1, largest: bool = True) -> list[Value]:
    along = axis_of(axis, x.rank)
    keys = shapes.move_axes(x if largest else reverse_order(x), [along], x.rank)
    values, indices = (shapes.move_axes(each, [-1], along) for each in apply_all(ops.TopK, keys, integers(k)))
    return [values if largest else reverse_order(values), indices]
