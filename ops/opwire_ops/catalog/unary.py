"""Elementwise ops on one tensor."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import spec_of
from opwire_ops.catalog.real_function import RealFunction
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec
from opwire_ops.graph.fields import DArg, Data, Detached, Number
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


class _SameDtype(Op):
    """The base of the ops whose result has the dtype and shape of `x`."""

    x: Number

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, x.shape)]


class Neg(_SameDtype, name="neg", onnx=["Neg"], tensorflow=["Neg"]):
    """`-x`, which wraps for unsigned integers."""

    examples = [Example(x=[2, -3, 0], result=[-2, 3, 0])]

    def _compute(self, x: Array) -> list[Array]:
        return [np.negative(x)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": -seed}


class Relu(_SameDtype, name="relu", onnx=["Relu"], tensorflow=["Relu"]):
    """`max(x, 0)`. Its gradient at 0 is 0."""

    examples = [Example(x=[2, -3], result=[2, 0])]

    def _compute(self, x: Array) -> list[Array]:
        return [np.maximum(x, np.zeros((), x.dtype))]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.Select(ops.Equals(self, 0), 0, seed)}


class Exp(RealFunction, name="exp", onnx=["Exp"], tensorflow=["Exp"]):
    """e to the power `x`."""

    x: Number

    examples = [Example(x=[0, 1], result=[1.0, 2.718281828459045])]

    def _function(self, x: Array) -> Array:
        return np.exp(x)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * self}


class Log(RealFunction, name="log", onnx=["Log"], tensorflow=["Log"]):
    """The natural logarithm of `x`."""

    x: Number

    examples = [Example(x=[1, 2], result=[0.0, 0.6931471805599453])]

    def _function(self, x: Array) -> Array:
        return np.log(x)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed / self.x}


class Sqrt(RealFunction, name="sqrt", onnx=["Sqrt"], tensorflow=["Sqrt"]):
    """The square root of `x`."""

    x: Number

    examples = [Example(x=[4, 9], result=[2.0, 3.0])]

    def _function(self, x: Array) -> Array:
        return np.sqrt(x)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed / (2 * self)}


class Sigmoid(RealFunction, name="sigmoid", onnx=["Sigmoid"], tensorflow=["Sigmoid"]):
    """`1 / (1 + exp(-x))`, without overflow."""

    x: Number

    examples = [Example(x=[0, 2], result=[0.5, 0.8807970779778823])]

    def _function(self, x: Array) -> Array:
        small = np.exp(-np.abs(x))
        return np.asarray(np.where(x < 0, small, 1) / (1 + small))

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * self * Sigmoid(Neg(self.x))}  # 1 - self would cancel for large x


class Softplus(RealFunction, name="softplus", onnx=["Softplus"], tensorflow=["Softplus"]):
    """`log(1 + exp(x))`, without overflow."""

    x: Number

    examples = [Example(x=[0, 100], result=[0.6931471805599453, 100.0])]

    def _function(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * Sigmoid(self.x)}


class StopGradient(Op, name="stop_gradient", tensorflow=["StopGradient"]):
    """`x`, as a constant: no gradient flows back through it."""

    x: Detached

    examples = [Example(x=[1, 2], result=[1, 2])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, x.shape)]

    def _compute(self, x: Array) -> list[Array]:
        return [x]


class Cast(Op, name="cast", onnx=["Cast"], tensorflow=["Cast"]):
    """`x` in another `dtype`.

    A float becomes an integer as in Java: toward zero, saturating, with NaN as 0. Integers wrap.
    """

    x: Data
    dtype: DArg

    examples = [Example(x=[1, 0], dtype="float64", result=[1.0, 0.0])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(self.dtype, x.shape)]

    def _compute(self, x: Array) -> list[Array]:
        source, target = dtypes.name_of(x.dtype), str(self.dtype)
        if source not in dtypes.FLOATS or target not in dtypes.INTEGERS:
            return [dtypes.convert(x, target)]
        # C leaves these cases undefined, and processors differ on them.
        result = x.astype(target)
        low, high = dtypes.finite_range(target)
        result[x <= np.float64(low)] = low
        result[x >= np.float64(high)] = high
        result[np.isnan(x)] = 0
        return [result]

    def _scratch(self, size: int, x: Array) -> int:
        return size * (8 if self.dtype == "bfloat16" else 1)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": Cast(seed, spec_of(self.x).dtype)}
