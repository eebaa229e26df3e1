"""How each type of ONNX node is lowered, unless it is simply the op that names it.

A parameter has ONNX's name and default. Where a later opset turned an attribute into an input, one parameter
takes both. The model's `opset` and the node's number of `outputs` are passed as if they were attributes.
"""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.core import dtypes
from opwire_ops.core.errors import DtypeMismatch
from opwire_ops.graph.op import Op
from opwire_ops.importers import arithmetic, idioms, indexing, reducing, shapes
from opwire_ops.importers.arithmetic import equal, where
from opwire_ops.importers.onnx import layers, layout, quantizing
from opwire_ops.importers.shapes import Integers
from opwire_ops.importers.values import Term, Value, apply, cast
from opwire_ops.importers.walk import Lowering, chosen

NEWEST_OPSET = 29  # a node that has changed since may mean something else
OLDEST_OPSETS = {"BatchNormalization": 9, "Dropout": 7, "Pad": 2, "PRelu": 7}  # before which they meant something else


def _pow(x: Value, y: Value) -> Value:
    """The exponent may have another dtype. A square, which every exported norm has, is far cheaper than a power."""
    if not y.rank and y.literal == 2:
        return apply(ops.Square, x)
    if not y.rank and y.literal == 0.5 and x.dtype in dtypes.FLOATS and (norm := idioms.as_norm(x)):
        return norm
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


def _log_sum(x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    return cast(apply(ops.Log, reducing.total(arithmetic.widened(x), axes, keep_dims)), x.dtype)


def _position(kind: type[Op], x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    if select_last_index:
        return indexing.size_along(x, axis) - 1 - _position(kind, apply(ops.Reverse, x, axes=[axis]), axis, keepdims)
    return apply(kind, x, axes=[axis], keep_dims=bool(keepdims))


def _running(kind: type[Op], x: Value, axis: Value, exclusive: int = 0, reverse: int = 0) -> Value:
    along, flags = shapes.scalar(shapes.integers(axis)), {"exclusive": exclusive, "reverse": reverse}
    if along.literal is not None:
        return apply(kind, x, axes=[along.literal], **flags)
    # Our ops take fixed axes. So the axes before this one become axis 0 when the graph runs, and those after it axis 2.
    shape, beyond = shapes.shape_of(x), shapes.integers(range(x.rank)) - apply(ops.FloorMod, along, x.rank)
    before, after = (shapes.product(where(side, shape, 1)) for side in (beyond < 0, beyond > 0))
    blocks = shapes.reshape(x, shapes.stack([before, indexing.size_along(x, along), after]))
    return shapes.reshape(apply(kind, blocks, axes=[1], **flags), shape)


def _is_inf(x: Value, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return apply(ops.IsInf, x)
    return equal(x, -np.inf if detect_negative else np.inf if detect_positive else np.nan)  # nothing equals NaN


def _bit_shift(x: Value, y: Value, direction: str) -> Value:
    return apply(chosen("direction", direction, {"LEFT": ops.ShiftBits, "RIGHT": ops.RshiftBits}), x, y)


def _bit_cast(x: Value, to: str) -> Value:
    if dtypes.NUMPY[to].itemsize != dtypes.NUMPY[x.dtype].itemsize:
        raise DtypeMismatch(f"{to} does not have the width of {x.dtype}")
    return apply(ops.BitCast, x, dtype=to)


LOWERINGS: dict[str, Lowering] = {
    **layers.LOWERINGS,
    **layout.LOWERINGS,
    **quantizing.LOWERINGS,
    "ArgMax": partial(_position, ops.ArgMax),
    "ArgMin": partial(_position, ops.ArgMin),
    "BitCast": _bit_cast,
    "BitShift": _bit_shift,
    "Cast": lambda x, to: cast(x, to),
    "CastLike": lambda x, like: cast(x, like.dtype),
    "Clip": _clip,
    "CumProd": partial(_running, ops.CumProd),
    "CumSum": partial(_running, ops.CumSum),
    "Div": arithmetic.divide,
    "Identity": arithmetic.identity,
    "IsInf": _is_inf,
    "Log": idioms.logarithm,
    "Max": lambda *inputs: reduce(idioms.greater, inputs),
    "Mean": partial(arithmetic.merge, ops.MergeAvg),
    "Min": lambda *inputs: reduce(idioms.lesser, inputs),
    "Mod": lambda x, y, fmod=0: arithmetic.remainder(x, y) if fmod else apply(ops.FloorMod, x, y),
    "Pow": _pow,
    "Range": partial(arithmetic.arange, divided_in="float64"),
    "ReduceL1": _reduction(reducing.norm(ops.ReduceNorm1, ops.Abs)),
    "ReduceL2": _reduction(reducing.by(ops.ReduceNorm2)),
    "ReduceLogSum": _reduction(_log_sum),
    "ReduceLogSumExp": _reduction(reducing.by(ops.ReduceLogSumExp)),
    "ReduceMax": _reduction(reducing.greatest),
    "ReduceMean": _reduction(reducing.mean),
    "ReduceMin": _reduction(reducing.least),
    "ReduceProd": _reduction(reducing.product),
    "ReduceSum": _reduction(reducing.total),
    "ReduceSumSquare": _reduction(reducing.norm(ops.ReduceSqNorm, ops.Square)),
    "Sqrt": idioms.square_root,
    "Sub": idioms.difference,
    "Sum": partial(arithmetic.merge, ops.MergeAddOp),
    "Where": idioms.choice,
}

# The types that are lowered as the functions by which ONNX defines them.
BY_BODY = {
    "Attention",
    "BlackmanWindow",
    "Celu",
    "CenterCropPad",
    "DepthToSpace",
    "DynamicQuantizeLinear",
    "GeGLU",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "HardSwish",
    "NegativeLogLikelihoodLoss",
    "Pack",
    "RMSNormalization",
    "RotaryEmbedding",
    "Shrink",
    "SoftmaxCrossEntropyLoss",
    "SpaceToDepth",
    "SwiGLU",
    "Swish",
    "Unpack",
}

ADVICE = {"Scan": "a graph of ops has no loops"}
