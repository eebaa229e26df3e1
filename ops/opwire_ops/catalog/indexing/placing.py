"""Masks, and ops that place values by their indices."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, TypeAlias

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import positions, rank_of, spec_of, unbroadcast
from opwire_ops.catalog.formula import Formula
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import IndexOutOfRange, InvalidArgument, within
from opwire_ops.core.spec import (
    Shape,
    Spec,
    agree,
    axis_of,
    broadcast,
    count_in,
    require_each,
    scalar_in,
    shape_in,
    text,
    values_in,
)
from opwire_ops.core.untyped import from_python
from opwire_ops.graph.fields import DArg, Data, DataList, Dims, IArg, Index, Input, Scalar, SizingIndex, TArg
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor, TensorLike

# ND4J's users often hold these indices and conditions in floats.
_NumericIndex: TypeAlias = Annotated[TensorLike, Input("index", dtypes.NUMBERS, stops_gradient=True)]
_AnyCondition: TypeAlias = Annotated[TensorLike, Input("condition", dtypes.ALL, stops_gradient=True)]
_SizingIndexList: TypeAlias = Annotated[
    Sequence[TensorLike], Input("index", dtypes.INTEGERS, many=True, sets_shape=True)
]


class OneHot(Op, name="onehot"):
    """For each of `indices`, a vector of `depth` values along a new `axis`: `on` at that index, and `off` elsewhere.

    An index that is negative, or is `depth` or more, gives only `off`. A float index is cut toward zero.
    """

    indices: _NumericIndex
    depth: Scalar
    axis: IArg = -1
    on: TArg = 1.0
    off: TArg = 0.0
    dtype: DArg = "float32"

    _forms = [Form(inputs=["indices", "depth", "on", "off"], i_args=["axis", "depth"])]
    _unlike_nd4j = "`depth` may be 0. `on` and `off` must be finite, and exact in an integer `dtype`; ND4J casts them."
    examples = [Example(indices=[2, 0, -1], depth=3, result=[[0.0, 0, 1], [1, 0, 0], [0, 0, 0]])]

    def _level(self, name: str) -> Array:
        with within(name):
            return from_python(getattr(self, name)).typed(str(self.dtype))

    def _infer(self, indices: Spec, depth: Spec) -> list[Spec]:
        self._level("on")
        self._level("off")
        axis = axis_of(self.axis, len(indices.shape) + 1)
        return [Spec(self.dtype, (*indices.shape[:axis], count_in("depth", depth), *indices.shape[axis:]))]

    def _compute(self, indices: Array, depth: Array) -> list[Array]:
        axis, size = axis_of(self.axis, indices.ndim + 1), depth.item()
        before, after = indices.shape[:axis], indices.shape[axis:]
        result = np.full((*before, size, *after), self._level("off"))
        if result.size:
            hot = indices.reshape(math.prod(before), -1).astype(np.float64)
            outer, inner = np.nonzero((hot > -1) & (hot < size))
            result.reshape(len(hot), size, -1)[outer, hot[outer, inner].astype(np.intp), inner] = self._level("on")
        return [result]

    def _scratch(self, size: int, indices: Array, depth: Array) -> int:
        return 40 * indices.size


class SequenceMask(Op, name="sequence_mask"):
    """For each of `lengths`, a vector that is true in its first so many places, along a new last axis.

    That axis has `maxlen` places, or as many as the greatest length if that is more.
    """

    lengths: SizingIndex
    maxlen: Scalar = 0
    dtype: DArg = "bool"

    _forms = [Form(inputs=["lengths"], i_args=["maxlen", "dtype"]), Form(i_args=["dtype"])]
    examples = [Example(lengths=[1, 2], maxlen=3, result=[[True, False, False], [True, True, False]])]

    def _infer(self, lengths: Spec, maxlen: Spec) -> list[Spec]:
        values, least = values_in(lengths), scalar_in("maxlen", maxlen)
        return [Spec(self.dtype, (*lengths.shape, None if values is None or least is None else _width(values, least)))]

    def _compute(self, lengths: Array, maxlen: Array) -> list[Array]:
        dtype, width = dtypes.NUMPY[str(self.dtype)], _width(lengths, maxlen.item())
        if not lengths.size:
            return [np.empty((*lengths.shape, width), dtype)]
        return [(np.arange(width) < lengths[..., None]).astype(dtype, copy=False)]

    def _scratch(self, size: int, lengths: Array, maxlen: Array) -> int:
        return size and size + 8 * size // lengths.size


def _width(lengths: Array, least: int) -> int:
    return max(int(lengths.max(initial=0)), least)


class Where(Op, name="Where", tensorflow=["Where"]):
    """The int64 coordinates of the values of `condition` that are true or not zero, one row each, in C order.

    Given `x` and `y`, it is instead `x` where the condition holds and `y` elsewhere. The three broadcast as in
    `select`, except that a vector `condition` picks rows: it runs along the first axis.
    """

    condition: _AnyCondition
    x: Data | None = None
    y: Data | None = None

    _unlike_nd4j = (
        "ND4J does not broadcast, and picks rows with a condition of any shape that has a value for each. "
        "It gives no coordinates as an empty tensor of rank 0."
    )
    examples = [
        Example(condition=[True, False], x=[[1, 2], [3, 4]], y=0, result=[[1, 2], [0, 0]]),
        Example(condition=[[False, True], [True, True]], result=[[0, 1], [1, 0], [1, 1]]),
    ]

    def _infer(self, condition: Spec, x: Spec | None, y: Spec | None) -> list[Spec]:
        if x is None and y is None:
            return [Spec("int64", (None, len(condition.shape)))]
        if x is None or y is None:
            raise InvalidArgument(f"{'x' if x is None else 'y'} is missing: give both x and y, or neither")
        aligned = condition.shape + _row_axes(condition.shape, x.shape, y.shape)
        return [Spec(x.dtype, broadcast(condition=aligned, x=x.shape, y=y.shape))]

    def _compute(self, condition: Array, x: Array | None, y: Array | None) -> list[Array]:
        holds = condition.astype(bool, copy=False)
        if x is None or y is None:
            return [np.argwhere(holds).astype(np.int64, copy=False)]
        return [np.where(holds.reshape(holds.shape + _row_axes(holds.shape, x.shape, y.shape)), x, y)]

    def _scratch(self, size: int, condition: Array, x: Array | None, y: Array | None) -> int:
        # Inference does not know how many coordinates there are, so the output counts here too.
        return condition.size + (24 * condition.ndim * int(np.count_nonzero(condition)) if x is None else 0)

    def _vjp(self, seed: Tensor) -> Gradients:
        assert self.x is not None  # coordinates are integers, which have no gradient
        assert self.y is not None
        return {
            "x": unbroadcast(Where(self.condition, seed, 0), self.x, self),
            "y": unbroadcast(Where(self.condition, 0, seed), self.y, self),
        }


def _row_axes(condition: Shape, x: Shape, y: Shape) -> tuple[int, ...]:
    """The axes of size 1 that must follow a vector condition for it to pick rows."""
    return (1,) * (max(len(x), len(y)) - 1) if len(condition) == 1 else ()


def _row_shape(name: str, data: Spec, index_name: str, indices: Spec) -> Shape:
    """The shape of a row of `data`, which must have a row for each of `indices`."""
    row = data.shape[len(indices.shape) :]
    agree(name, data.shape, indices.shape + row, f"to begin with the shape of {index_name}")
    return row


class DynamicPartition(Op, name="dynamic_partition", tensorflow=["DynamicPartition"]):
    """The rows of `data` dealt to `num_partitions` outputs, in order: output `i` has those whose partition is `i`.

    The shape of `data` begins with that of `partitions`. A negative partition drops its row.
    """

    data: Data
    partitions: Index
    num_partitions: IArg

    _num_outputs = -1
    _counted_by = "num_partitions"
    _unlike_nd4j = "A partition of `num_partitions` or more is an error; ND4J drops its row."
    examples = [Example(data=[5, 6, 7, 8], partitions=[1, 0, -1, 1], num_partitions=2, results=[[6], [5, 8]])]

    def _infer(self, data: Spec, partitions: Spec) -> list[Spec]:
        return [Spec(data.dtype, (None, *_row_shape("data", data, "partitions", partitions)))] * self.num_partitions

    def _compute(self, data: Array, partitions: Array) -> list[Array]:
        count = self.num_partitions
        require_each("partitions", partitions, partitions < count, f"less than {count}", IndexOutOfRange)
        keys = np.maximum(partitions.ravel().astype(np.intp), -1).astype(np.int16)  # which NumPy sorts in linear time
        order, ends = keys.argsort(kind="stable"), np.bincount(keys + 1, minlength=count + 1).cumsum()
        rows = data.reshape(partitions.size, *data.shape[partitions.ndim :])
        return [rows[order[start:end]] for start, end in pairwise(ends)]

    def _scratch(self, size: int, data: Array, partitions: Array) -> int:
        return data.nbytes + 24 * partitions.size  # with the outputs, whose sizes inference does not know

    def _vjp(self, *seeds: Tensor) -> Gradients:
        sources = DynamicPartition(positions(self.partitions), self.partitions, self.num_partitions)
        rows = ops.UnsortedSegmentSum(ops.Concat(inputs=seeds), ops.Concat(*sources), ops.Size(self.partitions))
        return {"data": ops.Reshape(rows, ops.ShapeOf(self.data))}


class DynamicStitch(Op, name="dynamic_stitch"):
    """The rows of each of `data`, put where the matching one of `indices` says. It undoes `dynamic_partition`.

    The result ends at the greatest index. A row that no index names is zeros, and of duplicates the last one wins.
    """

    indices: _SizingIndexList
    data: DataList

    _unlike_nd4j = "If all `indices` are empty, the result has no rows; ND4J's has one."
    examples = [Example(indices=[[0, 3], [1, 3]], data=[[5, 6], [7, 8]], result=[5, 7, 0, 8])]

    def _infer(self, *inputs: Spec) -> list[Spec]:
        if (count := len(self.indices)) != len(self.data):
            raise InvalidArgument(f"got {count} indices and {len(self.data)} data, expected as many of each")
        row: Shape = (None,) * (len(inputs[count].shape) - len(inputs[0].shape))
        heights = []
        for at, (indices, data) in enumerate(zip(inputs[:count], inputs[count:], strict=True)):
            own = _row_shape(f"data[{at}]", data, f"indices[{at}]", indices)
            row = agree(f"a row of data[{at}]", own, row, "like the rows before it")
            if (values := values_in(indices)) is not None:
                require_each(f"indices[{at}]", values, values >= 0, "0 or more", IndexOutOfRange)
                heights.append(_height(values))
        return [Spec(inputs[count].dtype, (max(heights) if len(heights) == count else None, *row))]

    def _compute(self, *inputs: Array) -> list[Array]:
        indices, data = inputs[: len(self.indices)], inputs[len(self.indices) :]
        row = data[0].shape[indices[0].ndim :]
        result = np.zeros((max(map(_height, indices)), *row), data[0].dtype)
        for at, rows in zip(indices, data, strict=True):
            result[at.ravel()] = rows.reshape(at.size, *row)
        return [result]

    def _vjp(self, seed: Tensor) -> Gradients:
        # Stitching a serial number for each row tells which rows were not overwritten.
        serials = [positions(at) * len(self.indices) + number for number, at in enumerate(self.indices)]
        winners, parts = DynamicStitch(self.indices, serials), []
        for at, data, own in zip(self.indices, self.data, serials, strict=True):
            won = ops.ExpandDims(ops.Equals(ops.Gather(winners, at), own), range(rank_of(at), rank_of(data)))
            parts.append(ops.Select(won, ops.Gather(seed, at), 0))
        return {"data": parts}


def _height(indices: Array) -> int:
    return int(indices.max()) + 1 if indices.size else 0


class InvertPermutation(
    Op, name="invert_permutation", synonyms=["InvertPermutation"], tensorflow=["InvertPermutation"]
):
    """The permutation that undoes `x`, in its dtype: `result[x[i]] = i`. `x` has each of 0 to n - 1 once."""

    x: _NumericIndex

    _unlike_nd4j = "`x` must have rank 1; ND4J also takes a matrix of one row or one column."
    examples = [Example(x=[2, 0, 1], result=[1, 2, 0])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, agree("x", x.shape, (None,), "for a permutation"))]

    def _compute(self, x: Array) -> list[Array]:
        places, own = x.astype(np.intp), np.arange(len(x))
        valid = (places == x) & (places >= 0) & (places < len(x))
        require_each("x", x, valid, f"a whole number from 0 to {len(x) - 1}", IndexOutOfRange)
        inverse = np.empty_like(own)
        inverse[places] = own
        require_each("x", x, inverse[places] == own, "a value that occurs only once")
        return [inverse.astype(x.dtype, copy=False)]

    def _scratch(self, size: int, x: Array) -> int:
        return 36 * size


class CompatSparseToDense(Formula, name="compat_sparse_to_dense"):
    """A tensor of `shape` that has `values` at the coordinates `indices`, and `default`, or else zeros, elsewhere.

    `indices` has a row of coordinates for each value, or all those rows in one vector. Of duplicates, the last wins.
    """

    indices: Index
    shape: Dims
    values: Data
    default: Data | None = None

    examples = [Example(indices=[[0, 1], [1, 0]], shape=[2, 2], values=[5, 6], default=9, result=[[9, 5], [6, 9]])]

    def _check(self, indices: Spec, shape: Spec, values: Spec, default: Spec | None) -> None:
        dims = shape_in("shape", shape)
        if len(indices.shape) > 1:
            agree("indices", indices.shape, (*indices.shape[:-1], len(dims)), f"for coordinates in {text(dims)}")
        if default is not None:
            scalar_in("default", default)

    def _formula(self, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor | None) -> Tensor:
        dense = ops.Fill(shape, 0, spec_of(values).dtype) if default is None else ops.Fill(shape, default)
        flat = ops.Reshape(values, [-1])
        rows = ops.BroadcastDynamicShape(ops.ShapeOf(ops.ExpandDims(flat, 1)), [rank_of(dense)])
        return ops.ScatterNdUpdate(dense, ops.Reshape(indices, rows), flat)
