"""Float32 digamma beside its negative roots, where float64 is too coarse to give the last bit.

The reflection subtracts two terms of 1 to 17, so it leaves an absolute error of a few 1e-15. The few float32 values
whose digamma is small enough for that error to matter are computed again in 40 digits.
"""

import math
from decimal import Context, Decimal, localcontext
from functools import cache

import numpy as np
from numpy.typing import NDArray

NEAR_ROOT = 2.0**-22  # a smaller result is computed again; float32's last place is 3e-14 here
_SERIES = (12, -120, 252, -240, 132)  # 2k / B(2k), of the asymptotic series; from 60 up, the rest is below 1e-23


def mend_near_roots(x: NDArray[np.float32], result: NDArray[np.float32]) -> None:
    close = np.flatnonzero((np.abs(result) < NEAR_ROOT) & (x < 0))
    if close.size:
        distinct, positions = np.unique(x.flat[close], return_inverse=True)
        result.flat[close] = np.array([_digamma(float(value)) for value in distinct])[positions]


@cache
def _digamma(x: float) -> float:
    with localcontext(Context(prec=40)):
        pi = Decimal(math.pi) + Decimal(math.sin(math.pi))  # the sine is what the float leaves out
        angle = pi * Decimal(x - round(x))
        terms = [(-1) ** (k // 2) * angle**k / math.factorial(k) for k in range(36)]
        cotangent = sum(terms[0::2], Decimal()) / sum(terms[1::2])
        y = 61 - Decimal(x)
        far = y.ln() - 1 / (2 * y) - sum(1 / (divisor * y ** (2 * k)) for k, divisor in enumerate(_SERIES, 1))
        return float(far - sum(1 / (y - k) for k in range(1, 61)) - pi * cotangent)
