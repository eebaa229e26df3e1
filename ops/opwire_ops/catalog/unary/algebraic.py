"""Signs, powers and roots."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.elementwise import ExactUnary, Stepwise, Unary
from opwire_ops.catalog.interpreted import Interpreted
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor
from opwire_ops.kernels.programs import Code


class Neg(Interpreted, ExactUnary, name="neg", onnx=["Neg"], tensorflow=["Neg"]):
    """`-x`, which wraps for unsigned integers."""

    _code = Code.NEGATE
    _function = np.negative
    examples = [Example(x=[2, -3, 0], result=[-2, 3, 0])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": -seed}


class Abs(Interpreted, ExactUnary, name="abs", onnx=["Abs"], tensorflow=["Abs"]):
    """`|x|`. The lowest value of a signed integer dtype wraps to itself. The gradient at 0 is 0."""

    _code = Code.ABS
    _function = np.absolute
    examples = [Example(x=[2, -3], result=[2, 3])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * Sign(self.x)}


class Sign(Stepwise, ExactUnary, name="sign", onnx=["Sign"], tensorflow=["Sign"]):
    """-1, 0 or 1, as `x` is negative, zero or positive."""

    _function = np.sign
    _unlike_nd4j = "The sign of NaN is NaN; in ND4J it is 0."
    examples = [Example(x=[2, -3], result=[1, -1])]


class Square(Interpreted, ExactUnary, name="square", tensorflow=["Square"]):
    """`x * x`."""

    _code = Code.SQUARE
    _function = np.square
    examples = [Example(x=[2, -3], result=[4, 9])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 2 * x


class Cube(Unary, name="cube"):
    """`x * x * x`."""

    _keeps_integers = True
    examples = [Example(x=[2, -3], result=[8, -27])]

    def _function(self, x: Array) -> Array:
        return np.asarray(x * x * x)

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 3 * Square(x)


class _Singular(Unary):
    """A function with no finite slope at 0. A result that a `select` discards gives no gradient, not even a NaN."""

    def _vjp(self, seed: Tensor) -> Gradients:
        is_discarded = ops.Equals(seed, 0) & (ops.Equals(self.x, 0) | ops.IsNan(self))
        return Unary._vjp(self.replace(x=ops.Select(is_discarded, 1, self.x)), seed)


class Reciprocal(Interpreted, _Singular, name="Reciprocal", onnx=["Reciprocal"], tensorflow=["Reciprocal"]):
    """`1 / x`, which is float64 for integers."""

    _code = Code.RECIPROCAL
    _function = np.reciprocal
    _unlike_nd4j = "ND4J keeps an integer dtype, and drops the fraction."
    examples = [Example(x=[2, -4], result=[0.5, -0.25])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return -Square(result)


class Sqrt(Interpreted, Unary, name="sqrt", onnx=["Sqrt"], tensorflow=["Sqrt"]):
    """The square root of `x`."""

    _code = Code.SQRT
    _function = np.sqrt
    examples = [Example(x=[4, 9], result=[2.0, 3.0])]

    def _vjp(self, seed: Tensor) -> Gradients:
        is_discarded = ops.Equals(seed, 0) & ~ops.Greater(self, 0)  # as in `_Singular`
        return {"x": seed / ops.Select(is_discarded, 1, 2 * self)}


class Rsqrt(Interpreted, _Singular, name="rsqrt", tensorflow=["Rsqrt"]):
    """`1 / sqrt(x)`."""

    _code = Code.RSQRT
    examples = [Example(x=[4, 16], result=[0.5, 0.25])]

    def _function(self, x: Array) -> Array:
        return np.asarray(1 / np.sqrt(x))

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return -0.5 * result / x
