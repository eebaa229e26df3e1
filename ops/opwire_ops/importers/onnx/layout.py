"""Lowerings of the ONNX nodes that make, move or pick elements."""

from collections.abc import Callable
from functools import partial

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import axis_of, dims_in
from opwire_ops.importers import idioms, indexing, shapes
from opwire_ops.importers.arithmetic import clip, equal, maximum, minimum, where
from opwire_ops.importers.shapes import Integers
from opwire_ops.importers.values import Value, apply, apply_all, cast, constant
from opwire_ops.importers.walk import Lowering, chosen


def _constant(
    value: Value | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    if value is not None:
        return value
    forms = [(value_float, "float32"), (value_floats, "float32"), (value_int, "int64"), (value_ints, "int64")]
    for numbers, dtype in forms:
        if numbers is not None:
            return constant(np.array(numbers, dtype))
    raise InvalidArgument("its value is text, sparse or missing, expected numbers")


def _constant_of_shape(shape: Value, value: Value | None = None) -> Value:
    return shapes.broadcast_to(shapes.scalar(value or constant(np.float32(0))), shape)


def _shape(x: Value, start: int = 0, end: int | None = None) -> Value:
    axes = range(x.rank)[start:end]
    return shapes.shape_of(x) if len(axes) == x.rank else shapes.dims_of(x, axes)


def _reshape(x: Value, shape: Integers, allowzero: int = 0) -> Value:
    """Unless `allowzero`, a 0 stands for the size of that axis of `x`."""
    target = shapes.vector(shape)
    dims = dims_in("shape", target.spec)
    if allowzero or not {0, None} & set(dims):
        return shapes.reshape(x, target)
    resolved = where(equal(target, 0), _resized(shapes.shape_of(x), len(dims), 0), target)
    if -1 in dims:  # it comes from the axes that are not copied, since an empty batch would leave it undetermined
        others = where(equal(_resized(target, x.rank, 1), 0), 1, shapes.shape_of(x))
        left = apply(ops.Floordiv, shapes.product(others), shapes.product(maximum(target, 1)))
        resolved = where(equal(target, -1), left, resolved)
    return shapes.reshape(x, resolved)


def _resized(sizes: Value, length: int, filling: int) -> Value:
    if (missing := length - shapes.length(sizes)) >= 0:
        return shapes.concat([sizes, shapes.integers([filling] * missing)])
    return indexing.gather(sizes, shapes.integers(range(length)))


def flatten(x: Value, axis: int = 1) -> Value:
    cut = axis if axis == x.rank else axis_of(axis, x.rank)
    return shapes.reshape(x, shapes.stack([shapes.count_of(x, range(cut)), shapes.count_of(x, range(cut, x.rank))]))


def _expand(x: Value, shape: Value) -> Value:
    """Unlike `broadcast_to`, the shape broadcasts too."""
    return shapes.broadcast_to(x, shapes.common_shape(shapes.shape_of(x), shapes.vector(shape)))


def _concat(*inputs: Value, axis: int = 1) -> Value:
    """ONNX requires one dtype, but PyTorch's newer exporter joins a bag's int32 offsets to an int64 size."""
    is_mixed = {x.dtype for x in inputs} == {"int32", "int64"}
    return shapes.concat(list(map(shapes.integers, inputs)) if is_mixed else inputs, axis)


def _transpose(x: Value, perm: list[int] | None = None) -> Value:
    return shapes.permute(x, range(x.rank)[::-1] if perm is None else perm)


def _slice(
    x: Value, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Value:
    count = shapes.length(shapes.vector(starts))
    axes, starts = shapes.vector(range(count) if axes is None else axes), shapes.vector(starts)
    if any(shapes.length(shapes.vector(each)) != count for each in (axes, ends, steps) if each is not None):
        raise ShapeMismatch("starts, ends, axes and steps must have one length")
    if steps is not None and min(shapes.vector(steps).literal or [-1]) < 0:
        # Going backwards from before the first element, ONNX takes that element, and Python takes nothing.
        starts = maximum(starts, -indexing.gather(shapes.shape_of(x), axes))
    return indexing.sliced(x, axes, starts, ends, steps)


def _split(x: Value, split: Integers | None = None, *, axis: int = 0, outputs: int) -> list[Value]:
    """Without sizes the parts are equal, but for a shorter last one."""
    if split is not None:
        return indexing.split(x, axis, shapes.items(split))
    each = apply(ops.Floordiv, indexing.size_along(x, axis) + (outputs - 1), outputs)
    return [indexing.sliced(x, axis, each * part, each * (part + 1)) for part in range(outputs)]


def _element_tuples(data: Value, indices: Value, axis: int) -> Value:
    if indices.rank != data.rank:
        raise ShapeMismatch(f"indices has rank {indices.rank}, expected {data.rank} like data")
    return indexing.element_tuples(indices, axis)


def _gather_elements(data: Value, indices: Value, axis: int = 0) -> Value:
    return indexing.gather_nd(data, _element_tuples(data, indices, axis))


def _scatter_mean(data: Value, indices: Value, updates: Value) -> Value:
    """The mean of each element and its updates. For integers it rounds down, and not toward zero as `Div` does."""
    wide = dtypes.accumulator(data.dtype)
    totals = apply(ops.ScatterNdAdd, cast(data, wide), indices, cast(updates, wide))
    counts = apply(ops.ScatterNdAdd, shapes.ones_like(data, wide), indices, shapes.ones_like(updates, wide))
    return cast(apply(ops.Divide if wide == "float64" else ops.Floordiv, totals, counts), data.dtype)


_SCATTERS: dict[str, Callable[..., Value]] = {
    "none": partial(apply, ops.ScatterNdUpdate),
    "add": partial(apply, ops.ScatterNdAdd),
    "mul": partial(apply, ops.ScatterNdMul),
    "max": partial(apply, ops.ScatterNdMax),
    "min": partial(apply, ops.ScatterNdMin),
    "mean": _scatter_mean,
}


def _scatter_nd(data: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    scatter = chosen("reduction", reduction, _SCATTERS)
    if data.dtype == "bool" and reduction != "none":  # a sum of bools is their greatest, and a product their least
        scatter = _SCATTERS["max" if reduction in ("add", "max") else "min"]
        return cast(scatter(cast(data, "uint8"), indices, cast(updates, "uint8")), "bool")
    return scatter(data, indices, updates)


def scatter_elements(data: Value, indices: Value, updates: Value, axis: int = 0, reduction: str = "none") -> Value:
    return _scatter_nd(data, _element_tuples(data, indices, axis), updates, reduction)


def _gather(data: Value, indices: Value, axis: int = 0) -> Value:
    return idioms.rows_of(data, indices) if axis == 0 else indexing.gather(data, indices, axis)


def _pad(
    x: Value,
    pads: Integers,
    constant_value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    value: float = 0,
) -> Value:
    """`pads` has the widths before each of `axes`, and then those after. A negative width crops."""
    listed = shapes.vector(range(x.rank) if axes is None else axes)
    halves = indexing.split(shapes.vector(pads), 0, [shapes.integers(shapes.length(listed))] * 2)
    before, after = (shapes.placed(half, listed, 0, x.rank) for half in halves)
    crops = any(width is None or width < 0 for half in (before, after) for width in dims_in("pads", half.spec))
    widths = shapes.stack([maximum(before, 0), maximum(after, 0)], 1)

    def cropped(x: Value) -> Value:
        stops = shapes.shape_of(x) + minimum(after, 0)
        return indexing.sliced(x, range(x.rank), maximum(-before, 0), stops) if crops else x

    if mode == "constant":
        filling = shapes.scalar(constant_value) if constant_value else cast(constant(value), x.dtype)
        return cropped(apply(ops.Pad, x, widths, filling))
    source, x = chosen("mode", mode, _PADDINGS), cropped(x)
    for axis in range(x.rank):
        ahead, behind = shapes.items(apply(ops.Gather, widths, axis))
        if (ahead.literal, behind.literal) != (0, 0):
            size = indexing.size_along(x, axis)
            x = indexing.gather(x, source(apply(ops.Range, -ahead, size + behind), size), axis)
    return x


def _reflected(positions: Value, size: Value) -> Value:
    period = (size - 1) * 2
    phases = apply(ops.FloorMod, positions, period)
    return minimum(phases, period - phases)


# The position within an axis of `size` from which each mode copies the element at each of `positions`.
_PADDINGS: dict[str, Callable[[Value, Value], Value]] = {
    "edge": lambda positions, size: clip(positions, 0, size - 1),
    "reflect": _reflected,
    "wrap": partial(apply, ops.FloorMod),
}


def _diagonals(x: Value) -> Value:
    """The number of the diagonal that each element of a matrix of `x` lies on, which is positive above the main one."""
    rows, columns = (apply(ops.Range, 0, indexing.size_along(x, axis)) for axis in (-2, -1))
    return columns - shapes.expand_dims(rows, 1)


def _trilu(x: Value, k: Value | None = None, upper: int = 1) -> Value:
    beyond = _diagonals(x) - (shapes.scalar(k) if k else 0)
    return where(beyond >= 0 if upper else beyond <= 0, x, constant(np.zeros((), dtypes.NUMPY[x.dtype])))


def _eye_like(x: Value, dtype: str | None = None, k: int = 0) -> Value:
    return cast(equal(_diagonals(x), k), dtype or x.dtype)


def _one_hot(indices: Value, depth: Value, values: Value, axis: int = -1) -> Value:
    at, size = shapes.integers(indices), shapes.scalar(shapes.integers(depth))
    hot = apply(ops.OneHot, where(at < 0, at + size, at), size, axis=axis, dtype="int32")
    return apply(ops.Gather, values, hot)  # `values` is [off, on]


def _non_zero(x: Value) -> Value:
    return shapes.permute(apply(ops.Where, x), [1, 0])


def _compress(x: Value, condition: Value, axis: int | None = None) -> Value:
    kept = shapes.squeeze(apply(ops.Where, condition), 1)
    return indexing.gather(shapes.reshape(x, -1) if axis is None else x, kept, axis or 0)


def _unique(x: Value, axis: int | None = None, sorted: int = 1) -> list[Value]:
    """The distinct values, where each first appears, each element's position among them, and their counts."""
    if axis is not None and x.rank != 1:
        raise InvalidArgument(f"it compares whole slices along axis {axis}, and only elements can be compared")
    values, places, counts = apply_all(ops.UniqueWithCounts, x)
    positions = apply(ops.Range, 0, shapes.count_of(x))
    firsts = apply(ops.UnsortedSegmentMin, positions, places, shapes.count_of(values))
    if sorted:
        order = apply(ops.ArgSort, values)
        values, firsts, counts = (indexing.gather(each, order) for each in (values, firsts, counts))
        places = indexing.gather(apply(ops.InvertPermutation, order), places)
    return [values, firsts, places, counts]


def _reverse_sequence(x: Value, lengths: Value, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return apply(ops.ReverseSequence, x, lengths, seq_axis=time_axis, batch_axis=batch_axis)


LOWERINGS: dict[str, Lowering] = {
    "Compress": _compress,
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "EyeLike": _eye_like,
    "Flatten": flatten,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": indexing.gather_nd,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Reshape": _reshape,
    "ReverseSequence": _reverse_sequence,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": _scatter_nd,
    "Shape": _shape,
    "Size": shapes.count_of,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": shapes.squeeze,
    "TopK": indexing.top_k,
    "Transpose": _transpose,
    "Trilu": _trilu,
    "Unique": _unique,
    "Unsqueeze": shapes.expand_dims,
}
