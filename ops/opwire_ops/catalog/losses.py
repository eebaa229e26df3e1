"""Losses, which measure how far predictions are from labels."""

from opwire_ops import catalog as ops
from opwire_ops.catalog.formula import RealFormula
from opwire_ops.graph.fields import Number
from opwire_ops.graph.op import Example
from opwire_ops.graph.tensors import Tensor


class L2Loss(RealFormula, name="l2_loss"):
    """Half of the sum of the squares of `x`."""

    x: Number

    examples = [Example(x=[[1, 2], [0, 3]], result=7.0)]

    def _formula(self, x: Tensor) -> Tensor:
        return ops.ReduceSum(x * x) / 2
