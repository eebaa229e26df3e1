"""Activations that have no corners."""

import math
from typing import TypeVar

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.elementwise import Unary
from opwire_ops.catalog.interpreted import Interpreted
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor
from opwire_ops.kernels.programs import Code, Operation

_Values = TypeVar("_Values", Array, Tensor)

_SATURATED = 800  # this far from 0, a sigmoid is exactly 0 or 1; clipping x there avoids 0 times infinity


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


class Sigmoid(Interpreted, Unary, name="sigmoid", onnx=["Sigmoid"], tensorflow=["Sigmoid"]):
    """`1 / (1 + exp(-x))`, without overflow."""

    _code = Code.SIGMOID
    _function = staticmethod(_sigmoid)
    examples = [Example(x=[0, 2], result=[0.5, 0.8807970779778823])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * self * Sigmoid(ops.Neg(self.x))}  # 1 - self would cancel for large x


class LogSigmoid(Unary, name="logsigmoid"):
    """`log(sigmoid(x))`, without overflow or underflow."""

    examples = [Example(x=[-1, 2], result=[-1.3132616875182228, -0.1269280110429725])]

    def _function(self, x: Array) -> Array:
        return -_softplus(-x)

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return Sigmoid(-x)


class Softplus(Interpreted, Unary, name="softplus", onnx=["Softplus"], tensorflow=["Softplus"]):
    """`log(1 + exp(x))`, without overflow."""

    _code = Code.SOFTPLUS
    _function = staticmethod(_softplus)
    examples = [Example(x=[0, 100], result=[0.6931471805599453, 100.0])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * Sigmoid(self.x)}


class Softsign(Unary, name="softsign", onnx=["Softsign"], tensorflow=["Softsign"]):
    """`x / (1 + |x|)`, which is 1 or -1 at an infinity."""

    examples = [Example(x=[1, -3], result=[0.5, -0.75])]

    def _function(self, x: Array) -> Array:
        return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return ops.Square(1 / (1 + ops.Abs(x)))


class Mish(Unary, name="mish", onnx=["Mish"]):
    """`x * tanh(softplus(x))`."""

    examples = [Example(x=[-1, 2], result=[-0.30340146137410895, 1.9439589595339946])]

    def _function(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, -_SATURATED) * np.tanh(_softplus(x)))

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        x = ops.ClipByValue(x, -_SATURATED, _SATURATED)
        gate = ops.Tanh(Softplus(x))
        return gate + x * Sigmoid(x) * (1 - gate * gate)


class _Gated(Interpreted, Unary):
    """`x * sigmoid(a * x + b * x**3)`."""

    _linear = 1.0  # a
    _cubic = 0.0  # b

    def _logit(self, x: _Values) -> _Values:
        return x * (self._linear + self._cubic * x * x) if self._cubic else x * self._linear

    def _operation(self) -> Operation:
        return Operation(Code.GATED, self._linear, self._cubic)

    def _function(self, x: Array) -> Array:
        x = np.maximum(x, -_SATURATED)
        return np.asarray(x * _sigmoid(self._logit(x)))

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        x = ops.ClipByValue(x, -_SATURATED, _SATURATED)
        logit = self._logit(x)
        x_times_slope = 3 * logit - 2 * self._linear * x  # a * x + 3 * b * x**3
        return Sigmoid(logit) * (1 + x_times_slope * Sigmoid(-logit))


class Swish(_Gated, name="swish"):
    """`x * sigmoid(x)`, which is also called SiLU."""

    examples = [Example(x=[-1, 2], result=[-0.2689414213699951, 1.7615941559557646])]


class Gelu(_Gated, name="gelu"):
    """`x * sigmoid(1.702 * x)`, a quick approximation of GELU that is within 0.021 of it.

    What PyTorch, TensorFlow and ONNX call GELU is `x * erfc(-x / sqrt(2)) / 2`.
    """

    _linear = 1.702
    _unlike_nd4j = "ND4J rounds 1.702 to float32, even for float64 data."
    examples = [Example(x=[-1, 2], result=[-0.1542042340671787, 1.9356586231442083])]


class PreciseGelu(_Gated, name="precise_gelu"):
    """`x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2`, an approximation of GELU that is within 0.0005 of it.

    It is PyTorch's `gelu` with `approximate="tanh"`.
    """

    _linear = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel
    _cubic = 0.044715 * _linear
    _unlike_nd4j = "ND4J cubes 0.044715 along with `x`, which is not the published formula."
    examples = [Example(x=[-1, 2], result=[-0.15880800939172326, 1.9545976940877752])]
