"""Elementwise ops on tensors that broadcast together."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import attains, unbroadcast
from opwire_ops.catalog.elementwise import Binary, Exact, ExactBinary, Stepwise
from opwire_ops.catalog.formula import Formula
from opwire_ops.catalog.interpreted import Interpreted
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.spec import Spec, broadcast
from opwire_ops.graph.fields import Condition, Data, Number
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor
from opwire_ops.kernels.programs import Code


def _unbroadcast_each(op: Op, **gradients: Tensor) -> Gradients:
    return {name: unbroadcast(gradient, getattr(op, name), op) for name, gradient in gradients.items()}


def _example(result: list[list[float]]) -> list[Example]:
    return [Example(x=[[6, 3], [8, 5]], y=[2, 4], result=result)]


class Add(Interpreted, ExactBinary, name="add", onnx=["Add"], tensorflow=["Add", "AddV2"]):
    """`x + y`."""

    _code = Code.ADD
    _function = np.add
    examples = _example([[8, 7], [10, 9]])

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed, y=seed)


class Subtract(Interpreted, ExactBinary, name="subtract", synonyms=["Sub", "sub"], onnx=["Sub"], tensorflow=["Sub"]):
    """`x - y`."""

    _code = Code.SUBTRACT
    _function = np.subtract
    examples = _example([[4, -1], [6, 1]])

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed, y=-seed)


class ReverseSubtract(Formula, name="reversesubtract", synonyms=["RSub"]):
    """`y - x`."""

    x: Number
    y: Number

    examples = _example([[-4, 1], [-6, -1]])

    def _formula(self, x: Tensor, y: Tensor) -> Tensor:
        return y - x


class SquaredSubtract(Binary, name="squaredsubtract", synonyms=["squareddifference"], tensorflow=["SquaredDifference"]):
    """The square of `x - y`."""

    _keeps_integers = True
    examples = _example([[16, 1], [36, 1]])

    def _function(self, x: Array, y: Array) -> Array:
        return np.asarray(np.square(x - y))

    def _derivative(self, x: Tensor, y: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
        slope = 2 * (x - y)
        return slope, -slope


class Multiply(Interpreted, ExactBinary, name="multiply", synonyms=["Mul"], onnx=["Mul"], tensorflow=["Mul"]):
    """`x * y`."""

    _code = Code.MULTIPLY
    _function = np.multiply
    examples = _example([[12, 12], [16, 20]])

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed * self.y, y=seed * self.x)


class Divide(Interpreted, ExactBinary, name="divide", synonyms=["Div"], onnx=["Div"], tensorflow=["RealDiv"]):
    """`x / y`, which is float64 for integers."""

    _code = Code.DIVIDE
    _function = np.divide
    _unlike_nd4j = "ND4J keeps an integer dtype, and drops the fraction."
    examples = _example([[3.0, 0.75], [4.0, 1.25]])

    def _dtype(self, dtype: str) -> str:
        return dtypes.real(dtype)

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(self, x=seed / self.y, y=-seed * (self / self.y))


class RealDiv(Divide, name="realdiv", synonyms=["RealDiv"]):
    """`x / y`, which is float64 for integers. It is the same as `divide`."""

    _unlike_nd4j = "ND4J does not turn integers into floats."


class ReverseDivide(Formula, name="reversedivide", synonyms=["RDiv"]):
    """`y / x`, which is float64 for integers."""

    x: Number
    y: Number

    _unlike_nd4j = Divide._unlike_nd4j
    examples = [Example(x=[2, 4], y=3, result=[1.5, 0.75])]

    def _formula(self, x: Tensor, y: Tensor) -> Tensor:
        return y / x


class DivideNoNan(Binary, name="divide_no_nan", tensorflow=["DivNoNan"]):
    """`x / y`, which is float64 for integers. Where `y` is 0, the result and both gradients are 0."""

    _unlike_nd4j = Divide._unlike_nd4j
    examples = [Example(x=[3, 0], y=[2, 4], result=[1.5, 0.0])]

    def _function(self, x: Array, y: Array) -> Array:
        return np.where(y == 0, 0, x / y)

    def _vjp(self, seed: Tensor) -> Gradients:
        share = DivideNoNan(seed, self.y)
        return _unbroadcast_each(self, x=share, y=-share * self)


class Floordiv(ExactBinary, name="floordiv", tensorflow=["FloorDiv"]):
    """`x // y`, in their dtype, so that it is exact for all integers. An integer divided by 0 is 0."""

    _function = np.floor_divide
    _unlike_nd4j = "ND4J floors the rounded quotient, so its `floordiv(1, 0.1)` is 10 and not 9."
    examples = [Example(x=[[6, 3], [-7, 5]], y=[2, 4], result=[[3, 0], [-4, 1]])]


class TruncateDiv(Stepwise, Binary, name="truncatediv", tensorflow=["TruncateDiv"]):
    """The exact `x / y` without its fraction, in their dtype. An integer divided by 0 is 0."""

    _keeps_integers = True
    _unlike_nd4j = "ND4J first converts `x` and `y` to int32, so its `truncatediv(5, 1.5)` is 5 and not 3."
    examples = [Example(x=[7, -7], y=2, result=[3, -3])]

    def _function(self, x: Array, y: Array) -> Array:
        if x.dtype.kind != "f":
            return np.asarray((x - np.fmod(x, y)) // y)
        rounded = x / y  # which may have reached a whole number that the exact quotient is just short of
        return np.where(np.isfinite(rounded), np.copysign(np.abs(x) // np.abs(y), rounded), rounded)


class _Remainder(Binary):
    """The base of `FloorMod` and `Mod`, which agree on floats."""

    _keeps_integers = True

    def _derivative(self, x: Tensor, y: Tensor, result: Tensor) -> tuple[float, Tensor]:
        return 1, -ops.StopGradient(Floordiv(x, y))


class FloorMod(_Remainder, name="floormod", tensorflow=["FloorMod"]):
    """`x % y` as in Python: the remainder of `floordiv`, with the sign of `y`. An integer modulo 0 is 0."""

    _function = np.remainder
    examples = [Example(x=[7, -7], y=3, result=[1, 2])]


class Mod(_Remainder, name="mod"):
    """The remainder of `x / y`. For floats it has the sign of `y`, as in `floormod`.

    For integers it has the sign of `x`, as in Java and C. An integer modulo 0 is 0.
    """

    _unlike_nd4j = "The remainder of floats is exact. ND4J rounds the quotient first, so its `mod(1, 0.1)` is 0."
    examples = [Example(x=[7, 5], y=3, result=[1, 2]), Example(x=[7.5, -7.5], y=2, result=[1.5, 0.5])]

    def _function(self, x: Array, y: Array) -> Array:
        return np.asarray(np.remainder(x, y) if x.dtype.kind == "f" else np.fmod(x, y))


class Pow(Binary, name="Pow", tensorflow=["Pow"]):
    """`x` to the power `y`, in their dtype. Integers wrap, and their negative powers lose the fraction.

    The gradient of `x` is 0 where `y` is 0, and the gradient of `y` is 0 where `x` is 0 and `y` is not negative.
    """

    _keeps_integers = True
    _forms = [Form(t_args=["y"])]
    _unlike_nd4j = "Integer powers are exact, and an integer 0 to a negative power is 0. ND4J computes them in floats."
    examples = [Example(x=[2, 3], y=[3, 2], result=[8, 9])]

    def _function(self, x: Array, y: Array) -> Array:
        if x.dtype.kind != "i":
            return np.asarray(np.power(x, y))
        negative = y < 0  # NumPy refuses these powers, of which only those of 1 and -1 are whole
        return np.where(negative & (np.abs(x) != 1), 0, np.power(x, np.where(negative, y & 1, y)))

    def _derivative(self, x: Tensor, y: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
        # Where a slope would be 0 times infinity, a base of 1 makes it 0.
        flat_in_x = ops.BooleanAnd(ops.Equals(y, 0), ops.BooleanNot(ops.IsFinite(1 / x)))
        flat_in_y = ops.BooleanAnd(ops.Equals(x, 0), ops.GreaterEqual(y, 0))
        return y * Pow(Select(flat_in_x, 1, x), y - 1), result * ops.Log(Select(flat_in_y, 1, x))


class _Extreme(ExactBinary):
    """The base of `Maximum` and `Minimum`. In a tie, `x` and `y` each get half of the gradient."""

    def _vjp(self, seed: Tensor) -> Gradients:
        x_wins, y_wins, half = attains(self.x, self), attains(self.y, self), seed / 2
        return _unbroadcast_each(
            self,
            x=Select(x_wins, Select(y_wins, half, seed), 0),
            y=Select(y_wins, Select(x_wins, half, seed), 0),
        )


class Maximum(Interpreted, _Extreme, name="maximum", onnx=["Max"], tensorflow=["Maximum"]):
    """The greater of `x` and `y`, or NaN if either is."""

    _code = Code.MAXIMUM
    _function = np.maximum
    examples = _example([[6, 4], [8, 5]])


class Minimum(Interpreted, _Extreme, name="minimum", onnx=["Min"], tensorflow=["Minimum"]):
    """The lesser of `x` and `y`, or NaN if either is."""

    _code = Code.MINIMUM
    _function = np.minimum
    examples = _example([[2, 3], [2, 4]])


class ClipByValue(Exact, name="clipbyvalue", synonyms=["ClipByValue"]):
    """`x`, raised to `low` or lowered to `high` where it lies outside them. At a bound, `x` gets the whole gradient."""

    x: Number
    low: Number
    high: Number

    _forms = [Form(t_args=["low", "high"])]
    _unlike_nd4j = "The bounds may be equal, and may be tensors that broadcast with `x`."
    examples = [Example(x=[1, 4, 9], low=2, high=6, result=[2, 4, 6])]

    def _function(self, x: Array, low: Array, high: Array) -> Array:
        out = np.empty(np.broadcast_shapes(x.shape, low.shape, high.shape), x.dtype)
        if out.size and (crossed := low > high).any():
            lowest, highest = (bound.flat[crossed.argmax()] for bound in np.broadcast_arrays(low, high))
            raise InvalidArgument(f"low = {lowest} is greater than high = {highest}")
        np.maximum(x, low, out=out)
        np.minimum(out, high, out=out)
        return out

    def _scratch(self, size: int, x: Array, low: Array, high: Array) -> int:
        return min(size, low.size * high.size)

    def _vjp(self, seed: Tensor) -> Gradients:
        return _unbroadcast_each(
            self,
            x=Select(ops.Equals(self.x, self), seed, 0),
            low=Select(ops.Less(self.x, self), seed, 0),
            high=Select(ops.Greater(self.x, self), seed, 0),
        )


class TfAtan2(Binary, name="tf_atan2", tensorflow=["Atan2"]):
    """`atan2(x, y)`: the angle from -pi to pi whose tangent is `x / y`. Its gradient at the origin is 0."""

    _function = np.arctan2
    examples = [Example(x=[1, 2], y=[1, -2], result=[0.7853981633974483, 2.356194490192345])]

    def _derivative(self, x: Tensor, y: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
        largest = ops.StopGradient(Maximum(ops.Abs(x), ops.Abs(y)))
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
