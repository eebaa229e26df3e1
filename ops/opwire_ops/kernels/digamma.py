"""Digamma on Numba, free of branches and library calls so that LLVM vectorises it.

With d = x - root, one formula covers all x > 0:

    digamma(x) = log1p(d / 4) + d P(x) / (x Q(x))

Both terms have the sign of d, and P and Q have positive coefficients, so nothing cancels, even at the root.
`tools/fit_digamma.py` prints the constants.
"""

import math

import numpy as np

from opwire_ops import dtypes
from opwire_ops.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load, store
from opwire_ops.kernels.intrinsics import bits_of_float64, float64_of_bits, multiply_add
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.numerics.digamma_roots import mend_near_roots

_ROOT, _ROOT_TAIL = 1.4616321449683622, 9.549995429965697e-17
# fmt: off
# For results of 32 bits or fewer: relative error 1.6e-11.
_SHORT_P = (0.10982991610796072, 0.7939169905625905, 2.0397092700994617, 2.1155616210525716,
            0.6841666717977402)
_SHORT_Q = (0.07922553766246518, 0.6305315843417107, 1.8368727719019509, 2.2855635982329536, 1.0)
# For float64: 1.3e-17.
_FULL_P = (0.001861110771010431, 0.03472260924572284, 0.268974262052869, 1.1228273050605058,
           2.7089426479986436, 3.720114145676195, 2.615914623639097, 0.6841666717870696)
_FULL_Q = (0.0013425076399408919, 0.02602721542245213, 0.2114194657395285, 0.9360878584256189,
           2.435564851629446, 3.7031073791202784, 3.016895629104687, 1.0)
# fmt: on

# Taylor series in the square of the argument, highest power first: of 2 atanh(t) / t and of sin(pi r) / r.
_FULL_LOG = tuple(2 / (2 * k + 1) for k in reversed(range(11)))
_SHORT_LOG = _FULL_LOG[-6:]
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in reversed(range(12)))

_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LN2 = math.log(2)
_FLAT = 1e20  # from here on, the rational term is constant to float64
_BLOCK = 1024  # values that are revisited together if any of them is not positive
_Series = tuple[float, ...]


def digamma(x: Array) -> Array:
    out = np.empty(x.shape, dtypes.NUMPY[dtypes.real(dtypes.name_of(x.dtype))])
    values, flat = x.ravel(), out.ravel()
    fill = _digamma_full if out.itemsize == 8 else _digamma_short

    def work(first: int, end: int) -> None:
        if fill(values[first:end], flat[first:end]) and x.dtype == np.float32:
            mend_near_roots(values[first:end], flat[first:end])

    threads.in_parts(x.size, threads.shares(2 * x.size), work)
    return out


@kernel
def _digamma_short(x: Array, out: Out) -> bool:
    return _fill(x, out, _SHORT_P, _SHORT_Q, _SHORT_LOG)


@kernel
def _digamma_full(x: Array, out: Out) -> bool:
    return _fill(x, out, _FULL_P, _FULL_Q, _FULL_LOG)


@loop
def _fill(x: Array, out: Array, p: _Series, q: _Series, log: _Series) -> bool:
    """Returns whether any of `x` is not positive and finite."""
    any_unusual = False
    for first in range(0, x.size, _BLOCK):
        values, target = x[first : first + _BLOCK], out[first : first + _BLOCK]
        unusual = False
        for i in range(values.size):
            value = float(load(values, i))
            unusual |= not (value > 0) & (value < np.inf)
            store(target, i, _positive(value, p, q, log))
        if unusual:
            any_unusual = True
            for i in range(values.size):
                value = float(load(values, i))
                store(target, i, load(target, i) if (value > 0) & (value < np.inf) else _elsewhere(value))
    return any_unusual


@inline
def _positive(x: float, p: _Series, q: _Series, log: _Series) -> float:
    near = min(x, _FLAT)
    rational = ((near - _ROOT) - _ROOT_TAIL) * _polynomial(p, near) / (near * _polynomial(q, near))
    return _log1p(((x - _ROOT) - _ROOT_TAIL) / 4, log) + rational


@inline
def _elsewhere(x: float) -> float:
    """At zero, below it, and where x is not finite. Roots lie there, so every dtype needs full precision."""
    r = x - np.rint(x)  # exact, unlike pi * x
    cotangent = _sine(0.5 - abs(r)) / _sine(r) if abs(r) > 1e-30 else 1 / r
    reflected = _positive(1 - x, _FULL_P, _FULL_Q, _FULL_LOG) - cotangent * (np.pi if abs(r) > 1e-30 else 1)
    if x == 0:
        return -1 / x
    return x if x > 0 else reflected if r != 0 else np.nan


@inline
def _sine(r: float) -> float:
    """sin(pi r), for |r| <= 1/2."""
    return r * _polynomial(_SINE, r * r)


@inline
def _log1p(u: float, series: _Series) -> float:
    """With 1 + u = 2^e (1 + f) and 1 + f within a factor of sqrt(2) of 1. Where e is 0, f is exactly u."""
    exponent = ((bits_of_float64(1 + u) - _ROOT_HALF_BITS + (1023 << 52)) >> 52) & 0x7FF  # e + 1023
    scale = float64_of_bits((2046 - exponent) << 52)
    f = multiply_add(u, scale, scale - 1)
    t = f / (2 + f)
    e = float64_of_bits(exponent | 0x433 << 52) - (2.0**52 + 1023)  # AVX2 cannot convert int64 to float
    return float(multiply_add(e, _LN2, t * _polynomial(series, t * t)))


@inline
def _polynomial(coefficients: _Series, x: float) -> float:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = multiply_add(total, x, coefficient)
    return total
