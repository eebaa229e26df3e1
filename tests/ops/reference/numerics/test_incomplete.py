import mpmath
import numpy as np
import pytest
from numpy import inf, nan

from opwire_ops.reference.numerics.incomplete import betainc, igamma, igammac

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DEVIATIONS = np.array([0.01, 1, 4.6, 8, 30])


def check(function, exact, *args, rtol):
    args = np.broadcast_arrays(*map(np.float64, args))
    with mpmath.workdps(45):
        expected = [float(exact(*map(mpmath.mpf, row))) for row in np.transpose(args).tolist()]
    np.testing.assert_allclose(function(*args), expected, rtol=rtol, atol=0)


def lower_gamma(a, x):
    return mpmath.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mpmath.gammainc(a, x, regularized=True)


def beta(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


def tail(log_density, x, mean, deviation):
    """The mass beyond x by quadrature, since mpmath's series are too slow for large parameters."""
    step = mpmath.sign(x - mean) * deviation / max(1, abs(x - mean) / deviation)
    edge = log_density(x)
    knots = [x + k * step for k in (0, 4, 16, 50)]
    area = mpmath.quad(lambda t: mpmath.exp(log_density(t) - edge), knots, method="gauss-legendre", maxdegree=4)
    return abs(area) * mpmath.exp(edge)


def gamma_tail(a, x):
    scale = mpmath.loggamma(a)
    return tail(lambda t: (a - 1) * mpmath.log(t) - t - scale, x, a, mpmath.sqrt(a))


def large_beta(a, b, x):
    mean, deviation = a / (a + b), mpmath.sqrt(a * b / (a + b) ** 3)
    scale = mpmath.log(mpmath.beta(a, b))
    mass = tail(lambda t: (a - 1) * mpmath.log(t) + (b - 1) * mpmath.log1p(-t) - scale, x, mean, deviation)
    return mass if x < mean else 1 - mass


def test_moderate_parameters():
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-3, 1.5, (2, 150))
    check(igamma, lower_gamma, a, b, rtol=1e-13)
    check(igammac, upper_gamma, a, b, rtol=1e-13)
    check(betainc, beta, a, b, rng.random(150), rtol=1e-14)


@pytest.mark.parametrize("a", [2e5, 1e7, 1e9, 1e18])
def test_gamma_tails_for_large_a(a):
    below, above = a - DEVIATIONS * np.sqrt(a), a + DEVIATIONS * np.sqrt(a)
    check(igamma, gamma_tail, a, below, rtol=3e-13)
    check(igammac, gamma_tail, a, above, rtol=3e-13)
    x = np.concatenate([below, above])
    np.testing.assert_allclose(igamma(np.full(10, a), x) + igammac(np.full(10, a), x), 1, rtol=1e-15)


@pytest.mark.parametrize(("a", "b"), [(2e8, 5e8), (1e12, 1e12), (1e18, 2e18), (1e9, 1e20), (1e14, 1e9)])
def test_beta_for_large_parameters(a, b):
    x = a / (a + b) + np.concatenate([-DEVIATIONS, DEVIATIONS[:2]]) * np.sqrt(a * b / (a + b) ** 3)
    check(betainc, large_beta, a, b, x, rtol=3e-13)


def test_tiny_parameters():
    check(igammac, upper_gamma, 1e-25, [1e-300, 0.5, 3], rtol=2e-15)
    check(betainc, beta, [1e-310, 1e-25], [3e-310, 1e-22], 0.3, rtol=2e-15)


def test_beta_with_one_huge_parameter_is_a_gamma():
    check(betainc, lambda a, b, x: lower_gamma(a, b * x), [0.5, 3], 1e300, 2e-300, rtol=2e-15)


@pytest.mark.parametrize(
    ("a", "x", "expected"),
    [
        (2, 0, 0),
        (2, inf, 1),
        (0, 2, 1),
        (inf, 2, 0),
        (5e-324, 1, 1),
        (1e9, 0, 0),
        (1e9, inf, 1),
        (1.7e308, 1e300, 0),
        (1e300, 1e300, 0.5),
        *[(a, x, nan) for a, x in [(0, 0), (inf, inf), (-1, 1), (1, -1), (1e9, -1), (nan, 1), (1e9, nan)]],
    ],
)
def test_gamma_edges(a, x, expected):
    a, x = np.float64([a]), np.float64([x])
    np.testing.assert_array_equal([igamma(a, x), igammac(a, x)], [[expected], [1 - expected]])


@pytest.mark.parametrize(
    ("a", "b", "x", "expected"),
    [
        *[(a, a, x, x) for a in (1e-310, 2, 1e20, 1.7e308) for x in (0, 0.5, 1)],
        (0, 2, 0.5, 1),
        (2, 0, 0.5, 0),
        (inf, 2, 0.5, 0),
        (2, inf, 0.5, 1),
        (0, 0, 0.5, nan),
        (-1, 2, 0.5, nan),
        (2, -1, 0.5, nan),
        (nan, 1e50, 0.5, nan),
        *[(a, a, x, nan) for a in (2, 1e20) for x in (-0.1, 1.1, nan)],
    ],
)
def test_beta_edges(a, b, x, expected):
    np.testing.assert_array_equal(betainc(*np.float64([[a], [b], [x]])), [expected])


def test_results_are_probabilities_at_every_magnitude():
    rng = np.random.default_rng(1)
    a, b = 10 ** np.hstack([rng.uniform(-323, 308, (2, 20_000)), rng.uniform(-25, 45, (2, 20_000))])
    points = [rng.random(a.size), 10 ** rng.uniform(-323, 0, a.size), 1 / (1 + b / a)]
    for result in [igamma(a, b), igammac(a, b), *(betainc(a, b, x) for x in points)]:
        assert ((result >= 0) & (result <= 1)).all()


def test_empty():
    empty = np.empty(0)
    assert igamma(empty, empty).shape == igammac(empty, empty).shape == betainc(empty, empty, empty).shape == (0,)
