"""Reductions that choose one of the values, and give it or its position."""

import math
from fractions import Fraction

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import attains, ones_where, share
from opwire_ops.catalog.reduce.base import KernelReduce, Reduce, Results, chosen_axes, examples_of, merged_last
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument, ShapeMismatch
from opwire_ops.core.spec import Spec, size_of, text
from opwire_ops.graph.fields import DArg, IArg, TArg
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Gradients
from opwire_ops.graph.tensors import Tensor
from opwire_ops.reference.lines import is_run
from opwire_ops.reference.ranking import sortable


def _choices(op: Reduce, x: Spec) -> int | None:
    """How many values each result is chosen from, if that is known. There must be one at least."""
    axes = chosen_axes(op.axes, len(x.shape))
    sizes = tuple(x.shape[axis] for axis in axes)
    if 0 in sizes:
        raise ShapeMismatch(f"x of shape {text(x.shape)} has no value to choose along axes {text(axes)}")
    return size_of(sizes)


class _Value(Reduce):
    """A reduction that gives one of the values. Those that equal it share its gradient evenly."""

    def _vjp(self, seed: Tensor) -> Gradients:
        wins = attains(self.x, self._aligned(self))
        each = share(seed, ops.ReduceSum(ones_where(wins), self.axes, self.keep_dims), self)
        return {"x": ops.Select(wins, self._aligned(each), 0)}


class ReduceMax(KernelReduce, _Value, name="reduce_max", onnx=["ReduceMax"], tensorflow=["Max"]):
    """The greatest of `x` along `axes`, or along all of them if none is given.

    The greatest of nothing is -inf, or an integer dtype's lowest value.
    """

    examples = examples_of([5, 6], 6)

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return x.max(axes, initial=dtypes.full_range(dtypes.name_of(x.dtype))[0])

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        from opwire_ops.kernels.reduce import extremes

        return extremes(x, axes, 1)


class ReduceMin(KernelReduce, _Value, name="reduce_min"):
    """The least of `x` along `axes`, or along all of them if none is given.

    The least of nothing is inf, or an integer dtype's highest value.
    """

    examples = examples_of([0, 2], 0)

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return x.min(axes, initial=dtypes.full_range(dtypes.name_of(x.dtype))[1])

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        from opwire_ops.kernels.reduce import extremes

        return extremes(x, axes, -1)


class Percentile(_Value, name="percentile"):
    """The value that is `q` percent of the way up the sorted `x` along `axes`, or along all of them if none is given.

    Between two values, `interpolation` picks the lower (0), the higher (1) or the nearer (2), which is the lower if
    both are as near. The result is NaN if any value is.
    """

    q: TArg = 50.0
    interpolation: IArg = 2

    _forms = [Form(i_args=["*axes"], t_args=["q", "interpolation", "keep_dims"], b_args=[])]
    _unlike_nd4j = "The position is exact; ND4J finds it in float32, and so may pick a neighbor."
    examples = [Example(x=[[1, 5, 0], [4, 2, 6]], axes=[1], q=50, result=[1, 4])]

    def _infer(self, x: Spec) -> list[Spec]:
        if not 0 <= self.q <= 100:
            raise InvalidArgument(f"q = {self.q} is out of range, expected 0 to 100")
        if self.interpolation not in (0, 1, 2):
            raise InvalidArgument(f"interpolation = {self.interpolation}, expected 0 (lower), 1 (higher) or 2 (nearer)")
        _choices(self, x)
        return super()._infer(x)

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        rows = merged_last(sortable(x), axes)
        exact = (rows.shape[-1] - 1) * Fraction(str(self.q)) / 100  # by its text, since no float is 99.9
        position = (math.floor(exact), math.ceil(exact), math.ceil(exact - Fraction(1, 2)))[self.interpolation]
        greatest = rows.max(-1)
        return np.where(np.isnan(greatest), greatest, np.partition(rows, position)[..., position])

    def _scratch(self, size: int, x: Array) -> int:
        return 3 * max(x.itemsize, 4) * (x.size + size)


class _Position(KernelReduce):
    """The base of `ArgMax` and `ArgMin`."""

    dtype: DArg = "int64"

    _unlike_nd4j = "`keep_dims` holds without `axes` too, and a NaN is always chosen."

    def _dtype(self, dtype: str) -> str:
        return str(self.dtype)

    def _infer(self, x: Spec) -> list[Spec]:
        if self.dtype not in dtypes.INTEGERS:
            raise InvalidArgument(f"dtype is {self.dtype}, expected an integer dtype")
        if (count := _choices(self, x)) and count - 1 > dtypes.finite_range(str(self.dtype))[1]:
            raise InvalidArgument(f"dtype {self.dtype} cannot hold the positions of {count} values of x")
        return super()._infer(x)

    def _scratch(self, size: int, x: Array) -> int:
        axes = chosen_axes(self.axes, x.ndim)
        are_last = axes == tuple(range(x.ndim - len(axes), x.ndim))
        return 8 * size + (0 if are_last and x.flags.behaved else x.nbytes)  # NumPy searches rows that it could write

    def _kernel_takes(self, x: Spec) -> bool:
        return super()._kernel_takes(x) and is_run(chosen_axes(self.axes, len(x.shape)))


class ArgMax(_Position, name="argmax"):
    """The position of the first greatest value, or the first NaN, of `x` along `axes`.

    Several axes count as one, in C order, and so do all of them if none is given.
    """

    examples = examples_of([1, 2], 5)

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return merged_last(x, axes).argmax(-1)

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        from opwire_ops.kernels.reduce import extreme_positions

        return extreme_positions(x, axes, 1)


class ArgMin(_Position, name="argmin"):
    """The position of the first least value, or the first NaN, of `x` along `axes`.

    Several axes count as one, in C order, and so do all of them if none is given.
    """

    examples = examples_of([2, 1], 2)

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return merged_last(x, axes).argmin(-1)

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        from opwire_ops.kernels.reduce import extreme_positions

        return extreme_positions(x, axes, -1)
