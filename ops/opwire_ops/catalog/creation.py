"""Ops that make a tensor from a shape or from a few numbers."""

import math
from bisect import bisect_left
from typing import Annotated, Any, TypeAlias

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import spec_of, wide
from opwire_ops.catalog.formula import Formula
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, TooLarge
from opwire_ops.core.spec import (
    Known,
    Shape,
    Spec,
    axis_of,
    broadcast,
    concrete,
    count_in,
    scalar_in,
    shape_in,
    size_of,
    text,
)
from opwire_ops.graph.fields import Axes, Bound, DArg, Data, DataSpec, Dims, IArg, Input, Number, Scalar
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Op
from opwire_ops.graph.tensors import Tensor, TensorLike

_SharedDims: TypeAlias = Annotated[TensorLike, Input("shape", dtypes.INTEGERS, shared=True, sets_shape=True)]


class ZerosLike(Op, name="zeros_like", synonyms=["zeros_as", "zeroslike"], tensorflow=["ZerosLike"]):
    """Zeros with the shape of `x`, in its dtype unless `dtype` is given."""

    x: DataSpec
    dtype: DArg | None = None

    examples = [Example(x=[[1, 2]], result=[[0, 0]])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(self.dtype or x.dtype, x.shape)]

    def _compute(self, x: Spec) -> list[Array]:
        return [np.zeros(concrete(x.shape), dtypes.NUMPY[str(self.dtype or x.dtype)])]


class OnesAs(ZerosLike, name="ones_as", tensorflow=["OnesLike"]):
    """Ones with the shape of `x`, in its dtype unless `dtype` is given."""

    examples = [Example(x=[[5, 7]], result=[[1, 1]])]

    def _compute(self, x: Spec) -> list[Array]:
        return [np.ones(concrete(x.shape), dtypes.NUMPY[str(self.dtype or x.dtype)])]


class Fill(Formula, name="fill", tensorflow=["Fill"]):
    """A tensor of `shape` that has `value` everywhere, cast to `dtype` if that is given.

    In a descriptor, a value in tArgs gives float32, and one in iArgs gives int32.
    """

    shape: Dims
    value: Data
    dtype: DArg | None = None

    _forms = [
        Form(),
        Form(inputs=["shape"], t_args=["value"], defaults={"dtype": "float32"}),
        Form(inputs=["shape"], i_args=["value"], defaults={"dtype": "int32"}),
    ]
    _unlike_nd4j = "ND4J has no `dtype`."
    examples = [Example(shape=[2, 2], value=7, result=[[7, 7], [7, 7]])]

    def _check(self, shape: Spec, value: Spec) -> None:
        shape_in("shape", shape)
        scalar_in("value", value)

    def _formula(self, shape: Tensor, value: Tensor) -> Tensor:
        return ops.BroadcastTo(ops.Reshape(ops.Cast(value, self.dtype) if self.dtype else value, []), shape)


class Eye(Op, name="eye"):
    """A matrix with ones on its diagonal and zeros elsewhere, repeated over `batch_shape`.

    The matrix is square unless `columns` is given.
    """

    rows: Scalar
    columns: Scalar | None = None
    batch_shape: Axes = ()
    dtype: DArg = "float32"

    # As with `reshape`, the iArgs may begin with an order in memory. Java sends zeros for sizes that are inputs.
    _forms = [
        *(
            Form(i_args=[order, "rows", "columns", "*batch_shape"], t_args=["dtype"], convert=dict)
            for order in (-99, -102)
        ),
        Form(inputs=["rows", "columns", "batch_shape"], t_args=["dtype"]),
        Form(i_args=[0, 0, "*batch_shape"]),
    ]
    _unlike_nd4j = "`rows` and `columns` are an input each; ND4J also takes all the sizes in one vector."
    examples = [Example(rows=2, columns=3, result=[[1.0, 0, 0], [0, 1, 0]])]

    def _assign(self, given: dict[str, Any]) -> None:
        """Fill in `columns`, since a descriptor cannot leave it out before `batch_shape`."""
        super()._assign(given | {"columns": given.get("rows")} if given.get("columns") is None else given)

    def _infer(self, rows: Spec, columns: Spec) -> list[Spec]:
        batch = shape_in("batch_shape", Known(np.array(self.batch_shape, np.int64)))
        return [Spec(self.dtype, (*batch, count_in("rows", rows), count_in("columns", columns)))]

    def _compute(self, rows: Array, columns: Array) -> list[Array]:
        height, width = rows.item(), columns.item()
        result = np.zeros((*np.ravel(self.batch_shape), height, width), dtypes.NUMPY[str(self.dtype)])
        if result.size:
            result.reshape(-1, height * width)[:, : width * width : width + 1] = 1
        return [result]


