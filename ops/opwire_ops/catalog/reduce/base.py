"""What the reductions share: their fields, their shape rule and the rule for their gradients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeAlias, get_args

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import product, rank_of, spec_of, wide
from opwire_ops.catalog.interpreted import DENSE_KERNEL_ELEMENTS
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.spec import Spec, axes_of
from opwire_ops.graph.fields import Argument, Axes, BArg, Number
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor
from opwire_ops.reference.lines import reducing_scratch

Results: TypeAlias = Any  # an array, or the scalar that NumPy gives when no axis is left

_EVERY_AXIS = (2**31 - 1,)  # as ND4J's Java classes write it
_AXES: Argument = get_args(Axes)[1]


def _reduced_axes(value: Any) -> Any:
    return () if (axes := _AXES.parse(value)) == _EVERY_AXIS else axes


ReducedAxes: TypeAlias = Annotated[int | Sequence[int], replace(_AXES, parse=_reduced_axes)]


def chosen_axes(axes: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """The axes in ascending order, or every axis if none is given."""
    return tuple(sorted(axes_of(axes, rank)) or range(rank))


def merged_last(x: Array, axes: Sequence[int]) -> Array:
    """`x` with `axes` merged into one last axis, in C order. Merging several may copy it."""
    kept = x.ndim - len(axes)
    moved = np.moveaxis(x, axes, range(kept, x.ndim))
    return moved.reshape(*moved.shape[:kept], math.prod(moved.shape[kept:]))


def examples_of(by_row: Sequence[float], whole: float) -> list[Example]:
    x = [[1, 5, 0], [4, 2, 6]]
    return [Example(x=x, axes=[-1], result=by_row), Example(x=x, keep_dims=True, result=[[whole]])]


class Reduce(Op):
    """The base of the reductions of `x` along `axes`."""

    x: Number
    axes: ReducedAxes = ()
    keep_dims: BArg = False

    _forms = [Form(inputs=["x", "axes"], t_args=["keep_dims"])]

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        """The results, in C order and in any shape. The base rounds them to the result's dtype."""
        raise NotImplementedError

    def _dtype(self, dtype: str) -> str:
        """The result's dtype, given that of `x`."""
        return dtype

    def _shape(self, shape: Sequence[Any]) -> list[Any]:
        axes = chosen_axes(self.axes, len(shape))
        return [1 if axis in axes else n for axis, n in enumerate(shape) if self.keep_dims or axis not in axes]

    def _infer(self, x: Spec) -> list[Spec]:
        return [Spec(self._dtype(x.dtype), self._shape(x.shape))]

    def _compute(self, x: Array) -> list[Array]:
        return self._reduced(self._function, x)

    def _reduced(self, function: Callable[[Array, tuple[int, ...]], Results], x: Array) -> list[Array]:
        shape, dtype = self._shape(x.shape), self._dtype(dtypes.name_of(x.dtype))
        if 0 in shape:
            return [np.empty(shape, dtypes.NUMPY[dtype])]
        results = np.asarray(function(x, chosen_axes(self.axes, x.ndim)))
        return [dtypes.convert(results, dtype).reshape(shape)]

    def _scratch(self, size: int, x: Array) -> int:
        return dtypes.narrowing_scratch(size, x.dtype)

    def _aligned(self, reduced: Tensor) -> Tensor:
        """A tensor of the result's shape, made to broadcast against `x`."""
        return ops.ExpandDims(reduced, self.axes) if self.axes and not self.keep_dims else reduced

    def _count(self) -> Tensor:
        """How many values of `x` make one result."""
        return product(ops.Gather(ops.ShapeOf(self.x), chosen_axes(self.axes, rank_of(self.x))))


class KernelReduce(Reduce):
    """A reduction that has a kernel for float32 and float64."""

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        """As `_function`, on Numba. `x` is not empty, and has an axis."""
        raise NotImplementedError

    def _kernel_elements(self) -> int:
        return 4 * DENSE_KERNEL_ELEMENTS

    def _kernel_takes(self, x: Spec) -> bool:
        return x.dtype in ("float32", "float64") and len(x.shape) > 0

    def _kernel(self, x: Array) -> list[Array]:
        return self._reduced(self._kernel_function if x.size else self._function, x)

    def _kernel_scratch(self, size: int, x: Array) -> int:
        return reducing_scratch(x, chosen_axes(self.axes, x.ndim)) if x.size else self._scratch(size, x)


class SmoothReduce(Reduce):
    """A reduction whose gradient follows from `_derivative`, in float64 and rounded once."""

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        """The derivative by each element, as ops on float64 tensors. `result` broadcasts against `x`."""
        raise NotImplementedError

    def _vjp(self, seed: Tensor) -> Gradients:
        x, dtype = wide(self.x), spec_of(self).dtype
        result = self if dtype == "float64" else self.replace(x=x)
        return {"x": ops.Cast(wide(self._aligned(seed)) * self._derivative(x, self._aligned(result)), dtype)}
