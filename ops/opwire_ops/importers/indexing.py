"""Lowerings that pick elements: slices, and the gathers that address elements in another way than ours."""

from collections.abc import Sequence

from opwire_ops import catalog as ops
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import axis_of, text
from opwire_ops.importers import shapes
from opwire_ops.importers.arithmetic import clip, equal, less_equal, reverse_order, where
from opwire_ops.importers.shapes import Integers, integers
from opwire_ops.importers.values import Value, apply, apply_all

FIRST, LAST = -(2**63), 2**63 - 1  # bounds that lie beyond either end of any axis


def gather(x: Value, indices: Value, axis: Integers = 0) -> Value:
    along = integers(axis)
    return apply(ops.Gather, x, indices, along if along.literal is None else shapes.scalar(along).literal)


def gather_nd(x: Value, indices: Value, batch_dims: int = 0) -> Value:
    return apply(ops.GatherNd, x, shapes.pinned(indices), batch_dims=batch_dims)


def size_along(x: Value, axis: Integers) -> Value:
    return gather(shapes.shape_of(x), shapes.scalar(integers(axis)))


def slice_along(
    x: Value,
    axis: Integers,
    start: Integers | None,
    stop: Integers | None,
    step: Integers = 1,
    *,
    start_within: bool = False,
) -> Value:
    """Python's `start:stop:step` along one axis.

    Going backwards from before the first element, Python takes nothing; `start_within` takes that element.
    """
    step, size = integers(step), size_along(x, axis)
    if step.literal == 0:
        raise InvalidArgument("a slice's step is 0")
    forward = less_equal(0, step)
    start = where(forward, 0, LAST) if start is None else integers(start)
    stop = where(forward, LAST, FIRST) if stop is None else integers(stop)
    if (start.literal, stop.literal, step.literal) == (0, LAST, 1):
        return x
    low, high = where(forward, 0, -1), where(forward, size, size - 1)
    start = clip(_from_front(start, size), 0 if start_within else low, high)
    stop = clip(_from_front(stop, size), low, high)
    return gather(x, apply(ops.Range, start, stop, step), axis)


def _from_front(position: Value, size: Value) -> Value:
    return where(less_equal(0, position), position, position + size)


def split(x: Value, axis: Integers, sizes: Sequence[Value]) -> list[Value]:
    """Consecutive slices. One size may be -1: whatever is left."""
    left = size_along(x, axis) - sum(sizes, integers(0))
    if left.literal and all(size.literal not in (-1, None) for size in sizes):
        raise ShapeMismatch(f"sizes {text([size.literal for size in sizes])} do not add up to the axis that is split")
    parts, start = [], integers(0)
    for size in sizes:
        stop = start + where(equal(size, -1), left - 1, size)  # `left` counts the -1 as a size
        parts.append(gather(x, apply(ops.Range, start, stop), axis))
        start = stop
    return parts


def element_tuples(indices: Value, axis: int) -> Value:
    """The index tuple of each element of `indices`: its own position, but its value along `axis`."""
    along, shape = axis_of(axis, indices.rank), shapes.shape_of(indices)

    def coordinate(own: int) -> Value:
        positions = apply(ops.Range, 0, size_along(indices, own))
        return shapes.broadcast_to(shapes.expand_dims(positions, range(1, indices.rank - own)), shape)

    return shapes.stack([integers(indices) if own == along else coordinate(own) for own in range(indices.rank)], -1)


def top_k(x: Value, k: Integers, axis: int = -1, largest: bool = True) -> list[Value]:
    along = axis_of(axis, x.rank)
    keys = shapes.move_axes(x if largest else reverse_order(x), [along], x.rank)
    values, indices = (shapes.move_axes(each, [-1], along) for each in apply_all(ops.TopK, keys, integers(k)))
    return [values if largest else reverse_order(values), indices]