class ShapeOf(Op, name="shape_of", synonyms=["shape"], onnx=["Shape"], tensorflow=["Shape"]):
    """The shape of `x`, as int64 unless another integer `dtype` is given."""

    x: DataSpec
    dtype: DArg | None = None

    _forms = [Form(i_args=["dtype"])]
    examples = [Example(x=[[1, 2, 3]], result=[1, 3])]

    def _infer(self, x: Spec) -> list[Spec]:
        if (dtype := str(self.dtype or "int64")) not in dtypes.INTEGERS:
            raise DtypeMismatch(f"dtype is {dtype}, expected an integer one")
        if self.dtype and max(filter(None, x.shape), default=0) > dtypes.finite_range(dtype)[1]:
            raise DtypeMismatch(f"x has shape {text(x.shape)}, which {dtype} cannot hold")
        return [Known(np.array(x.shape, object if None in x.shape else dtype), dtype)]

    def _compute(self, x: Spec) -> list[Array]:
        return [np.array(x.shape, self.dtype or np.int64)]


class _Measure(Op):
    """A number that depends only on the shape of `x`. Inference knows it whenever it knows enough of that shape."""

    x: DataSpec

    _dtype = "int64"

    def _measure(self, shape: Shape) -> int | None:
        raise NotImplementedError

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(self._dtype, ()) if self._measure(x.shape) is None else Known(self._compute(x)[0])]

    def _compute(self, x: Spec) -> list[Array]:
        return [np.array(self._measure(x.shape), self._dtype)]


class Size(_Measure, name="size"):
    """The number of values in `x`, as int64."""

    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], result=6)]

    def _measure(self, shape: Shape) -> int | None:
        if (size := size_of(shape)) and size >= 2**63:
            raise DtypeMismatch(f"x has shape {text(shape)}, whose size int64 cannot hold")
        return size


class SizeAt(_Measure, name="size_at"):
    """The size of one `axis` of `x`, as int64."""

    axis: IArg

    examples = [Example(x=[[1, 2, 3], [4, 5, 6]], axis=-1, result=3)]

    def _measure(self, shape: Shape) -> int | None:
        return shape[axis_of(self.axis, len(shape))]


class Rank(_Measure, name="rank", tensorflow=["Rank"]):
    """The number of axes of `x`, as int32."""

    _dtype = "int32"
    examples = [Example(x=[[1, 2, 3]], result=2)]

    def _measure(self, shape: Shape) -> int:
        return len(shape)


class BroadcastDynamicShape(Op, name="broadcast_dynamic_shape", tensorflow=["BroadcastArgs"]):
    """The shape to which the shapes `x` and `y` broadcast."""

    x: _SharedDims
    y: _SharedDims

    examples = [Example(x=[2, 1, 3], y=[4, 1], result=[2, 4, 3])]

    def _infer(self, x: Spec, y: Spec) -> list[Spec]:
        shape = broadcast(x=shape_in("x", x), y=shape_in("y", y))
        return [Known(np.array(shape, object if None in shape else x.dtype), x.dtype)]

    def _compute(self, x: Array, y: Array) -> list[Array]:
        return [np.array(broadcast(x=shape_in("x", Known(x)), y=shape_in("y", Known(y))), x.dtype)]


class LinSpace(Formula, name="lin_space", tensorflow=["LinSpace"]):
    """`num` evenly spaced values from `start` to `stop`, with both ends, cast to `dtype` if that is given.

    In a descriptor, ends in tArgs give float32.
    """

    start: Number
    stop: Number
    num: Scalar
    dtype: DArg | None = None

    _forms = [Form(), Form(inputs=[], t_args=["start", "stop"], defaults={"dtype": "float32"})]
    _unlike_nd4j = (
        "Integer ends give float64, and `dtype` always applies. When the ends are inputs, ND4J gives their dtype. "
        "The last value is exactly `stop`."
    )
    examples = [Example(start=1, stop=2, num=5, result=[1, 1.25, 1.5, 1.75, 2])]

    def _check(self, start: Spec, stop: Spec, num: Spec) -> None:
        scalar_in("start", start)
        scalar_in("stop", stop)
        if (count := count_in("num", num)) is not None and count >= 2**62:
            raise TooLarge(f"num = {count} is more values than any memory holds (max_memory_bytes)")

    def _formula(self, start: Tensor, stop: Tensor, num: Tensor) -> Tensor:
        first, last = ops.Reshape(wide(start), []), ops.Reshape(wide(stop), [])
        steps, intervals = Range(0, num, dtype="float64"), ops.Maximum(wide(num) - 1, 1)
        values = ops.Select(ops.Equals(steps, intervals), last, first + steps * ((last - first) / intervals))
        return ops.Cast(values, self.dtype or dtypes.real(spec_of(start).dtype))


