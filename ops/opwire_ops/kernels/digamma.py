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
from opwire_ops.core.deadline import check_deadline
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels.elementary import LOG_SERIES, Series, log_of_sum, polynomial
from opwire_ops.kernels.elements import load_padded, store_cropped
from opwire_ops.kernels.jit import Out, inline, kernel, loop
from opwire_ops.kernels.lanes import as_float64, leading, magnitude, multiply_add, nearest_whole, where
from opwire_ops.kernels.team import Member, Team, ranges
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

_SHORT_LOG = LOG_SERIES[-6:]
# The Taylor series of sin(pi r) / r in the square of r, highest power first.
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in reversed(range(12)))

_FLAT = 1e20  # from here on, the rational term is constant to float64
_LANES = 16  # set by the digamma workloads of benchmarks/kernels.py
_BLOCK = 1 << 13  # values that are searched together for those near a root


def digamma(x: Array) -> Array:
    out = np.empty(x.shape, dtypes.NUMPY[dtypes.real(dtypes.name_of(x.dtype))])
    values, flat = x.ravel(), out.ravel()
    fill = _digamma_full if out.itemsize == 8 else _digamma_short
    near_a_root = np.zeros(-(-x.size // _BLOCK), np.bool_)
    Team(near_a_root.size, 2 * x.size).run(fill, values, NEAR_ROOT, near_a_root, flat)
    if x.dtype == np.float32:
        for first in (_BLOCK * near_a_root.nonzero()[0]).tolist():
            check_deadline()
            mend_near_roots(values[first : first + _BLOCK], flat[first : first + _BLOCK])
    return out


@kernel
def _digamma_short(me: Member, x: Array, small: float, near_a_root: Out, out: Out) -> None:
    _fill(me, x, small, near_a_root, out, _SHORT_P, _SHORT_Q, _SHORT_LOG)


@kernel
def _digamma_full(me: Member, x: Array, small: float, near_a_root: Out, out: Out) -> None:
    _fill(me, x, small, near_a_root, out, _FULL_P, _FULL_Q, LOG_SERIES)


@loop
def _fill(
    me: Member, values: Array, small: float, near_a_root: Out, out: Out, p: Series, q: Series, log: Series
) -> None:
    """Write the digamma of `values` to `out`, and mark each block in which a negative value has a `small` result."""
    for first, end in ranges(me):
        for i in range(first * _BLOCK, min(end * _BLOCK, values.size), _LANES):
            x = as_float64(load_padded(values, i, _LANES))
            result = _positive(x, p, q, log)
            usual = multiply_add(x, 0.0, x) > 0  # positive and finite
            if leading(usual) < _LANES:
                result = where(usual, result, _not_positive(x))
                if leading(usual | (magnitude(result) > small) | (result != result)) < _LANES:
                    near_a_root[i // _BLOCK] = True
            store_cropped(out, i, result)


@inline
def _positive(x: Any, p: Series, q: Series, log: Series) -> Any:
    near = min(x, _FLAT)
    rational = ((near - _ROOT) - _ROOT_TAIL) * polynomial(p, near) / (near * polynomial(q, near))
    return log_of_sum(1.0, ((x - _ROOT) - _ROOT_TAIL) / 4, log) + rational


@inline
def _not_positive(x: Any) -> Any:
    """Digamma where x is zero, negative or not finite. It has roots there, so every dtype needs full precision."""
    r = x - nearest_whole(x)  # exact, unlike pi * x
    apart = magnitude(r) > 1e-30  # nearer to the pole than this, pi cot(pi r) is 1 / r
    cotangent = where(apart, _sine(0.5 - magnitude(r)), 1.0) / where(apart, _sine(r), where(x == 0, x, r))
    reflected = _positive(1 - x, _FULL_P, _FULL_Q, LOG_SERIES) - cotangent * where(apart, np.pi, 1.0)
    return where(x > 0, x, where((r == 0) & (x != 0), np.nan, reflected))


@inline
def _sine(r: Any) -> Any:
    """sin(pi r), for |r| <= 1/2."""
    return r * polynomial(_SINE, r * r)
