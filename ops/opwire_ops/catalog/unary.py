"""Elementwise ops on one tensor."""

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import spec_of
from opwire_ops.catalog.elementwise import ExactUnary, Unary
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec
from opwire_ops.graph.fields import DArg, Data, Detached
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


class Neg(ExactUnary, name="neg", onnx=["Neg"], tensorflow=["Neg"]):
    """`-x`, which wraps for unsigned integers."""

    _function = np.negative
    examples = [Example(x=[2, -3, 0], result=[-2, 3, 0])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": -seed}


class Exp(Unary, name="exp", onnx=["Exp"], tensorflow=["Exp"]):
    """e to the power `x`."""

    _function = np.exp
    examples = [Example(x=[0, 1], result=[1.0, 2.718281828459045])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * self}


class Log(Unary, name="log", onnx=["Log"], tensorflow=["Log"]):
    """The natural logarithm of `x`."""

    _function = np.log
    examples = [Example(x=[1, 2], result=[0.0, 0.6931471805599453])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed / self.x}


class Sqrt(Unary, name="sqrt", onnx=["Sqrt"], tensorflow=["Sqrt"]):
    """The square root of `x`."""

    _function = np.sqrt
    examples = [Example(x=[4, 9], result=[2.0, 3.0])]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed / (2 * self)}


class Tanh(Unary, name="tanh", onnx=["Tanh"], tensorflow=["Tanh"]):
    """The hyperbolic tangent of `x`."""

    _function = np.tanh
    examples = [Example(x=[0, 1], result=[0.0, 0.7615941559557649])]

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 4 * ops.Sigmoid(2 * x) * ops.Sigmoid(-2 * x)  # 1 - result * result would cancel for large x


class StopGradient(Op, name="stop_gradient", synonyms=["StopGradient"], tensorflow=["StopGradient"]):
    """`x`, as a constant: no gradient flows back through it."""

    x: Detached

    examples = [Example(x=[1, 2], result=[1, 2])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, x.shape)]

    def _compute(self, x: Array) -> list[Array]:
        return [x]


class Cast(Op, name="cast", synonyms=["Cast"], onnx=["Cast"], tensorflow=["Cast"]):
    """`x` in another `dtype`.

    A float becomes an integer as in Java: toward zero, saturating, with NaN as 0. Integers wrap.
    """

    x: Data
    dtype: DArg

    _forms = [Form(i_args=["dtype"])]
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
