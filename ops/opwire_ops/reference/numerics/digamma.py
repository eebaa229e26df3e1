"""The digamma function, accurate on the whole real line."""

import numpy as np
from scipy import special

from opwire_ops.reference.numerics import Floats


def digamma(x: Floats) -> Floats:
    """The derivative of log Γ: -inf at +0, +inf at -0 and +inf, NaN at negative integers and -inf."""
    negative = x < 0
    result: Floats = special.psi(np.where(negative, 1 - x, x))
    result[negative] -= np.pi * cot_pi(x[negative])
    return result


def cot_pi(x: Floats) -> Floats:
    """cot(πx), with a small relative error even beside its zeros and poles; NaN at integers."""
    # Both subtractions are exact, so π only ever multiplies the distance to the nearest pole or zero.
    offset = x - np.rint(x)
    distance = np.abs(offset)
    tangent = np.tan(np.pi * np.minimum(distance, 0.5 - distance))
    return np.sign(offset) * np.where(distance < 0.25, 1 / tangent, tangent)
