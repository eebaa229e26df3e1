"""Exponentials, logarithms, and the trigonometric, hyperbolic and error functions. Each is NaN outside its domain."""

import math

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.elementwise import Unary
from opwire_ops.catalog.interpreted import Interpreted
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor
from opwire_ops.kernels.programs import Code


def _one_minus_square(x: Tensor) -> Tensor:
    return (1 - x) * (1 + x)  # 1 - x * x would cancel near 1 and -1


class Exp(Interpreted, Unary, name="exp", onnx=["Exp"], tensorflow=["Exp"]):
    """e to the power `x`."""

    _code = Code.EXP
    _function = np.exp
    examples = [Example(x=[0, 1], result=[1.0, 2.718281828459045])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * self}


class Expm1(Interpreted, Unary, name="expm1", onnx=["Expm1"], tensorflow=["Expm1"]):
    """`exp(x) - 1`, which stays accurate for `x` near 0."""

    _code = Code.EXPM1
    _function = np.expm1
    examples = [Example(x=[0, 1], result=[0.0, 1.718281828459045])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return Exp(x)


class Log(Interpreted, Unary, name="log", onnx=["Log"], tensorflow=["Log"]):
    """The natural logarithm of `x`."""

    _code = Code.LOG
    _function = np.log
    examples = [Example(x=[1, 2], result=[0.0, 0.6931471805599453])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed / self.x}


class Log1p(Interpreted, Unary, name="Log1p", onnx=["Log1p"], tensorflow=["Log1p"]):
    """`log(1 + x)`, which stays accurate for `x` near 0."""

    _code = Code.LOG1P
    _function = np.log1p
    examples = [Example(x=[0, 1], result=[0.0, 0.6931471805599453])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 1 / (1 + x)


class Sin(Unary, name="sin", onnx=["Sin"], tensorflow=["Sin"]):
    """The sine of `x` radians."""

    _function = np.sin
    examples = [Example(x=[0, 1], result=[0.0, 0.8414709848078965])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return Cos(x)


class Cos(Unary, name="cos", onnx=["Cos"], tensorflow=["Cos"]):
    """The cosine of `x` radians."""

    _function = np.cos
    examples = [Example(x=[0, 1], result=[1.0, 0.5403023058681398])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return -Sin(x)


class Tan(Unary, name="tan", onnx=["Tan"], tensorflow=["Tan"]):
    """The tangent of `x` radians."""

    _function = np.tan
    examples = [Example(x=[0, 1], result=[0.0, 1.5574077246549023])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 1 + result * result


class Asin(Unary, name="asin", onnx=["Asin"], tensorflow=["Asin"]):
    """The angle from -pi/2 to pi/2 whose sine is `x`."""

    _function = np.arcsin
    examples = [Example(x=[0, 0.5], result=[0.0, 0.5235987755982989])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return ops.Rsqrt(_one_minus_square(x))


class Acos(Unary, name="acos", onnx=["Acos"], tensorflow=["Acos"]):
    """The angle from 0 to pi whose cosine is `x`."""

    _function = np.arccos
    examples = [Example(x=[0, 0.5], result=[1.5707963267948966, 1.0471975511965979])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return -ops.Rsqrt(_one_minus_square(x))


class Atan(Unary, name="atan", onnx=["Atan"], tensorflow=["Atan"]):
    """The angle from -pi/2 to pi/2 whose tangent is `x`."""

    _function = np.arctan
    examples = [Example(x=[0, 1], result=[0.0, 0.7853981633974483])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 1 / (1 + x * x)


class Sinh(Unary, name="sinh", onnx=["Sinh"], tensorflow=["Sinh"]):
    """The hyperbolic sine of `x`."""

    _function = np.sinh
    examples = [Example(x=[0, 1], result=[0.0, 1.1752011936438014])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return Cosh(x)


class Cosh(Unary, name="cosh", onnx=["Cosh"], tensorflow=["Cosh"]):
    """The hyperbolic cosine of `x`."""

    _function = np.cosh
    examples = [Example(x=[0, 1], result=[1.0, 1.5430806348152437])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return Sinh(x)


class Tanh(Interpreted, Unary, name="tanh", onnx=["Tanh"], tensorflow=["Tanh"]):
    """The hyperbolic tangent of `x`."""

    _code = Code.TANH
    _function = np.tanh
    examples = [Example(x=[0, 1], result=[0.0, 0.7615941559557649])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 4 * ops.Sigmoid(2 * x) * ops.Sigmoid(-2 * x)  # 1 - result * result would cancel for large x


class Asinh(Unary, name="asinh", onnx=["Asinh"], tensorflow=["Asinh"]):
    """The inverse hyperbolic sine of `x`."""

    _function = np.arcsinh
    examples = [Example(x=[0, 1], result=[0.0, 0.881373587019543])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return ops.Rsqrt(1 + x * x)


class Acosh(Unary, name="acosh", onnx=["Acosh"], tensorflow=["Acosh"]):
    """The inverse hyperbolic cosine of `x`, for `x` of at least 1."""

    _function = np.arccosh
    examples = [Example(x=[2, 3], result=[1.3169578969248166, 1.762747174039086])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return ops.Rsqrt(x - 1) * ops.Rsqrt(x + 1)


class Atanh(Unary, name="atanh", onnx=["Atanh"], tensorflow=["Atanh"]):
    """The inverse hyperbolic tangent of `x`, for `x` from -1 to 1."""

    _function = np.arctanh
    examples = [Example(x=[0, 0.5], result=[0.0, 0.5493061443340548])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 1 / _one_minus_square(x)


class Erf(Interpreted, Unary, name="erf", onnx=["Erf"], tensorflow=["Erf"]):
    """The error function of `x`."""

    _code = Code.ERF
    examples = [Example(x=[0, 1], result=[0.0, 0.8427007929497149])]

    def _function(self, x: Array) -> Array:
        from scipy import special

        return np.asarray(special.erf(x))

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 2 / math.sqrt(math.pi) * Exp(-x * x)


class Erfc(Unary, name="erfc", tensorflow=["Erfc"]):
    """`1 - erf(x)`, which stays accurate for large `x`."""

    examples = [Example(x=[0, 1], result=[1.0, 0.15729920705028513])]

    def _function(self, x: Array) -> Array:
        from scipy import special

        return np.asarray(special.erfc(x))

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return -2 / math.sqrt(math.pi) * Exp(-x * x)
