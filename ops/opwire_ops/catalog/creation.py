"""Ops that make a tensor from a shape or from a few numbers."""

import math
from bisect import bisect_left

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, TooLarge
from opwire_ops.core.spec import Known, Spec, concrete, scalar_in
from opwire_ops.graph.fields import Bound, DataSpec
from opwire_ops.graph.op import Example, Op


class ZerosLike(Op, name="zeros_like", tensorflow=["ZerosLike"]):
    """Zeros with the dtype and shape of `x`."""

    x: DataSpec

    examples = [Example(x=[[1, 2]], result=[[0, 0]])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, x.shape)]

    def _compute(self, x: Spec) -> list[Array]:
        return [np.zeros(concrete(x.shape), dtypes.NUMPY[x.dtype])]


class ShapeOf(Op, name="shape_of", onnx=["Shape"], tensorflow=["Shape"]):
    """The shape of `x`, as int64."""

    x: DataSpec

    examples = [Example(x=[[1, 2, 3]], result=[1, 3])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Known(np.array(x.shape, object if None in x.shape else np.int64), "int64")]

    def _compute(self, x: Spec) -> list[Array]:
        return [np.array(x.shape, np.int64)]


class Range(Op, name="range", onnx=["Range"], tensorflow=["Range"]):
    """`start`, `start + delta`, and so on, up to but without `limit`."""

    start: Bound
    limit: Bound
    delta: Bound = 1

    examples = [Example(start=1, limit=8, delta=3, result=[1, 4, 7])]

    def _infer(self, start: Spec, limit: Spec, delta: Spec) -> list[Spec]:
        bounds = scalar_in("start", start), scalar_in("limit", limit), scalar_in("delta", delta)
        return [Spec(start.dtype, [None if None in bounds else _length(start.dtype, *bounds)])]

    def _compute(self, start: Array, limit: Array, delta: Array) -> list[Array]:
        dtype = dtypes.name_of(start.dtype)
        wide = dtypes.accumulator(dtype)
        values = np.arange(_length(dtype, start.item(), limit.item(), delta.item()), dtype=wide)
        values *= delta.astype(wide)
        values += start.astype(wide)
        return [dtypes.convert(values, dtype)]

    def _scratch(self, size: int, start: Array, *_: Array) -> int:
        return dtypes.narrowing_scratch(size, start.dtype)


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
            value = float(dtypes.convert(np.array(position * delta + start), dtype))
        return value >= limit if delta > 0 else value <= limit

    # `np.arange` would also count the values that round to the limit in this dtype. They are left out.
    return bisect_left(range(math.ceil(max(steps, 1))), True, key=reaches_limit)
