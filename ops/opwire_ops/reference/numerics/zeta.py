"""The Hurwitz zeta function, in a fixed number of steps whatever its arguments."""

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray
from scipy import special

from opwire_ops.reference.numerics import Floats
from opwire_ops.reference.numerics.digamma import cot_pi

_HUGE = 1e300  # stands in for inf where the result overflows anyway, so that a product with 0 is not NaN
_DIRECT_TERMS = 10
_EULER_MACLAURIN = [2 * (-1) ** (j + 1) * special.zeta(2 * j) / (2 * np.pi) ** (2 * j) for j in range(1, 10)]
_TWO_POLES_SUFFICE = 36  # the next pole is at least 3 times as far away, and 3^-36 is below rounding


def zeta(x: Floats, q: Floats) -> Floats:
    """The sum of (q + k)^-x over k >= 0, for x >= 1; q may be negative only if x is whole."""
    mirrored = np.signbit(q) & (x > 1) & (x % 1 == 0)
    start = np.where(mirrored, 1 - q, np.abs(q))
    result = scaled_zeta(np.minimum(x, _HUGE), start, start ** (-x / 2))

    # The terms from a negative q upwards are the two-sided sum less those below q, which mirror ζ(x, 1 - q).
    odd = x[mirrored] % 2 == 1
    result[mirrored] = two_sided_sum(x[mirrored], q[mirrored], odd) + np.where(odd, 1, -1) * result[mirrored]

    result[(q < 0) & ~mirrored] = np.nan
    result[x == 1] = np.inf
    result[~(x >= 1) | np.isnan(q)] = np.nan
    return result


def scaled_zeta(s: Floats, q: Floats, root: Floats) -> Floats:
    """ζ(s, q) for q >= 0, scaled so that its first term is root².

    The first term comes as a square root because it may underflow where the sum does not.
    """
    root = np.minimum(root, _HUGE**0.75)
    *terms, last = (root * np.exp(-s * np.log1p(k / q)) for k in range(1, _DIRECT_TERMS + 1))
    # Euler-Maclaurin sums the rest. It diverges when s is far above `end`, but then `last` is negligible.
    end = q + _DIRECT_TERMS
    total = last * end / (s - 1) + last / 2
    derivative = last * (s / end)
    for j, coefficient in enumerate(_EULER_MACLAURIN):
        total += coefficient * derivative
        derivative = derivative * ((s + 2 * j + 1) / end) * ((s + 2 * j + 2) / end)
    return np.where(root == 0, 0, root * (root + sum(reversed(terms), total)))


def two_sided_sum(s: Floats, q: Floats, odd: NDArray[np.bool_]) -> Floats:
    """The sum of (q + k)^-s over all integers k, for whole s >= 2 and q <= -0.

    `odd` is the parity of s, which a float above 2^53 cannot hold.
    """
    offset = np.where(q == 0, q, q - np.rint(q))
    distance = np.abs(offset)
    # expm1 keeps the digits beside a half-integer, where an odd power's two nearest terms cancel.
    excess = np.expm1(-s * np.log1p((1 - 2 * distance) / distance))
    share = np.where(odd, np.copysign(excess, offset), 2 + excess)
    root = distance ** (-s / 2)
    result = np.where(share == 0, 0, root * share * root)

    low = (s < _TWO_POLES_SUFFICE) & (distance > 0)
    cotangent = np.clip(cot_pi(q[low]), -_HUGE, _HUGE)
    coefficients = _COT_POLYNOMIALS[:, s[low].astype(np.intp) - 1]
    result[low] = polyval(cotangent, coefficients, tensor=False)

    result[odd & (distance == 0) & (q != 0)] = np.nan  # the limits from the two sides differ
    return result


def _cot_polynomials() -> Floats:
    """Column s - 1 is the two-sided sum as a polynomial in cot(πq). Its terms share a sign: none cancel."""
    table = np.zeros((_TWO_POLES_SUFFICE, _TWO_POLES_SUFFICE - 1))
    polynomial = Polynomial([0, np.pi])
    for s in range(1, _TWO_POLES_SUFFICE):
        table[: s + 1, s - 1] = polynomial.coef
        polynomial = polynomial.deriv() * Polynomial([1, 0, 1]) * (np.pi / s)
    return table


_COT_POLYNOMIALS = _cot_polynomials()
