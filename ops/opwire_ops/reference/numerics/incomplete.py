"""The regularised incomplete gamma and beta functions. SciPy computes them, except at extreme parameters."""

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray
from scipy import special

from opwire_ops.reference.numerics import Floats, exact

_TINY, _HUGE = 1e-20, 1e40  # a parameter beyond these has reached its limiting form, to within rounding
_LOG_SERIES = np.array([2 * (-1) ** k / k for k in range(3, 22)])


def igamma(a: Floats, x: Floats) -> Floats:
    """P(a, x), the share of Γ(a)'s integral that lies below x; NaN if a or x is negative."""
    result: Floats = np.minimum(special.gammainc(a, x), 1)
    result[(a > 0) & (a < _TINY) & (x > 0)] = 1  # SciPy gives 0 for subnormal a
    far, tail = _far_gamma_tail(a, x)
    result[far] = np.where(x[far] < a[far], tail, 1 - tail)
    return result


def igammac(a: Floats, x: Floats) -> Floats:
    """Q(a, x) = 1 - P(a, x), accurate also where it is small."""
    result: Floats = special.gammaincc(a, x)
    tiny = (a > 0) & (a < _TINY) & (x > 0)  # SciPy can go negative for subnormal a
    result[tiny] = a[tiny] * special.exp1(x[tiny])
    far, tail = _far_gamma_tail(a, x)
    result[far] = np.where(x[far] < a[far], 1 - tail, tail)
    return result


def betainc(a: Floats, b: Floats, x: Floats) -> Floats:
    """The share of B(a, b)'s integral that lies below x; NaN if a or b is negative or x is outside [0, 1]."""
    smaller, larger = np.minimum(a, b), np.maximum(a, b)
    interior = (smaller > 0) & (larger < np.inf) & (x > 0) & (x < 1)
    # In these three corners SciPy is wrong or NaN, and in the first takes up to 10 ms an element.
    normal = interior & (smaller > 1e8)
    gamma = interior & ~normal & (b > _HUGE)
    two_points = interior & (larger < _TINY)

    result = np.asarray(special.betainc(a, b, np.where(normal | gamma, np.nan, x)), dtype=np.float64)
    result[normal] = _nearly_normal_beta(a[normal], b[normal], x[normal])
    result[gamma] = igamma(a[gamma], b[gamma] * x[gamma])
    result[two_points] = (b / (a + b))[two_points]
    return result


def _far_gamma_tail(a: Floats, x: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """A mask of where a is large and x is over 4 deviations from it, and the smaller of P and Q there.

    SciPy cuts its series short there (and is 74% low at a = 1e9). This is Temme's uniform expansion.
    """
    far = (a > 1e5) & (x >= 0) & (np.abs(x - a) > 4 * np.sqrt(a))
    a, x = a[far], x[far]
    mu = np.minimum((x - a) / a, 0.5)
    eta = mu * np.sqrt(1 + mu * _skew(mu))
    correction = 1 / mu - 1 / eta + (1 / eta**3 - 1 / mu**3 - 1 / mu**2 - 1 / (12 * mu)) / a
    z = np.abs(eta) * np.sqrt(a / 2)
    scaled = special.erfcx(z) / 2 + np.sign(mu) * correction / np.sqrt(2 * np.pi * a)
    return far, np.exp(-z * z) * scaled


def _nearly_normal_beta(a: Floats, b: Floats, x: Floats) -> Floats:
    """The normal law at Barndorff-Nielsen's adjusted root of the deviance, good to min(a, b)^-1.5."""
    # The gap (a + b) x - a is of the order of √a, so every rounding on the way to it is put back.
    (ax, ax_lost), (bx, bx_lost) = exact.product(a, x), exact.product(b, x)
    rest = a - ax
    gap = (bx - rest) + (ax - (a - rest)) + (ax_lost + bx_lost)

    p, q = 1 / (1 + b / a), 1 / (1 + a / b)
    deviation = np.sqrt(np.minimum(a, b) * np.maximum(p, q))
    z = np.clip(gap / deviation, -40, 40)  # further out, the tail underflows
    slope = deviation * (q / a * _skew(z * deviation / a) - p / b * _skew(-z * deviation / b))
    stretch = np.sqrt(1 + z * slope)
    # log(stretch) / z, in a form that holds at z = 0
    shift = slope / 2 / special.exprel(np.log1p(z * slope))
    result: Floats = special.ndtr(z * stretch - shift / stretch)
    return result


def _skew(m: Floats) -> Floats:
    """The g for which m - log(1 + m) = m² (1 + m g) / 2. Exact to |m| = 0.15; beyond, the tails underflow."""
    return np.asarray(polyval(m, _LOG_SERIES), dtype=np.float64)
