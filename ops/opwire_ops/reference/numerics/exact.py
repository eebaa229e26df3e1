"""Products without rounding, for differences that would otherwise cancel to noise."""

import numpy as np

from opwire_ops.reference.numerics import Floats


def product(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The rounded product and what the rounding lost, by Dekker's method: together about 32 digits."""
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    rounded = x * y
    return rounded, x_high * y_high - rounded + x_high * y_low + x_low * y_high + x_low * y_low


def _halves(x: Floats) -> tuple[Floats, Floats]:
    mantissa, exponent = np.frexp(x)
    high = np.ldexp(np.trunc(mantissa * 2**26), exponent - 26)
    return high, x - high
