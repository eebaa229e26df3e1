"""Digamma on Numba, in lanes and free of library calls.

With d = x - root, one formula covers all x > 0:

    digamma(x) = log1p(d / 4) + d P(x) / (x Q(x))

Both terms have the sign of d, and P and Q have positive coefficients, so nothing cancels, even at the root.
`tools/fit_digamma.py` prints the constants.
"""

import math
from typing import Any

import numpy as np

from opwire_ops.core import dtypes
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads
from opwire_ops.kernels.elements import load_padded, store_cropped
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.kernels.lanes import (
    as_float64,
    bits_of_float64,
    float64_of_bits,
    leading,
    magnitude,
    multiply_add,
    nearest_whole,
    where,
)
from opwire_ops.reference.numerics.digamma_roots import NEAR_ROOT, mend_near_roots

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
_LANES = 16  # set by the digamma workloads of benchmarks/kernels.py
_Series = tuple[float, ...]


def digamma(x: Array) -> Array:
    out = np.empty(x.shape, dtypes.NUMPY[dtypes.real(dtypes.name_of(x.dtype))])
    values, flat = x.ravel(), out.ravel()
    fill = _digamma_full if out.itemsize == 8 else _digamma_short

    def work(first: int, end: int) -> None:
        if fill(values[first:end], NEAR_ROOT, flat[first:end]) and x.dtype == np.float32:
            mend_near_roots(values[first:end], flat[first:end])

    threads.in_parts(x.size, threads.shares(2 * x.size), work)
    return out


@kernel
def _digamma_short(x: Array, small: float, out: Out) -> bool:
    return _fill(x, small, out, _SHORT_P, _SHORT_Q, _SHORT_LOG)


@kernel
def _digamma_full(x: Array, small: float, out: Out) -> bool:
    return _fill(x, small, out, _FULL_P, _FULL_Q, _FULL_LOG)


@loop
def _fill(values: Array, small: float, out: Array, p: _Series, q: _Series, log: _Series) -> bool:
    """Write the digamma of `values` to `out`. Returns whether any negative value has a `small` result."""
    near_a_root = False
    for i in range(0, values.size, _LANES):
        x = as_float64(load_padded(values, i, _LANES))
        result = _positive(x, p, q, log)
        usual = multiply_add(x, 0.0, x) > 0  # positive and finite
        if leading(usual) < _LANES:
            result = where(usual, result, _not_positive(x))
            near_a_root |= leading(usual | (magnitude(result) > small) | (result != result)) < _LANES
        store_cropped(out, i, result)
    return near_a_root


@inline
def _positive(x: Any, p: _Series, q: _Series, log: _Series) -> Any:
    near = min(x, _FLAT)
    rational = ((near - _ROOT) - _ROOT_TAIL) * _polynomial(p, near) / (near * _polynomial(q, near))
    return _log1p(((x - _ROOT) - _ROOT_TAIL) / 4, log) + rational


@inline
def _not_positive(x: Any) -> Any:
    """Digamma where x is zero, negative or not finite. It has roots there, so every dtype needs full precision."""
    r = x - nearest_whole(x)  # exact, unlike pi * x
    apart = magnitude(r) > 1e-30  # nearer to the pole than this, pi cot(pi r) is 1 / r
    cotangent = where(apart, _sine(0.5 - magnitude(r)), 1.0) / where(apart, _sine(r), where(x == 0, x, r))
    reflected = _positive(1 - x, _FULL_P, _FULL_Q, _FULL_LOG) - cotangent * where(apart, np.pi, 1.0)
    return where(x > 0, x, where((r == 0) & (x != 0), np.nan, reflected))


@inline
def _sine(r: Any) -> Any:
    """sin(pi r), for |r| <= 1/2."""
    return r * _polynomial(_SINE, r * r)


@inline
def _log1p(u: Any, series: _Series) -> Any:
    """log(1 + u), from 1 + u = 2^e (1 + f) with 1 + f within a factor of sqrt(2) of 1. Where e is 0, f is u."""
    exponent = ((bits_of_float64(1 + u) - _ROOT_HALF_BITS + (1023 << 52)) >> 52) & 0x7FF  # e + 1023
    scale = float64_of_bits((2046 - exponent) << 52)
    f = multiply_add(u, scale, scale - 1)
    t = f / (2 + f)
    # AVX2 cannot convert int64 to float, so the exponent is set into the low bits of 2^52.
    e = float64_of_bits(exponent | 0x433 << 52) - (2.0**52 + 1023)
    return multiply_add(e, _LN2, t * _polynomial(series, t * t))


@inline
def _polynomial(coefficients: _Series, x: Any) -> Any:
    total = multiply_add(coefficients[0], x, coefficients[1])
    for coefficient in coefficients[2:]:
        total = multiply_add(total, x, coefficient)
    return total
