"""The derivatives of digamma, at any order and on the whole real line."""

import numpy as np
from scipy import special

from opwire_ops.reference.numerics import Floats, exact
from opwire_ops.reference.numerics.digamma import digamma
from opwire_ops.reference.numerics.zeta import scaled_zeta, two_sided_sum

_LARGEST_FACTORIAL = 170
_INVERSE_E, _INVERSE_E_REST = 0.36787944117144233, -1.2428753672788363e-17


def polygamma(n: Floats, x: Floats) -> Floats:
    """The n-th derivative of digamma, for whole n >= 0.

    At a pole it is +inf for odd n. For even n it is -inf at +0, +inf at -0 and NaN at negative integers.
    """
    result = np.full_like(x, np.nan)
    result[n == 0] = digamma(x[n == 0])
    higher = (n > 0) & (n % 1 == 0)
    result[higher] = _from_zeta(n[higher], x[higher])
    return result


def _from_zeta(n: Floats, x: Floats) -> Floats:
    """(-1)^(n + 1) n! ζ(n + 1, x), where either factor alone may be out of range."""
    negative, even = np.signbit(x), n % 2 == 0
    start = np.where(negative, 1 - x, x)
    root = np.sqrt(special.gamma(n + 1)) * start ** (-(n + 1) / 2)
    high = n > _LARGEST_FACTORIAL
    root[high] = np.exp(_log_first_term(n[high], start[high]) / 2)
    result = np.where(even, -1, 1) * scaled_zeta(n + 1, start, root)

    n, x, even, mirror = n[negative], x[negative], even[negative], result[negative]
    poles = two_sided_sum(n + 1, x, odd=even)
    poles = np.where(poles == 0, 0, poles * special.gamma(n + 1))
    # Where both sums overflow, the two-sided one decides the result, since its poles are nearer to x.
    result[negative] = np.where(even, -1, 1) * (poles - np.where(np.isinf(poles), 0, mirror))
    return result


def _log_first_term(n: Floats, x: Floats) -> Floats:
    """log(n! / x^(n + 1)) by Stirling's series, for large n."""
    # The term is in range only for x near n / e, and n multiplies any error in the gap between them.
    pivot, lost = exact.product(n, np.full_like(n, _INVERSE_E))
    gap = pivot - x + (lost + n * _INVERSE_E_REST)
    log_ratio = np.copysign(np.log1p(np.abs(gap) / np.minimum(pivot, x)), gap)
    stirling = (np.log(2 * np.pi) + np.log(n)) / 2 + 1 / (12 * n) - 1 / (360 * n**3) + 1 / (1260 * n**5)
    result: Floats = n * log_ratio + (stirling - np.log(x))
    return result
