"""Norms and statistics along whole axes, and clipping by a norm."""

import math

import numpy as np

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import attains, wide
from opwire_ops.catalog.formula import RealFormula
from opwire_ops.catalog.reduce.base import KernelReduce, ReducedAxes, Results, SmoothReduce, examples_of
from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.core.errors import InvalidArgument
from opwire_ops.core.spec import Spec
from opwire_ops.graph.fields import BArg, Number, NumberList, TArg
from opwire_ops.graph.forms import Form
from opwire_ops.graph.op import Example, Variadic
from opwire_ops.graph.tensors import Tensor


def _norm(x: Array, axes: tuple[int, ...]) -> Array:
    """The Euclidean norm of a float64 array, which is overwritten."""
    _, exponent = np.frexp(np.abs(x, out=x).max(axes, keepdims=True, initial=0))
    np.ldexp(x, -exponent, out=x)  # an exact scaling, after which the squares neither overflow nor vanish
    return np.asarray(np.ldexp(np.sqrt(np.square(x, out=x).sum(axes, keepdims=True)), exponent))


def _over(x: Tensor, norm: Tensor) -> Tensor:
    """`x / norm`, or 0 where the norm is 0."""
    is_zero = ops.Equals(norm, 0)
    return ops.Select(is_zero, 0, x / ops.Select(is_zero, 1, norm))


class _Real(SmoothReduce):
    """A reduction that is computed in float64 and rounded once. Integers give float64."""

    def _real_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        """As `_function`, on a float64 copy of `x` that it may overwrite."""
        raise NotImplementedError

    def _dtype(self, dtype: str) -> str:
        return dtypes.real(dtype)

    def _function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return self._real_function(x.astype(np.float64), axes)

    def _scratch(self, size: int, x: Array) -> int:
        return 9 * x.size + 40 * size  # the copy and a mask of it, and a few float64 values for each result


class ReduceNorm1(KernelReduce, _Real, name="reduce_norm1"):
    """The sum of `abs(x)` along `axes`, or along all of them if none is given."""

    examples = [Example(x=[[3, -4], [1, 2]], axes=[1], result=[7.0, 3.0])]

    def _real_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return np.abs(x, out=x).sum(axes)

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        from opwire_ops.kernels.reduce import sums

        return sums(x, axes, power=1)

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return ops.Sign(x)


class ReduceNorm2(KernelReduce, _Real, name="reduce_norm2"):
    """The Euclidean norm of `x` along `axes`, or along all of them if none is given. Its gradient at 0 is 0."""

    examples = [Example(x=[[3, -4], [5, 12]], axes=[1], result=[5.0, 13.0])]

    def _real_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return _norm(x, axes)

    def _kernel_takes(self, x: Spec) -> bool:
        return super()._kernel_takes(x) and x.dtype == "float32"  # whose squares cannot overflow or vanish in float64

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        from opwire_ops.kernels.reduce import sums

        return np.sqrt(sums(x, axes, power=2))

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return _over(x, result)


class ReduceNormMax(_Real, name="reduce_norm_max", synonyms=["reduce_normmax"]):
    """The greatest of `abs(x)` along `axes`, or along all of them if none is given. That of nothing is 0."""

    examples = [Example(x=[[3, -4], [1, 2]], axes=[1], result=[4.0, 2.0])]

    def _real_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return np.abs(x, out=x).max(axes, initial=0)

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        wins = wide(attains(ops.Abs(x), result))
        return ops.Sign(x) * wins / ops.ReduceSum(wins, self.axes, keep_dims=True)


class ReduceSqNorm(KernelReduce, _Real, name="reduce_sqnorm"):
    """The sum of the squares of `x` along `axes`, or along all of them if none is given."""

    examples = examples_of([26.0, 56.0], 82.0)

    def _real_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        return np.square(x, out=x).sum(axes)

    def _kernel_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        from opwire_ops.kernels.reduce import sums

        return sums(x, axes, power=2)

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 2 * x


class ReduceLogSumExp(_Real, name="reduce_logsumexp"):
    """`log(sum(exp(x)))` along `axes`, or along all of them if none is given, without overflow.

    That of nothing, or of only -inf, is -inf, and has a gradient of 0.
    """

    _forms = [Form(inputs=["x", "axes"], t_args=["keep_dims"], b_args=[]), Form(inputs=["x", "axes"])]
    _unlike_nd4j = "ND4J shifts every row by the greatest value of all, so a row far below that gives -inf."
    examples = [Example(x=[[0, 0], [1, 2]], axes=[1], result=[0.6931471805599453, 2.313261687518223])]

    def _real_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        greatest = x.max(axes, keepdims=True, initial=-np.inf)
        is_greatest = x == greatest
        np.exp(np.subtract(x, greatest, out=x), out=x)
        np.copyto(x, 0, where=is_greatest)  # one of these terms is left to log1p, so that small ones still count
        return greatest + np.log1p(x.sum(axes, keepdims=True) + (is_greatest.sum(axes, keepdims=True) - 1))

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        # `exp(x - result)` would carry the rounding error of a large result.
        lowest, highest = dtypes.finite_range("float64")
        shift = ops.Minimum(ops.Maximum(ops.ReduceMax(x, self.axes, keep_dims=True), lowest), highest)
        terms = ops.Exp(x - ops.StopGradient(shift))
        return _over(terms, ops.ReduceSum(terms, self.axes, keep_dims=True))


