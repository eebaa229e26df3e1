"""Elementary functions of float64 lanes, free of branches and library calls.

They are for results that will be rounded to float32. Each is within a few float64 places wherever float32 can hold its
result, and beyond that only has to round to 0 or to an infinity. `tools/fit_elementary.py` prints the constants.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from opwire_ops.kernels.jit import inline
from opwire_ops.kernels.lanes import bits_of_float64, float64_of_bits, magnitude, multiply_add, where, with_sign

Series: TypeAlias = tuple[float, ...]  # a polynomial's coefficients, highest power first

# fmt: off
# (exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2: relative error 2.0e-16.
_EXP = (2.5069896442602074e-08, 2.762001264696825e-07, 2.755735078556532e-06, 2.480152147397096e-05,
        0.00019841269788975366, 0.0013888888917083222, 0.00833333333335474, 0.041666666666624434,
        0.16666666666666646, 0.5000000000000001)
# erf(x) / x is P / Q in the square of x, for |x| <= 4: 1.5e-17.
_ERF_P = (-3.3147953992478456e-14, -4.218956934717739e-13, 1.279162465585873e-09, 4.5795346202161015e-08,
          1.8519538673008592e-06, 2.9460305820707113e-05, 0.000612282145117699, 0.004897900190322143,
          0.0589759735520332, 0.18908360930979973, 1.1283791670955126)
_ERF_Q = (-6.68557703832558e-13, 1.0363017897866248e-10, 8.186451184082361e-09, 3.1139486829416175e-07,
          7.793983596656571e-06, 0.00014004135784667916, 0.0018506900481772032, 0.017804476953849135,
          0.11923420207173815, 0.500904319065469, 1.0)
# fmt: on
LOG_SERIES = tuple(2 / (2 * k + 1) for k in reversed(range(11)))  # of 2 atanh(t) / t, in the square of t

_LN2 = math.log(2)
_LN2_HEAD, _LN2_TAIL = 0.6931471803691238, 1.9082149292705877e-10  # the head times an exponent is exact
_TO_EXPONENT = 1.5 * 2**52 + 1023  # adding it rounds a number to a whole one, and leaves that in the low bits, biased
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ERF_IS_ONE = 4.0  # from here on, in float32


@inline
def polynomial(coefficients: Series, x: Any) -> Any:
    total = multiply_add(coefficients[0], x, coefficients[1])
    for coefficient in coefficients[2:]:
        total = multiply_add(total, x, coefficient)
    return total


@inline
def _exp_parts(x: Any) -> tuple[Any, Any]:
    """A power of two and a small `rest`, for which exp(x) is `power * (1 + rest)`. `x` is at most 700."""
    x = max(x, -709.0)  # whose biased exponent is 0, so that the power is 0
    biased = multiply_add(x, 1 / _LN2, _TO_EXPONENT)
    exponent = biased - _TO_EXPONENT
    r = multiply_add(exponent, -_LN2_TAIL, multiply_add(exponent, -_LN2_HEAD, x))
    return float64_of_bits(bits_of_float64(biased) << 52), multiply_add(r * r, polynomial(_EXP, r), r)


@inline
def exp_of_negative(x: Any) -> Any:
    """`exp`, if `x` is known not to be large."""
    power, rest = _exp_parts(x)
    return multiply_add(power, rest, power)


@inline
def exp(x: Any) -> Any:
    return exp_of_negative(min(x, 700.0))


@inline
def expm1(x: Any) -> Any:
    power, rest = _exp_parts(min(x, 700.0))
    return with_sign(multiply_add(power, rest, power - 1), x)


@inline
def tanh(x: Any) -> Any:
    power, rest = _exp_parts(-2 * magnitude(x))
    less_one = multiply_add(power, rest, power - 1)
    return with_sign(less_one / (less_one + 2), x)


@inline
def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(0 - x))


@inline
def softplus(x: Any) -> Any:
    return max(x, 0.0) + log_of_sum(1.0, exp_of_negative(0 - magnitude(x)), LOG_SERIES)


@inline
def erf(x: Any) -> Any:
    x = max(min(x, _ERF_IS_ONE), -_ERF_IS_ONE)
    return x * polynomial(_ERF_P, x * x) / polynomial(_ERF_Q, x * x)


@inline
def log(x: Any) -> Any:
    return _within_domain(x, log_of_sum(0.0, x, LOG_SERIES))


@inline
def log1p(x: Any) -> Any:
    return _within_domain(1 + x, with_sign(log_of_sum(1.0, x, LOG_SERIES), x))


@inline
def _within_domain(x: Any, logarithm: Any) -> Any:
    """`logarithm` where `x` is positive and finite, and elsewhere what the logarithm of `x` is there."""
    return where(x > 0, where(x < np.inf, logarithm, x), where(x == 0, -np.inf, np.nan))


@inline
def log_of_sum(whole: float, u: Any, series: Series) -> Any:
    """log(whole + u), where `whole` is 0 or 1 and the sum is positive and finite. `series` ends `LOG_SERIES`.

    The sum is 2^e (1 + f), with 1 + f within a factor of sqrt(2) of 1. Finding f loses none of a small u.
    """
    exponent = ((bits_of_float64(whole + u) - _ROOT_HALF_BITS + (1023 << 52)) >> 52) & 0x7FF  # e + 1023
    scale = float64_of_bits((2046 - exponent) << 52)
    f = multiply_add(u, scale, whole * scale - 1)
    t = f / (2 + f)
    # AVX2 cannot convert int64 to float, so the exponent is set into the low bits of 2^52.
    e = float64_of_bits(exponent | 0x433 << 52) - (2.0**52 + 1023)
    return multiply_add(e, _LN2, t * polynomial(series, t * t))
