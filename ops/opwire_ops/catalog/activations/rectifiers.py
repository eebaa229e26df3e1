"""Activations that are made of pieces. Where two pieces meet, the gradient is the one that PyTorch takes."""

import math

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import rank_of, spec_of, wide
from opwire_ops.catalog.elementwise import ExactUnary, Unary
from opwire_ops.catalog.interpreted import Interpreted
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import Shape, Spec, axes_of, concrete, size_of, text
from opwire_ops.graph.fields import Axes, Number, TArg
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor
from opwire_ops.kernels.programs import Code, Operation

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _leaky(x: Array, alpha: Array | float) -> Array:
    return np.where(x < 0, alpha * x, x)


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


def _elu_slope(x: Tensor, alpha: float) -> Tensor:
    positive = ops.Greater(x, 0)
    return ops.Select(positive, 1, alpha * ops.Exp(ops.Select(positive, 0, x)))


class Relu(Interpreted, ExactUnary, name="relu", onnx=["Relu"], tensorflow=["Relu"]):
    """`max(x, cutoff)`, where `cutoff` is 0 unless it is given. The gradient at the cutoff is 0.

    For integers, the cutoff is converted as `cast` would convert it.
    """

    cutoff: TArg | None = None

    examples = [Example(x=[2, -3], result=[2, 0]), Example(x=[2, 5], cutoff=3, result=[3, 5])]

    def _operation(self) -> Operation:
        return Operation(Code.CLAMP, self.cutoff or 0, math.inf)

    def _function(self, x: Array) -> Array:
        if not self.cutoff:
            return np.maximum(x, np.zeros((), x.dtype))
        (cutoff,) = ops.Cast(self.cutoff, x.dtype)._compute(np.array([self.cutoff]))
        return np.maximum(x, cutoff.reshape(()))

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.Select(ops.Equals(self, self.cutoff or 0), 0, seed)}


class Relu6(Relu, name="relu6", tensorflow=["Relu6"]):
    """`min(relu(x, cutoff), 6)`. The gradient at the cutoff and at 6 is 0."""

    _unlike_nd4j = "NaN stays NaN; in ND4J it becomes 6."
    examples = [Example(x=[-3, 2, 9], result=[0, 2, 6])]

    def _operation(self) -> Operation:
        return Operation(Code.CLAMP, self.cutoff or 0, 6)

    def _function(self, x: Array) -> Array:
        out = np.asarray(super()._function(x))
        np.minimum(out, np.array(6, x.dtype), out=out)
        return out

    def _vjp(self, seed: Tensor) -> Gradients:
        return super()._vjp(ops.Select(ops.Equals(self, 6), 0, seed))


class ThresholdedRelu(ExactUnary, name="thresholdedrelu"):
    """`x` where it is greater than `cutoff`, and 0 elsewhere. For floats, the cutoff is rounded to their dtype."""

    cutoff: TArg = 0.0

    _unlike_nd4j = "NaN stays NaN; in ND4J it becomes 0."
    examples = [Example(x=[2, 5], cutoff=3, result=[0, 5])]

    def _function(self, x: Array) -> Array:
        dtype = dtypes.name_of(x.dtype)
        cutoff = (
            dtypes.convert(np.array([self.cutoff]), dtype)[0] if dtype in dtypes.FLOATS else math.floor(self.cutoff)
        )
        return np.where(x <= cutoff, np.zeros((), x.dtype), x)

    def _scratch(self, size: int, x: Array) -> int:
        return size

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.Select(ops.LessEqual(self.x, self.cutoff), 0, seed)}


class Lrelu(Interpreted, Unary, name="lrelu", synonyms=["leakyrelu"], onnx=["LeakyRelu"], tensorflow=["LeakyRelu"]):
    """The leaky `relu`: `x` where it is positive, and `alpha * x` elsewhere. The gradient at 0 is `alpha`."""

    alpha: TArg = 0.01

    _unlike_nd4j = "ND4J rounds `alpha` to float32, even for float64 data. Its gradient at 0 is 1."
    examples = [Example(x=[2, -3], alpha=0.5, result=[2.0, -1.5])]

    def _operation(self) -> Operation:
        return Operation(Code.LEAKY, self.alpha)

    def _function(self, x: Array) -> Array:
        return _leaky(x, self.alpha)

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return ops.Select(ops.Greater(x, 0), 1.0, self.alpha)


