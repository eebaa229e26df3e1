import mpmath
import numpy as np
import pytest
from numpy import inf, nan

from opwire_ops.reference.numerics.zeta import zeta

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check(x, q):
    x, q = np.broadcast_arrays(np.float64(x), np.float64(q))
    with mpmath.workdps(120):  # mpmath's error here is absolute, so small results need many digits
        expected = [float(mpmath.zeta(*pair)) for pair in zip(x.tolist(), q.tolist(), strict=True)]
    np.testing.assert_allclose(zeta(x, q), expected, rtol=1e-14, atol=0)


def test_positive_q():
    rng = np.random.default_rng(0)
    check(1 + 10 ** rng.uniform(-15, 1.4, 60), 10 ** rng.uniform(-3, 3, 60))
    check(rng.uniform(2, 40, 40), rng.uniform(0, 30, 40))


def test_negative_q():
    rng = np.random.default_rng(1)
    check(rng.integers(2, 50, 60), rng.uniform(-20, 0, 60))


def test_huge_q_where_the_first_term_underflows():
    x, q = np.array([2, 1 + 2**-40]), np.array([1e200, 1e308])
    np.testing.assert_allclose(zeta(x, q), q ** (1 - x) / (x - 1), rtol=2e-15)


def test_hugely_negative_q():
    result = zeta(np.array([2.0, 3.0]), np.array([-1e15 - 0.25, -1e15 - 0.5]))
    np.testing.assert_allclose(result, [2 * np.pi**2, 0.5e-30], rtol=1e-14)


@pytest.mark.parametrize(
    ("x", "q", "expected"),
    [
        (1, 3, inf),
        (1, -2.5, inf),
        (0.5, 3, nan),
        (2.5, -0.5, nan),
        (2.5, -1, nan),
        (2.5, 0, inf),
        (2.5, -0.0, inf),
        (3, -0.0, -inf),
        (2, -4, inf),
        (3, -4, nan),
        (2, inf, 0),
        (2, -inf, nan),
        (1e300, -0.5, inf),
        (1e15 + 1, -0.25, -inf),
        (1e15 + 1, -0.5, 0),
        *[(x, q, limit) for x in (1e18, 1e308, inf) for q, limit in [(0.5, inf), (1, 1), (1.5, 0)]],
        (nan, 1, nan),
        (nan, inf, nan),
        (1, nan, nan),
    ],
)
def test_edges(x, q, expected):
    np.testing.assert_array_equal(zeta(np.float64([x]), np.float64([q])), [expected])


def test_empty():
    assert zeta(np.empty(0), np.empty(0)).shape == (0,)