class Range(Op, name="range", onnx=["Range"], tensorflow=["Range"]):
    """`start`, `start + delta`, and so on, up to but without `limit`, in their dtype unless `dtype` is given.

    In a descriptor, a single bound is the limit. Bounds in iArgs give int32, and bounds in tArgs give float32.
    """

    start: Bound
    limit: Bound
    delta: Bound = 1
    dtype: DArg | None = None

    _forms = [
        Form(),
        Form(inputs=["limit"], defaults={"start": 0}),
        Form(t_args=["start", "limit", "delta"], defaults={"dtype": "float32"}),
        Form(i_args=["start", "limit", "delta"], defaults={"dtype": "int32"}),
        Form(t_args=["limit"], defaults={"start": 0, "dtype": "float32"}),
        Form(i_args=["limit"], defaults={"start": 0, "dtype": "int32"}),
    ]
    _unlike_nd4j = "Bounds in iArgs or tArgs that 32 bits cannot hold need a `dtype`, where ND4J widens by itself."
    examples = [Example(start=1, limit=8, delta=3, result=[1, 4, 7])]

    def _infer(self, start: Spec, limit: Spec, delta: Spec) -> list[Spec]:
        bounds = scalar_in("start", start), scalar_in("limit", limit), scalar_in("delta", delta)
        if self.dtype == "bool":
            raise DtypeMismatch("dtype is bool, expected a numeric one")
        return [Spec(self.dtype or start.dtype, [None if None in bounds else self._count(start.dtype, *bounds)])]

    def _count(self, own_dtype: str, start: float, limit: float, delta: float) -> int:
        dtype = str(self.dtype or own_dtype)
        count = _length(dtype if dtype in dtypes.FLOATS else own_dtype, start, limit, delta)
        low, high = dtypes.finite_range(dtype)
        if dtype != own_dtype and count and not all(low <= x <= high for x in (start, start + (count - 1) * delta)):
            raise DtypeMismatch(f"{start} to {limit} by {delta} has values that {dtype} cannot hold")
        return count

    def _compute(self, start: Array, limit: Array, delta: Array) -> list[Array]:
        own_dtype = dtypes.name_of(start.dtype)
        wide = dtypes.accumulator(own_dtype)
        values = np.arange(self._count(own_dtype, start.item(), limit.item(), delta.item()), dtype=wide)
        values *= delta.astype(wide)
        values += start.astype(wide)
        return [dtypes.convert(values, str(self.dtype or own_dtype))]

    def _scratch(self, size: int, start: Array, *_: Array) -> int:
        if self.dtype is None:
            return dtypes.narrowing_scratch(size, start.dtype)
        return max(8 * size, dtypes.narrowing_scratch(size, dtypes.NUMPY[str(self.dtype)]))


def _length(dtype: str, start: float, limit: float, delta: float) -> int:
    if delta == 0 or not all(map(math.isfinite, (start, limit, delta))):
        raise InvalidArgument(f"got {start} to {limit} by {delta}, expected finite numbers and a delta other than 0")
    if dtype in dtypes.INTEGERS:
        steps = -((start - limit) // delta)
    else:
        steps = (limit - start) / delta if math.isfinite(limit - start) else limit / delta - start / delta
    if steps >= 2**62:
        raise TooLarge(f"{start} to {limit} by {delta} has more values than any memory holds (max_memory_bytes)")
    if dtype in dtypes.INTEGERS:
        return int(max(steps, 0))

    def reaches_limit(position: int) -> bool:
        with np.errstate(over="ignore"):
            value, end = dtypes.convert(np.array([position * delta + start, limit], float), dtype).tolist()
        return bool(value >= end if delta > 0 else value <= end)

    # `np.arange` would also count the values that round to the limit in this dtype. They are left out.
    return bisect_left(range(math.ceil(max(steps, 1))), True, key=reaches_limit)
