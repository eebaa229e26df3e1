"""Elementwise ops on tensors that broadcast together."""

from typing import ClassVar

import numpy as np

from opwire_ops.catalog.calculus import attains, unbroadcast
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec, broadcast
from opwire_ops.graph.fields import Condition, Data, Number
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


def _unbroadcast_each(op: Op, **gradients: Tensor) -> Gradients:
    return {name: unbroadcast(gradient, getattr(op, name), op) for name, gradient in gradients.items()}


def _example(result: list[list[float]]) -> list[Example]:
    return [Example(x=[[6, 3], [8, 5]], y=[2, 4], result=result)]


class _Binary(Op):
    """The base of the ops that apply a NumPy ufunc to `x` and `y`."""

    x: Number
    y: Number

    _ufunc: ClassVar[np.ufunc]

    def _dtype(self, dtype: str) -> str:
        return dtype

    def _infer(self, x: Spec, y: Spec) -> list[Spec]:
        return [Spec(self._dtype(x.dtype), broadcast(x=x.shape, y=y.shape))]

    def _compute(self, x: Array, y: Array) -> list[Array]:
        return [self._ufunc(x, y)]


class Add(_Binary, name="add", onnx=["Add"], tensorflow=["Add", "AddV2"]):
    """`x + y`."""

    _ufunc = np.add
    examples = _example([[8, 7], [10, 9]])

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed, y=seed)


class Subtract(_Binary, name="subtract", onnx=["Sub"], tensorflow=["Sub"]):
    """`x - y`."""

    _ufunc = np.subtract
    examples = _example([[4, -1], [6, 1]])

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed, y=-seed)


class Multiply(_Binary, name="multiply", onnx=["Mul"], tensorflow=["Mul"]):
    """`x * y`."""

    _ufunc = np.multiply
    examples = _example([[12, 12], [16, 20]])

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed * self.y, y=seed * self.x)


class Divide(_Binary, name="divide", onnx=["Div"], tensorflow=["RealDiv"]):
    """`x / y`, which is float64 for integers."""

    _ufunc = np.divide
    examples = _example([[3.0, 0.75], [4.0, 1.25]])

    def _dtype(self, dtype: str) -> str:
        return dtypes.real(dtype)

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed / self.y, y=-seed * (self / self.y))


class Floordiv(_Binary, name="floordiv", tensorflow=["FloorDiv"]):
    """`x // y`, in their dtype, so that it is exact for all integers. An integer divided by 0 is 0."""

    _ufunc = np.floor_divide
    examples = [Example(x=[[6, 3], [-7, 5]], y=[2, 4], result=[[3, 0], [-4, 1]])]


class _Extreme(_Binary):
    """The base of `Maximum` and `Minimum`. In a tie, `x` and `y` each get half of the gradient."""

    def _vjp(self, seed: Tensor) -> Gradients:
        x_wins, y_wins, half = attains(self.x, self), attains(self.y, self), seed / 2
        return _unbroadcast_each(
            self,
            x=Select(x_wins, Select(y_wins, half, seed), 0),
            y=Select(y_wins, Select(x_wins, half, seed), 0),
        )


class Maximum(_Extreme, name="maximum", onnx=["Max"], tensorflow=["Maximum"]):
    """The greater of `x` and `y`, or NaN if either is."""

    _ufunc = np.maximum
    examples = _example([[6, 4], [8, 5]])


class Minimum(_Extreme, name="minimum", onnx=["Min"], tensorflow=["Minimum"]):
    """The lesser of `x` and `y`, or NaN if either is."""

    _ufunc = np.minimum
    examples = _example([[2, 3], [2, 4]])


class Equals(_Binary, name="equals", onnx=["Equal"], tensorflow=["Equal"]):
    """`x == y`, as bools."""

    x: Data
    y: Data

    _ufunc = np.equal
    examples = [Example(x=[1, 0], y=1, result=[True, False])]

    def _dtype(self, dtype: str) -> str:
        return "bool"


class Select(Op, name="select", onnx=["Where"], tensorflow=["SelectV2"]):
    """`x` where `condition` is true, and `y` elsewhere."""

    condition: Condition
    x: Data
    y: Data

    examples = [Example(condition=[[True], [False]], x=[1, 2], y=0, result=[[1, 2], [0, 0]])]

    def _infer(self, condition: Spec, x: Spec, y: Spec) -> list[Spec]:
        return [Spec(x.dtype, broadcast(condition=condition.shape, x=x.shape, y=y.shape))]

    def _compute(self, condition: Array, x: Array, y: Array) -> list[Array]:
        return [np.where(condition, x, y)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=Select(self.condition, seed, 0), y=Select(self.condition, 0, seed))
