"""Ops that make a tensor from a shape or from a few numbers."""

import math
from bisect import bisect_left

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import DtypeMismatch, InvalidArgument, TooLarge
from opwire_ops.core.spec import Known, Spec, concrete, scalar_in, text
from opwire_ops.graph.fields import Bound, DArg, DataSpec
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Op


class ZerosLike(Op, name="zeros_like", synonyms=["zeros_as", "zeroslike"], tensorflow=["ZerosLike"]):
    """Zeros with the shape of `x`, in its dtype unless `dtype` is given."""

    x: DataSpec
    dtype: DArg | None = None

    examples = [Example(x=[[1, 2]], result=[[0, 0]])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(self.dtype or x.dtype, x.shape)]

    def _compute(self, x: Spec) -> list[Array]:
        return [np.zeros(concrete(x.shape), dtypes.NUMPY[str(self.dtype or x.dtype)])]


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
