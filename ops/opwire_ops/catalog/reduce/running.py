"""Running totals and products."""

from typing import ClassVar

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import ones_where, spec_of, wide
from opwire_ops.catalog.reduce.base import ReducedAxes, chosen_axes, merged_last
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec
from opwire_ops.graph.fields import IFlag, Number
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor


class _Running(Op):
    """The base of the ops that give each step of a fold along `axes`."""

    x: Number
    axes: ReducedAxes = ()
    exclusive: IFlag = 0
    reverse: IFlag = 0

    _fold: ClassVar[np.ufunc]
    _forms = [Form(inputs=["x", "axes"], i_args=["exclusive", "reverse", "*axes"])]

    def _infer(self, x: Spec) -> list[Spec]:
        chosen_axes(self.axes, len(x.shape))
        return [Spec(x.dtype, x.shape)]

    def _compute(self, x: Array) -> list[Array]:
        if not x.size:
            return [x]
        axes, dtype = chosen_axes(self.axes, x.ndim), dtypes.name_of(x.dtype)
        totals = merged_last(x, axes).astype(dtypes.accumulator(dtype))
        in_order = totals[..., ::-1] if self.reverse else totals
        self._fold.accumulate(in_order, -1, out=in_order)
        if self.exclusive:
            in_order[..., 1:] = in_order[..., :-1]
            in_order[..., 0] = self._fold.identity
        unmerged = totals.reshape(totals.shape[:-1] + tuple(x.shape[axis] for axis in axes))
        return [dtypes.convert(np.moveaxis(unmerged, range(-len(axes), 0), axes), dtype)]

    def _scratch(self, size: int, x: Array) -> int:
        return 16 * size  # the totals, and a copy of them to shift or to round

    def _later_total(self, terms: Tensor) -> Tensor:
        """For each element, the sum of `terms` over the results that it is part of."""
        return CumSum(terms, self.axes, self.exclusive, not self.reverse)


class CumSum(_Running, name="cumsum", tensorflow=["Cumsum"]):
    """The running total of `x` along `axes`. Several axes count as one, in C order, as all do if none is given.

    With `exclusive`, each total leaves out its own element. With `reverse`, the totals run from the end.
    """

    _fold = np.add
    examples = [
        Example(x=[[1, 2, 4], [3, 0, 5]], axes=[1], result=[[1, 3, 7], [3, 3, 8]]),
        Example(x=[1, 2, 4], exclusive=1, reverse=1, result=[6, 4, 0]),
    ]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": self._later_total(seed)}


class CumProd(_Running, name="cumprod", tensorflow=["Cumprod"]):
    """The running product of `x` along `axes`, with the arguments of `cumsum`."""

    _fold = np.multiply
    examples = [
        Example(x=[[1, 2, 4], [3, 0, 5]], axes=[1], result=[[1, 2, 8], [3, 0, 0]]),
        Example(x=[3, 2, 4], exclusive=1, reverse=1, result=[8, 4, 1]),
    ]

    def _vjp(self, seed: Tensor) -> Gradients:
        x, seed = wide(self.x), wide(seed)

        def weighted_products(factors: Tensor) -> Tensor:
            return self._later_total(seed * CumProd(factors, self.axes, self.exclusive, self.reverse))

        is_zero = ops.Equals(x, 0)
        gradient: Tensor = weighted_products(x) / ops.Select(is_zero, 1, x)
        # A zero cannot be divided out, so the products are made again without it. Only a row's first zero has a
        # gradient, but its second matters to second derivatives.
        zero_number = ops.Select(is_zero, CumSum(ones_where(is_zero), self.axes, reverse=self.reverse), 0)
        for number in 1, 2:
            here = ops.Equals(zero_number, number)
            gradient = ops.Select(here, weighted_products(ops.Select(here, 1, x)), gradient)
        return {"x": ops.Cast(gradient, spec_of(self).dtype)}
