"""Ops that find NaNs and infinities."""

import numpy as np

from opwire_ops.catalog.elementwise import ExactUnary, Predicate
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.graph.fields import SArg
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor


class IsNan(Predicate, ExactUnary, name="isnan", onnx=["IsNaN"], tensorflow=["IsNan"]):
    """Whether `x` is NaN."""

    _function = np.isnan
    examples = [Example(x=[0.0, 1.5], result=[False, False])]


class IsInf(Predicate, ExactUnary, name="isinf", tensorflow=["IsInf"]):
    """Whether `x` is infinite, with either sign."""

    _function = np.isinf
    examples = [Example(x=[0.0, 1.5], result=[False, False])]


class IsFinite(Predicate, ExactUnary, name="isfinite", tensorflow=["IsFinite"]):
    """Whether `x` is neither infinite nor NaN."""

    _function = np.isfinite
    examples = [Example(x=[0.0, 1.5], result=[True, True])]


class CheckNumerics(ExactUnary, name="check_numerics", tensorflow=["CheckNumerics"]):
    """`x`, provided that all of it is finite. If not, the error names the first bad value, after `message`."""

    message: SArg | None = None

    _unlike_nd4j = "`message` is an optional sArg. ND4J takes it as a second input, but opwire has no string tensors."
    examples = [Example(x=[1.5, 2.0], message="the loss", result=[1.5, 2.0])]

    def _function(self, x: Array) -> Array:
        finite = np.isfinite(x)
        if finite.all():
            return x
        index = np.unravel_index(finite.argmin(), x.shape)
        place = f"x[{', '.join(map(str, index))}]" if index else "x"
        problem = f"{place} = {x[index]} is not finite"
        raise InvalidArgument(f"{self.message}: {problem}" if self.message else problem)

    def _scratch(self, size: int, x: Array) -> int:
        return size

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed}
