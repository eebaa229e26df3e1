"""Sums, products and logic along whole axes."""

import math
from collections.abc import Sequence

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import share
from opwire_ops.catalog.reduce.base import KernelReduce, Reduce, Results, SmoothReduce, examples_of
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec, require_broadcast, shape_in
from opwire_ops.graph.fields import Data, Dims, Number
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


def _sum(x: Array, axes: Sequence[int]) -> Array:
    dtype = dtypes.name_of(x.dtype)
    return dtypes.convert(np.asarray(x.sum(tuple(axes), dtypes.accumulator(dtype))), dtype)


class ReduceSum(KernelReduce, name="reduce_sum", onnx=["ReduceSum"], tensorflow=["Sum"]):
    """The sum of `x` along `axes`, or along all of them if none is given."""

    examples = examples_of([6, 12], 18)

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return _sum(x, axes)

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        from opwire_ops.kernels.reduce import sums

        return sums(x, axes)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.BroadcastTo(self._aligned(seed), ops.ShapeOf(self.x))}


class ReduceMean(KernelReduce, name="reduce_mean", onnx=["ReduceMean"], tensorflow=["Mean"]):
    """The mean of `x` along `axes`, or along all of them if none is given. The mean of nothing is NaN."""

    examples = examples_of([2.0, 4.0], 3.0)

    def _dtype(self, dtype: str) -> str:
        return dtypes.real(dtype)

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return x.sum(axes, np.float64) / math.prod(x.shape[axis] for axis in axes)

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        from opwire_ops.kernels.reduce import sums

        return sums(x, axes) / math.prod(x.shape[axis] for axis in axes)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.BroadcastTo(self._aligned(share(seed, self._count(), self)), ops.ShapeOf(self.x))}


class ReduceProd(SmoothReduce, name="reduce_prod"):
    """The product of `x` along `axes`, or along all of them if none is given. The product of nothing is 1."""

    examples = examples_of([0, 48], 0)
    _unlike_nd4j = "Integers keep their dtype, and wrap; ND4J gives only floats."

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return x.prod(axes, dtypes.accumulator(dtypes.name_of(x.dtype)))

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        # `result / x` would be wrong at a zero.
        return ops.CumProd(x, self.axes, exclusive=True) * ops.CumProd(x, self.axes, exclusive=True, reverse=True)


class _Logical(Reduce):
    """The base of `All` and `Any`, for which every number but 0 is true."""

    x: Data

    def _dtype(self, dtype: str) -> str:
        return "bool"

    def _scratch(self, size: int, x: Array) -> int:
        return 0


class All(_Logical, name="all"):
    """Whether every value of `x` is true or nonzero along `axes`, or along all of them. All of nothing is true."""

    examples = examples_of([False, True], False)

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return x.all(axes)


class Any(_Logical, name="any"):
    """Whether some value of `x` is true or nonzero along `axes`, or along all of them. Any of nothing is false."""

    examples = [Example(x=[[0, 5], [0, 0]], axes=[1], result=[True, False])]

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return x.any(axes)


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