class Prelu(Unary, name="prelu"):
    """`x` where it is positive, and `alpha * x` elsewhere, with slopes `alpha` that can be learned.

    The first axis of `x` is the batch. `alpha` has a slope for each position on the other axes, apart from
    `shared_axes`. Only its size matters, not its shape. A scalar is the slope everywhere.
    """

    alpha: Number
    shared_axes: Axes = ()

    _unlike_nd4j = (
        "A shared axis of -1 is the last, and 0 is refused. In ND4J, 0 is the last and -1 the one before it. "
        "ND4J takes no scalar for many slopes, and no `x` of a rank below 2. Its gradient at 0 is 1, not `alpha`."
    )
    examples = [Example(x=[[2, -4], [-2, 3]], alpha=[0.5, 0.25], result=[[2.0, -1.0], [-1.0, 3.0]])]

    _function = staticmethod(_leaky)

    def _axes_of_one_slope(self, rank: int, alpha_rank: int) -> list[int]:
        """The axes of `x` along which the slope does not change."""
        shared = axes_of(self.shared_axes, rank)
        if 0 in shared:
            raise InvalidArgument(f"shared_axes = {np.ravel(self.shared_axes).tolist()} has the batch's axis, 0")
        return [axis for axis in range(rank) if axis in (0, *shared) or not alpha_rank]

    def _shape_of_slopes(self, x: Shape, alpha: Shape) -> Shape:
        shared = self._axes_of_one_slope(len(x), len(alpha))
        return tuple(1 if axis in shared else size for axis, size in enumerate(x))

    def _infer(self, x: Spec, alpha: Spec) -> list[Spec]:  # type: ignore[override]
        expected = self._shape_of_slopes(x.shape, alpha.shape)
        if len({size_of(alpha.shape), size_of(expected)} - {None}) > 1:
            raise ShapeMismatch(
                f"alpha has shape {text(alpha.shape)}, but x of shape {text(x.shape)} needs a scalar or as many "
                f"slopes as shape {text(expected[1:])} holds"
            )
        return [Spec(dtypes.real(x.dtype), x.shape)]

    def _compute(self, x: Array, alpha: Array) -> list[Array]:  # type: ignore[override]
        return super()._compute(x, alpha.reshape(concrete(self._shape_of_slopes(x.shape, alpha.shape))))

    def _vjp(self, seed: Tensor) -> Gradients:
        x, seed, positive = wide(self.x), wide(seed), ops.Greater(self.x, 0)
        axes = self._axes_of_one_slope(rank_of(self.x), rank_of(self.alpha))
        of_slopes = ops.ReduceSum(ops.Select(positive, 0, seed * x), axes, keep_dims=True)
        slopes = ops.Reshape(wide(self.alpha), ops.ShapeOf(of_slopes))
        dtype = spec_of(self).dtype
        return {
            "x": ops.Cast(ops.Select(positive, seed, seed * slopes), dtype),
            "alpha": ops.Cast(ops.Reshape(of_slopes, ops.ShapeOf(self.alpha)), dtype),
        }


class Elu(Interpreted, Unary, name="elu", onnx=["Elu"], tensorflow=["Elu"]):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere. The gradient at 0 is `alpha`."""

    alpha: TArg = 1.0

    _unlike_nd4j = "ND4J's gradient at 0 is 1."
    examples = [Example(x=[2, -1], result=[2.0, -0.6321205588285577])]

    def _operation(self) -> Operation:
        return Operation(Code.ELU, self.alpha, 1)

    def _function(self, x: Array) -> Array:
        return _elu(x, self.alpha)

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return _elu_slope(x, self.alpha)


class Selu(Interpreted, Unary, name="selu", tensorflow=["Selu"]):
    """`1.0507... * elu(x, 1.6733...)`, whose constants keep a mean of 0 and a variance of 1 from layer to layer."""

    examples = [Example(x=[2, -1], result=[2.101401974710961, -1.1113307378125625])]

    def _operation(self) -> Operation:
        return Operation(Code.ELU, _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE)

    def _function(self, x: Array) -> Array:
        return _SELU_SCALE * _elu(x, _SELU_ALPHA)

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return _SELU_SCALE * _elu_slope(x, _SELU_ALPHA)


class HardSigmoid(Unary, name="hardsigmoid"):
    """`x / 5 + 0.5`, clipped to lie from 0 to 1. The gradient at the corners is 0.

    ONNX has the same slope by default. PyTorch's and Keras 3's is 1/6.
    """

    _unlike_nd4j = "ND4J's slope is 0.2 rounded to float32, even for float64 data, and it holds at the corners too."
    examples = [Example(x=[-3, 1, 4], result=[0.0, 0.7, 1.0])]

    def _function(self, x: Array) -> Array:
        return np.clip((x + 2.5) / 5, 0, 1)  # x / 5 + 0.5 would cancel near -2.5

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return ops.Select(ops.Less(ops.Abs(x), 2.5), 0.2, 0.0)


class HardTanh(Interpreted, Unary, name="hardtanh"):
    """`x`, clipped to lie from -1 to 1. The gradient at the corners is 0."""

    _unlike_nd4j = "ND4J's gradient at the corners is 1."
    examples = [Example(x=[-3, 0.5, 4], result=[-1.0, 0.5, 1.0])]

    def _operation(self) -> Operation:
        return Operation(Code.CLAMP, -1, 1)

    def _function(self, x: Array) -> Array:
        return np.clip(x, -1, 1)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": ops.Select(ops.GreaterEqual(ops.Abs(self.x), 1), 0, seed)}
