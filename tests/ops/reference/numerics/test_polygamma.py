import mpmath
import numpy as np
import pytest
from numpy import inf, nan

from opwire_ops.reference.numerics.polygamma import polygamma

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def exact(n, x):
    n, x = int(n), mpmath.mpf(x)
    if n >= 50:  # mpmath is slow or inexact at high orders, where the defining series converges fast
        terms = ((x + k) ** -(n + 1) for k in range(100 + 2 * int(max(-x, min(x, 100)))))
        return (-1) ** (n + 1) * mpmath.factorial(n) * mpmath.fsum(terms)
    if x < -100:  # mpmath would step through every pole
        fraction, sign = mpmath.frac(x), (-1) ** n
        return mpmath.psi(n, fraction) - sign * mpmath.psi(n, 1 - fraction) + sign * mpmath.psi(n, 1 - x)
    return mpmath.psi(n, x)


def check(n, x, rtol=1e-14, digits=60):
    n, x = np.broadcast_arrays(np.float64(n), np.float64(x))
    with mpmath.workdps(digits):
        expected = [float(exact(*pair)) for pair in zip(n.tolist(), x.tolist(), strict=True)]
    np.testing.assert_allclose(polygamma(n, x), expected, rtol=rtol, atol=0)


def test_positive_x():
    rng = np.random.default_rng(0)
    check(rng.integers(0, 20, 150), 10 ** rng.uniform(-3, 3, 150))
    check(1, [1e-150, 1e-160, 1e200, 1e300])


def test_negative_x():
    rng = np.random.default_rng(1)
    check(rng.integers(1, 50, 100), rng.uniform(-30, 0, 100))
    check(rng.integers(1, 9, 40), -np.floor(10 ** rng.uniform(2, 15, 40)) - rng.integers(1, 8, 40) / 8)


@pytest.mark.parametrize("n", [1, 2, 7, 34, 35, 36, 50])
def test_beside_poles_and_half_integers(n):
    steps = np.outer([-1, 1], [1e-14, 1e-9, 1e-3]).ravel()
    check(n, np.concatenate([steps, steps - 6, steps - 6.5]))


def test_even_orders_at_half_integers_where_the_poles_cancel():
    check([2, 2, 4, 50, 170, 172], [-0.5, -1e15 - 0.5, -20.5, -3.5, -9.5, -30.5], rtol=3e-13, digits=400)


@pytest.mark.parametrize("n", [170, 171, 500, 1e6, 1e12, 1e18])
def test_high_orders_across_the_window_of_finite_results(n):
    x = n / np.e * np.exp(np.array([-900, -500, -100, 0, 100, 250]) / n)
    assert np.isfinite(polygamma(np.full(4, float(n)), x[2:])).all()
    check(n, x, rtol=3e-13)


@pytest.mark.parametrize(
    ("n", "x", "expected"),
    [
        *[(n, x, inf) for n in (1, 51, 501) for x in (0.0, -0.0, -3, -1e300)],
        *[(n, x, limit) for n in (0, 2, 50, 1e18) for x, limit in [(0.0, -inf), (-0.0, inf), (-3, nan)]],
        *[(n, -2.25, inf) for n in (500, 501, 1e18)],
        (500, -2.75, -inf),
        (1e18, -2.5, -inf),
        (1e308, 1e307, -inf),
        (2, -5e-324, inf),
        *[(n, 1, nan) for n in (-1, 0.5, inf, nan)],
        *[(n, x, nan) for n in (1, 2, 500) for x in (-inf, nan)],
    ],
)
def test_edges(n, x, expected):
    np.testing.assert_array_equal(polygamma(np.float64([n]), np.float64([x])), [expected])


def test_zeros_keep_their_sign():
    result = polygamma(np.array([1, 2, 501, 1e18, 1e308, 500]), np.array([inf, inf, 1e5, 1e18, 1e308, -1e9 - 0.5]))
    assert not result.any()
    assert np.signbit(result).tolist() == [False, True, False, True, True, True]


def test_empty():
    assert polygamma(np.empty(0), np.empty(0)).shape == (0,)
