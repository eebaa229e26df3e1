"""Elementwise ops on tensors that broadcast together."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import attains, unbroadcast
from opwire_ops.catalog.elementwise import Binary, ExactBinary
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec, broadcast
from opwire_ops.graph.fields import Condition, Data
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


def _unbroadcast_each(op: Op, **gradients: Tensor) -> Gradients:
    return {name: unbroadcast(gradient, getattr(op, name), op) for name, gradient in gradients.items()}


def _example(result: list[list[float]]) -> list[Example]:
    return [Example(x=[[6, 3], [8, 5]], y=[2, 4], result=result)]


class Add(ExactBinary, name="add", onnx=["Add"], tensorflow=["Add", "AddV2"]):
    """`x + y`."""

    _function = np.add
    examples = _example([[8, 7], [10, 9]])

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed, y=seed)


class Subtract(ExactBinary, name="subtract", synonyms=["Sub", "sub"], onnx=["Sub"], tensorflow=["Sub"]):
    """`x - y`."""

    _function = np.subtract
    examples = _example([[4, -1], [6, 1]])

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed, y=-seed)


class Multiply(ExactBinary, name="multiply", synonyms=["Mul"], onnx=["Mul"], tensorflow=["Mul"]):
    """`x * y`."""

    _function = np.multiply
    examples = _example([[12, 12], [16, 20]])

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed * self.y, y=seed * self.x)


class Divide(ExactBinary, name="divide", synonyms=["Div"], onnx=["Div"], tensorflow=["RealDiv"]):
    """`x / y`, which is float64 for integers."""

    _function = np.divide
    _unlike_nd4j = "ND4J keeps an integer dtype, and drops the fraction."
    examples = _example([[3.0, 0.75], [4.0, 1.25]])

    def _dtype(self, dtype: str) -> str:
        return dtypes.real(dtype)

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed / self.y, y=-seed * (self / self.y))


class Floordiv(ExactBinary, name="floordiv", tensorflow=["FloorDiv"]):
    """`x // y`, in their dtype, so that it is exact for all integers. An integer divided by 0 is 0."""

    _function = np.floor_divide
    _unlike_nd4j = "ND4J floors the rounded quotient, so its `floordiv(1, 0.1)` is 10 and not 9."
    examples = [Example(x=[[6, 3], [-7, 5]], y=[2, 4], result=[[3, 0], [-4, 1]])]


class _Extreme(ExactBinary):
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

    _function = np.maximum
    examples = _example([[6, 4], [8, 5]])


class Minimum(_Extreme, name="minimum", onnx=["Min"], tensorflow=["Minimum"]):
    """The lesser of `x` and `y`, or NaN if either is."""

    _function = np.minimum
    examples = _example([[2, 3], [2, 4]])


class TfAtan2(Binary, name="tf_atan2", tensorflow=["Atan2"]):
    """`atan2(x, y)`: the angle from -pi to pi whose tangent is `x / y`. Its gradient at the origin is 0."""

    _function = np.arctan2
    examples = [Example(x=[1, 2], y=[1, -2], result=[0.7853981633974483, 2.356194490192345])]

    def _derivative(self, x: Tensor, y: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
        largest = ops.StopGradient(Maximum(Maximum(x, -x), Maximum(y, -y)))
        at_origin = ops.Equals(largest, 0)
        scale = Select(at_origin, 1, largest)
        x, y = x / scale, y / scale  # so that their squares neither overflow nor vanish
        square = Select(at_origin, 1, x * x + y * y)
        return y / square / scale, -x / square / scale


class Select(Op, name="select", onnx=["Where"], tensorflow=["SelectV2"]):
    """`x` where `condition` is true, and `y` elsewhere."""

    condition: Condition
    x: Data
    y: Data

    _unlike_nd4j = "A vector `condition` broadcasts along the last axis; ND4J picks rows with it."
    examples = [Example(condition=[[True], [False]], x=[1, 2], y=0, result=[[1, 2], [0, 0]])]

    def _infer(self, condition: Spec, x: Spec, y: Spec) -> list[Spec]:
        return [Spec(x.dtype, broadcast(condition=condition.shape, x=x.shape, y=y.shape))]

    def _compute(self, condition: Array, x: Array, y: Array) -> list[Array]:
        return [np.where(condition, x, y)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=Select(self.condition, seed, 0), y=Select(self.condition, 0, seed))
