"""The logarithm of the gamma function's magnitude."""

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from opwire_ops.reference.numerics import Floats

_TAYLOR_AT_2 = np.array([0, special.psi(2), *((-1) ** k * special.zeta(k, 2) / k for k in range(2, 28))])


def lgamma(x: Floats) -> Floats:
    """log |Γ(x)|: +inf at the poles and, as in C, at both infinities."""
    result: Floats = np.where(np.isinf(x), np.inf, special.gammaln(x))

    # SciPy overflows too soon at both ends of the range.
    tiny, huge = np.abs(x) < 1e-300, x > 1e300
    result[tiny] = -np.log(np.abs(x[tiny]))
    result[huge] = x[huge] * (np.log(x[huge]) - 1)

    # Beside the roots at 1 and 2, SciPy's error is as large as the result.
    near = (x > 0.5) & (x < 2)
    root = np.rint(x[near])
    offset = x[near] - root
    result[near] = polyval(offset, _TAYLOR_AT_2) - np.where(root == 1, np.log1p(offset), 0)
    return result