class _Spread(_Real):
    """The base of the variance and the standard deviation.

    Each subtracts the mean twice. The second time removes the first mean's rounding error, so equal values give 0.
    """

    bias_corrected: BArg = False

    _forms = [Form(inputs=["x", "axes"], t_args=["keep_dims", "bias_corrected"])]

    def _center(self, x: Array, axes: tuple[int, ...]) -> int:
        """Subtract the mean from `x`, in place, and return the variance's divisor."""
        count: int = math.prod(x.shape[axis] for axis in axes)
        for _ in range(2):
            x -= x.sum(axes, keepdims=True) / count
        return count - 1 if self.bias_corrected and count > 1 else count

    def _half_derivative_of_variance(self, x: Tensor) -> Tensor:
        for _ in range(2):
            x = x - ops.ReduceMean(x, self.axes, keep_dims=True)
        return x / wide(ops.Maximum(self._count() - int(self.bias_corrected), 1))


class ReduceVariance(_Spread, name="reduce_variance"):
    """The variance of `x` along `axes`, or along all of them if none is given.

    It divides by the count, or with `bias_corrected` by one less. That of one value is 0, and that of nothing is NaN.
    """

    examples = [
        Example(x=[[1, 3], [2, 8]], axes=[1], result=[1.0, 9.0]),
        Example(x=[1, 3, 5], bias_corrected=True, result=4.0),
    ]

    def _real_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        divisor = self._center(x, axes)
        return np.square(x, out=x).sum(axes) / divisor

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return 2 * self._half_derivative_of_variance(x)


class ReduceStdev(_Spread, name="reduce_stdev"):
    """The square root of `reduce_variance`. Its gradient is 0 where the values are all equal."""

    examples = [
        Example(x=[[1, 3], [2, 8]], axes=[1], result=[1.0, 3.0]),
        Example(x=[1, 3, 5], bias_corrected=True, result=2.0),
    ]

    def _real_function(self, x: Array, axes: tuple[int, ...]) -> Results:
        divisor = self._center(x, axes)
        return _norm(x, axes) / math.sqrt(divisor)

    def _derivative(self, x: Tensor, result: Tensor) -> Tensor:
        return _over(self._half_derivative_of_variance(x), result)


class Moments(RealFormula, name="moments"):
    """The mean and the population variance of `x` along `axes`, or along all of them if none is given."""

    x: Number
    axes: ReducedAxes = ()
    keep_dims: BArg = False

    _forms = [Form(inputs=["x", "axes"], t_args=["keep_dims"], b_args=[]), Form(inputs=["x", "axes"])]
    _num_outputs = 2
    examples = [Example(x=[[1, 3], [2, 8]], axes=[1], results=[[2.0, 5.0], [1.0, 9.0]])]

    def _formula(self, x: Tensor) -> list[Tensor]:
        mean = ops.ReduceMean(x, self.axes, keep_dims=True)
        deviation = x - mean
        variance = ops.ReduceMean(deviation * deviation, self.axes, self.keep_dims)
        return [mean if self.keep_dims else ops.Squeeze(mean, self.axes), variance]


def _clipped(tensors: tuple[Tensor, ...], norm: Tensor, limit: float) -> list[Tensor]:
    """The tensors, times `limit / norm` where the norm is over the limit."""
    if limit < 0:
        raise InvalidArgument(f"clip_norm = {limit} is negative, expected 0 or more")
    fits = ops.LessEqual(norm, limit)
    divisor, factor = ops.Select(fits, 1, norm), ops.Select(fits, 1, limit)
    return [x / divisor * factor for x in tensors]


class ClipByNorm(RealFormula, name="clipbynorm"):
    """`x`, scaled down where its Euclidean norm along `axes`, or along all of them, is over `clip_norm`."""

    x: Number
    clip_norm: TArg
    axes: ReducedAxes = ()

    _unlike_nd4j = "A NaN makes all the values that share its norm NaN; ND4J leaves them unclipped."
    examples = [Example(x=[[6, 8], [1, 2]], clip_norm=5, axes=[1], result=[[3.0, 4.0], [1.0, 2.0]])]

    def _formula(self, x: Tensor) -> list[Tensor]:
        return _clipped((x,), ReduceNorm2(x, self.axes, keep_dims=True), self.clip_norm)


class ClipByGlobalNorm(RealFormula, Variadic, name="clip_by_global_norm", init=False):
    """Each of `inputs`, scaled down alike if the Euclidean norm of them all is over `clip_norm`, and then that norm."""

    inputs: NumberList
    clip_norm: TArg

    _num_outputs = -1
    examples = [Example(inputs=[[2, 4], [4]], clip_norm=3, results=[[1.0, 2.0], [2.0], 6.0])]

    @property
    def _output_count(self) -> int:
        return len(self.inputs) + 1

    def _formula(self, *inputs: Tensor) -> list[Tensor]:
        norm = ReduceNorm2(ops.Stack(*map(ReduceNorm2, inputs)))
        return [*_clipped(inputs, norm, self.clip_norm), norm]
