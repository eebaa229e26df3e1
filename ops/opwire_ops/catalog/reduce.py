"""Reductions along whole axes."""

import math
from collections.abc import Sequence

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import attains, ones_where, product, rank_of, share
from opwire_ops.catalog.formula import RealFormula
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec, axes_of, require_broadcast, shape_in
from opwire_ops.graph.fields import Axes, BArg, Dims, Number
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


def _sum(x: Array, axes: Sequence[int], keep_dims: bool = False) -> Array:
    dtype = dtypes.name_of(x.dtype)
    return dtypes.convert(np.asarray(x.sum(tuple(axes), dtypes.accumulator(dtype), keepdims=keep_dims)), dtype)


class _Reduce(Op):
    """The base of the reductions of `x` along `axes`."""

    x: Number
    axes: Axes = ()
    keep_dims: BArg = False

    _forms = [Form(inputs=["x", "axes"], t_args=["keep_dims"])]

    def _reduced_axes(self, rank: int) -> tuple[int, ...]:
        return axes_of(self.axes, rank) or tuple(range(rank))

    def _dtype(self, dtype: str) -> str:
        return dtype

    def _infer(self, x: Spec) -> list[Spec]:
        axes = self._reduced_axes(len(x.shape))
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if self.keep_dims or axis not in axes]
        return [Spec(self._dtype(x.dtype), shape)]

    def _scratch(self, size: int, x: Array) -> int:
        return dtypes.narrowing_scratch(size, x.dtype)

    def _aligned(self, reduced: Tensor) -> Tensor:
        """A tensor of the result's shape, made to broadcast against `x`."""
        return ops.ExpandDims(reduced, self.axes) if self.axes and not self.keep_dims else reduced


def _examples(by_row: list[float], whole: float) -> list[Example]:
    x = [[1, 5, 0], [4, 2, 6]]
    return [Example(x=x, axes=[-1], result=by_row), Example(x=x, keep_dims=True, result=[[whole]])]


class ReduceSum(_Reduce, name="reduce_sum", onnx=["ReduceSum"], tensorflow=["Sum"]):
    """The sum of `x` along `axes`, or along all of them if none is given."""

    examples = _examples([6, 12], 18)

    def _compute(self, x: Array) -> list[Array]:
        return [_sum(x, self._reduced_axes(x.ndim), self.keep_dims)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.BroadcastTo(self._aligned(seed), ops.ShapeOf(self.x))}


class ReduceMean(_Reduce, name="reduce_mean", onnx=["ReduceMean"], tensorflow=["Mean"]):
    """The mean of `x` along `axes`, or along all of them if none is given. The mean of nothing is NaN."""

    examples = _examples([2.0, 4.0], 3.0)

    def _dtype(self, dtype: str) -> str:
        return dtypes.real(dtype)

    def _compute(self, x: Array) -> list[Array]:
        axes = self._reduced_axes(x.ndim)
        mean = x.sum(axes, np.float64, keepdims=self.keep_dims) / math.prod(x.shape[axis] for axis in axes)
        return [dtypes.convert(np.asarray(mean), self._dtype(dtypes.name_of(x.dtype)))]

    def _vjp(self, seed: Tensor) -> Gradients:
        shape = ops.ShapeOf(self.x)
        count = product(ops.Gather(shape, self._reduced_axes(rank_of(self.x))))
        return {"x": ops.BroadcastTo(self._aligned(share(seed, count, self)), shape)}


class ReduceMax(_Reduce, name="reduce_max", onnx=["ReduceMax"], tensorflow=["Max"]):
    """The greatest of `x` along `axes`, or along all of them if none is given.

    The greatest of nothing is -inf, or an integer dtype's lowest value.
    """

    examples = _examples([5, 6], 6)

    def _compute(self, x: Array) -> list[Array]:
        lowest, _ = dtypes.full_range(dtypes.name_of(x.dtype))
        return [x.max(self._reduced_axes(x.ndim), keepdims=self.keep_dims, initial=lowest)]

    def _vjp(self, seed: Tensor) -> Gradients:
        wins = attains(self.x, self._aligned(self))
        each = share(seed, ReduceSum(ones_where(wins), self.axes, self.keep_dims), self)
        return {"x": ops.Select(wins, self._aligned(each), 0)}


class Moments(RealFormula, name="moments"):
    """The mean and the population variance of `x` along `axes`, or along all of them if none is given."""

    x: Number
    axes: Axes = ()
    keep_dims: BArg = False

    _forms = [Form(inputs=["x", "axes"], t_args=["keep_dims"], b_args=[]), Form(inputs=["x", "axes"])]
    _num_outputs = 2
    examples = [Example(x=[[1, 3], [2, 8]], axes=[1], results=[[2.0, 5.0], [1.0, 9.0]])]

    def _formula(self, x: Tensor) -> list[Tensor]:
        mean = ReduceMean(x, self.axes, keep_dims=True)
        deviation = x - mean
        variance = ReduceMean(deviation * deviation, self.axes, self.keep_dims)
        return [mean if self.keep_dims else ops.Squeeze(mean, self.axes), variance]


class SumTo(Op, name="sum_to"):
    """`x` summed down to a `shape` that broadcasts to its own: the gradient of broadcasting."""

    x: Number
    shape: Dims

    examples = [Example(x=[[[1, 2], [3, 4]]], shape=[2, 1], result=[[3], [7]])]
    _unlike_nd4j = "ND4J has no such op. Gradients need it where only the data tells which axes were broadcast."

    def _infer(self, x: Spec, shape: Spec) -> list[Spec]:
        target = shape_in("shape", shape)
        require_broadcast("shape", target, "x of shape", x.shape)
        return [Spec(x.dtype, target)]

    def _compute(self, x: Array, shape: Array) -> list[Array]:
        target = shape.ravel().tolist()
        padded = [1] * (x.ndim - len(target)) + target
        axes = [axis for axis, size in enumerate(padded) if size != x.shape[axis]]
        return [(_sum(x, axes) if axes else x).reshape(target)]

    def _scratch(self, size: int, x: Array, shape: Array) -> int:
        return dtypes.narrowing_scratch(size, x.dtype) if size != x.size else 0

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.BroadcastTo(seed, ops.ShapeOf(self.x))}
