"""Ops that give `x` itself, or `x` in another dtype."""

import numpy as np

from opwire_ops.catalog.calculus import spec_of
from opwire_ops.catalog.elementwise import ExactUnary
from opwire_ops.catalog.interpreted import Interpreted
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec
from opwire_ops.graph.fields import DArg, Data, Detached
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor
from opwire_ops.kernels.programs import Code


class Identity(ExactUnary, name="identity", synonyms=["linear"]):
    """`x`, unchanged."""

    x: Data

    examples = [Example(x=[1, 2], result=[1, 2])]

    def _function(self, x: Array) -> Array:
        return x

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed}


class StopGradient(Op, name="stop_gradient", synonyms=["StopGradient"], tensorflow=["StopGradient"]):
    """`x`, as a constant: no gradient flows back through it."""

    x: Detached

    examples = [Example(x=[1, 2], result=[1, 2])]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(x.dtype, x.shape)]

    def _compute(self, x: Array) -> list[Array]:
        return [x]


class Cast(Interpreted, name="cast", synonyms=["Cast"], onnx=["Cast"], tensorflow=["Cast"]):
    """`x` in another `dtype`.

    A float becomes an integer as in Java: toward zero, saturating, with NaN as 0. Integers wrap.
    """

    x: Data
    dtype: DArg

    _code = Code.CAST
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

    def _kernel_takes(self, *specs: Spec) -> bool:
        return {specs[0].dtype, self.dtype} == {"float32", "float64"}

    def _scratch(self, size: int, x: Array) -> int:
        return size * (8 if self.dtype == "bfloat16" else 1)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": Cast(seed, spec_of(self.x).dtype)}
