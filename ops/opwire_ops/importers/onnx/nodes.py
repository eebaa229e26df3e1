"""How each type of ONNX node is lowered.

A parameter has ONNX's name and default. Where a later opset turned an attribute into an input, one parameter
takes both. The model's `opset` and the node's number of `outputs` are passed as if they were attributes.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch, show
from opwire_ops.core.spec import axis_of, require_broadcast
from opwire_ops.graph.op import Op
from opwire_ops.importers import arithmetic, indexing, reducing, shapes
from opwire_ops.importers.shapes import Integers
from opwire_ops.importers.values import Term, Value, apply, cast, constant
from opwire_ops.importers.walk import Lowering

NEWEST_OPSET = 29  # a node that has changed since may mean something else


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
    if allowzero:
        return shapes.reshape(x, target)
    shared = min(x.rank, shapes.length(target))
    sizes = shapes.concat([_shape(x, end=shared), shapes.integers([0] * (shapes.length(target) - shared))])
    return shapes.reshape(x, arithmetic.where(arithmetic.equal(target, 0), sizes, target))


def _flatten(x: Value, axis: int = 1) -> Value:
    cut = axis if axis == x.rank else axis_of(axis, x.rank)
    return shapes.reshape(x, shapes.stack([shapes.count_of(x, range(cut)), shapes.count_of(x, range(cut, x.rank))]))


def _expand(x: Value, shape: Value) -> Value:
    """Unlike `broadcast_to`, the shape broadcasts too."""
    return shapes.broadcast_to(x, shapes.common_shape(shapes.shape_of(x), shapes.vector(shape)))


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
        starts = arithmetic.maximum(starts, -indexing.gather(shapes.shape_of(x), axes))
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
    if reduction not in _SCATTERS:
        raise InvalidArgument(f"reduction is {show(reduction)}, expected one of {', '.join(_SCATTERS)}")
    return _SCATTERS[reduction](data, indices, updates)


def _scatter_elements(data: Value, indices: Value, updates: Value, axis: int = 0, reduction: str = "none") -> Value:
    return _scatter_nd(data, _element_tuples(data, indices, axis), updates, reduction)


def _gemm(
    a: Value, b: Value, c: Value | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    if b.rank != 2:
        raise ShapeMismatch(f"B has rank {b.rank}, expected a matrix")
    product = apply(ops.Matmul, a, b, transpose_x=bool(transA), transpose_y=bool(transB), alpha=alpha)
    if c is None or beta == 0:
        return product
    require_broadcast("C of shape", c.shape, "the product's", product.shape)
    return product + (c if beta == 1 else c * beta)


def _pow(x: Value, y: Value) -> Value:
    """The exponent may have another dtype. A square, which every exported norm has, is far cheaper than a power."""
    if not y.rank and y.literal == 2:
        return apply(ops.Square, x)
    if x.dtype == y.dtype or not {x.dtype, y.dtype} & set(dtypes.FLOATS):
        return apply(ops.Pow, x, cast(y, x.dtype))
    return cast(apply(ops.Pow, cast(x, "float64"), cast(y, "float64")), x.dtype)


def _clip(x: Value, min: Term | None = None, max: Term | None = None) -> Value:
    return arithmetic.clip(x, min, max)


def _reduction(reducer: reducing.Reducer) -> Lowering:
    def lowering(x: Value, axes: Integers | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        listed = shapes.vector([] if axes is None else axes)
        everything = not shapes.length(listed) and not noop_with_empty_axes
        return reducing.reduce(reducer, x, range(x.rank) if everything else listed, bool(keepdims))

    return lowering


def _of_logits(kind: type[Op], x: Value, *, opset: int, axis: int | None = None) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    along = axis_of((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    if opset >= 13 or along == x.rank - 1:
        return apply(kind, x, axis=along)
    return shapes.reshape(apply(kind, _flatten(x, along), axis=1), shapes.shape_of(x))


LOWERINGS: dict[str, Lowering] = {
    "Cast": lambda x, to: cast(x, to),
    "CastLike": lambda x, like: cast(x, like.dtype),
    "Clip": _clip,
    "Concat": lambda *inputs, axis=1: shapes.concat(inputs, axis),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Div": arithmetic.divide,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": indexing.gather,
    "GatherElements": _gather_elements,
    "GatherND": indexing.gather_nd,
    "Gemm": _gemm,
    "Identity": arithmetic.identity,
    "Max": lambda *inputs: reduce(arithmetic.maximum, inputs),
    "Mean": partial(arithmetic.merge, ops.MergeAvg),
    "Min": lambda *inputs: reduce(arithmetic.minimum, inputs),
    "Pow": _pow,
    "Range": partial(arithmetic.arange, divided_in="float64"),
    "ReduceL1": _reduction(reducing.norm(ops.ReduceNorm1, ops.Abs)),
    "ReduceL2": _reduction(reducing.by(ops.ReduceNorm2)),
    "ReduceMax": _reduction(reducing.greatest),
    "ReduceMean": _reduction(reducing.mean),
    "ReduceMin": _reduction(reducing.least),
    "ReduceProd": _reduction(reducing.product),
    "ReduceSum": _reduction(reducing.total),
    "ReduceSumSquare": _reduction(reducing.norm(ops.ReduceSqNorm, ops.Square)),
    "Reshape": _reshape,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Shape": _shape,
    "Size": shapes.count_of,
    "Slice": _slice,
    "LogSoftmax": partial(_of_logits, ops.LogSoftmax),
    "Softmax": partial(_of_logits, ops.Softmax),
    "Split": _split,
    "Squeeze": shapes.squeeze,
    "Sum": partial(arithmetic.merge, ops.MergeAddOp),
    "TopK": indexing.top_k,
    "Transpose": _transpose,
    "Unsqueeze": shapes.expand_dims,
    "Where": arithmetic.where,
}

ADVICE = dict.fromkeys(["If", "Loop", "Scan"], "a graph of ops has no branches or loops")
