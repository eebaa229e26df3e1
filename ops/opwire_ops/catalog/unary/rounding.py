"""Ops that round to whole numbers. Each keeps the dtype, leaves integers as they are, and has a gradient of 0."""

import math

import numpy as np

from opwire_ops.catalog.elementwise import ExactUnary, Stepwise, Unary
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.op import Example

_UNDER_HALF = math.nextafter(0.5, 0)  # adding 0.5 itself would carry this very number up to 1


class Floor(Stepwise, ExactUnary, name="Floor", onnx=["Floor"], tensorflow=["Floor"]):
    """The greatest whole number that is at most `x`, in its dtype."""

    _function = np.floor
    examples = [Example(x=[-1.7, 0.2, 2.6], result=[-2.0, 0.0, 2.0])]


class Ceil(Stepwise, ExactUnary, name="ceil", onnx=["Ceil"], tensorflow=["Ceil"]):
    """The least whole number that is at least `x`, in its dtype."""

    _function = np.ceil
    examples = [Example(x=[-1.7, 0.2, 2.6], result=[-1.0, 1.0, 3.0])]


class Rint(Stepwise, ExactUnary, name="rint", onnx=["Round"], tensorflow=["Rint", "Round"]):
    """The whole number nearest to `x`, in its dtype. A half goes to the even one, as in NumPy's `round`."""

    examples = [Example(x=[-1.7, 0.2, 2.6], result=[-2.0, 0.0, 3.0])]

    def _function(self, x: Array) -> Array:
        return x if x.dtype.kind in "iu" else np.rint(x)


class Round(Stepwise, Unary, name="round"):
    """The whole number nearest to `x`, in its dtype. A half goes away from zero; `rint` takes it to the even one."""

    _keeps_integers = True
    examples = [Example(x=[-1.7, 0.2, 2.6], result=[-2.0, 0.0, 3.0])]

    def _function(self, x: Array) -> Array:
        return x if x.dtype.kind in "iu" else np.trunc(x + np.copysign(_UNDER_HALF, x))
