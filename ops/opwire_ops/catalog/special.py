"""The gamma function's relatives.

SciPy is slow to import, so each op loads its numerics on first use.
"""

import math

from opwire_ops import catalog as ops
from opwire_ops.catalog.calculus import spec_of, unbroadcast, wide
from opwire_ops.catalog.real_function import RealFunction
from opwire_ops.core.dtypes import Array
from opwire_ops.graph.fields import Number, Order
from opwire_ops.graph.op import Example, Gradients, Op
from opwire_ops.graph.tensors import Tensor
from opwire_ops.reference.numerics.digamma_roots import mend_near_roots


def _last_input_gradient(op: Op, seed: Tensor, slope: Tensor) -> Gradients:
    """The gradient of the last input alone, given the derivative in float64."""
    last = op._operands[-1]
    slope = ops.Select(ops.Equals(op, op), slope, math.nan)  # NaN wherever the function is
    return {last.label: ops.Cast(unbroadcast(wide(seed) * slope, last.tensor, op), spec_of(op).dtype)}


def _log_power(base: Tensor, exponent: Tensor) -> Tensor:
    """The logarithm of `base ** exponent`, with 0 ** 0 = 1."""
    return exponent * ops.Log(ops.Select(ops.Equals(exponent, 0), 1, base))


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ops.Select(ops.Equals(x, math.inf), 0, ops.Exp(_log_power(x, a - 1) - x - Lgamma(a)))


class Digamma(RealFunction, name="digamma", tensorflow=["Digamma"]):
    """The digamma function, the derivative of `lgamma`.

    It is -inf at +0, +inf at -0 and +inf, and NaN at the negative integers and -inf.
    """

    x: Number

    examples = [Example(x=[1.0, 0.5, -2.5], result=[-0.5772156649015329, -1.9635100260214235, 1.103156640645243])]
    _unlike_nd4j = "ND4J gives +inf at every pole, and has no gradient."

    def _function(self, x: Array) -> Array:
        from opwire_ops.reference.numerics.digamma import digamma

        return digamma(x)

    def _compute(self, *arrays: Array) -> list[Array]:
        (x,), (result,) = arrays, super()._compute(*arrays)
        if x.dtype == "float32":
            mend_near_roots(x, result)
        return [result]

    def _kernel(self, x: Array) -> list[Array]:
        from opwire_ops.kernels.digamma import digamma

        return [digamma(x)]

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * Polygamma(1, self.x)}


class Lgamma(RealFunction, name="lgamma", tensorflow=["Lgamma"]):
    """The logarithm of the gamma function's absolute value."""

    x: Number

    examples = [Example(x=[1, 4], result=[0.0, 1.791759469228055])]

    def _function(self, x: Array) -> Array:
        from opwire_ops.reference.numerics.lgamma import lgamma

        return lgamma(x)

    def _vjp(self, seed: Tensor) -> Gradients:
        return {"x": seed * Digamma(self.x)}


class Polygamma(RealFunction, name="polygamma", synonyms=["polyGamma", "PolyGamma"], tensorflow=["Polygamma"]):
    """The `n`th derivative of digamma at `x`; NaN unless `n` is a whole number from 0 up.

    At a pole it is +inf for odd `n`, and like digamma for even `n`. It has a gradient for `x` only.
    """

    n: Order
    x: Number

    examples = [Example(n=[[1], [2]], x=[1.0], result=[[1.6449340668482264], [-2.4041138063191885]])]

    def _function(self, n: Array, x: Array) -> Array:
        from opwire_ops.reference.numerics.polygamma import polygamma

        return polygamma(n, x)

    def _vjp(self, seed: Tensor) -> Gradients:
        return _last_input_gradient(self, seed, Polygamma(wide(self.n) + 1, wide(self.x)))


class Zeta(RealFunction, name="zeta", synonyms=["Zeta"], tensorflow=["Zeta"]):
    """The Hurwitz zeta function: the sum of `(q + k) ** -x` over k from 0 up.

    It is NaN for `x` under 1, and for negative `q` unless `x` is whole. It has a gradient for `q` only.
    """

    x: Number
    q: Number

    examples = [Example(x=2, q=[1, 2], result=[1.6449340668482264, 0.6449340668482264])]

    def _function(self, x: Array, q: Array) -> Array:
        from opwire_ops.reference.numerics.zeta import zeta

        return zeta(x, q)

    def _vjp(self, seed: Tensor) -> Gradients:
        x = wide(self.x)
        return _last_input_gradient(self, seed, -x * Zeta(x + 1, wide(self.q)))


class Igamma(RealFunction, name="igamma", tensorflow=["Igamma"]):
    """The regularised lower incomplete gamma function P(`a`, `x`). It has a gradient for `x` only."""

    a: Number
    x: Number

    examples = [Example(a=[1, 2], x=1, result=[0.6321205588285577, 0.26424111765711533])]

    def _function(self, a: Array, x: Array) -> Array:
        from opwire_ops.reference.numerics.incomplete import igamma

        return igamma(a, x)

    def _vjp(self, seed: Tensor) -> Gradients:
        return _last_input_gradient(self, seed, _gamma_density(wide(self.a), wide(self.x)))


class Igammac(RealFunction, name="igammac", tensorflow=["Igammac"]):
    """The regularised upper incomplete gamma function Q(`a`, `x`). It has a gradient for `x` only."""

    a: Number
    x: Number

    examples = [Example(a=[1, 2], x=1, result=[0.36787944117144233, 0.7357588823428847])]

    def _function(self, a: Array, x: Array) -> Array:
        from opwire_ops.reference.numerics.incomplete import igammac

        return igammac(a, x)

    def _vjp(self, seed: Tensor) -> Gradients:
        return _last_input_gradient(self, seed, -_gamma_density(wide(self.a), wide(self.x)))


class BetaInc(RealFunction, name="betainc", synonyms=["BetaInc", "betaInc"], tensorflow=["Betainc"]):
    """The regularised incomplete beta function I(`x`; `a`, `b`). It has a gradient for `x` only."""

    a: Number
    b: Number
    x: Number

    examples = [Example(a=2, b=[1, 3], x=0.5, result=[0.25, 0.6875])]

    def _function(self, a: Array, b: Array, x: Array) -> Array:
        from opwire_ops.reference.numerics.incomplete import betainc

        return betainc(a, b, x)

    def _vjp(self, seed: Tensor) -> Gradients:
        a, b, x = wide(self.a), wide(self.b), wide(self.x)
        log_beta = Lgamma(a) + Lgamma(b) - Lgamma(a + b)
        return _last_input_gradient(self, seed, ops.Exp(_log_power(x, a - 1) + _log_power(1 - x, b - 1) - log_beta))
