import mpmath
import numpy as np
import pytest

from opwire_ops.reference.numerics.lgamma import lgamma

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

rng = np.random.default_rng(0)
STEPS = np.outer([-1, 1], np.logspace(-15, -0.3, 60)).ravel()
POINTS = {
    "beside 1": 1 + STEPS,
    "beside 2": 2 + STEPS,
    "moderate": rng.uniform(0, 15, 500),
    "any magnitude": 10 ** rng.uniform(-323, 308, 500),
    "just short of overflow": np.array([2.558e305]),
    "small and negative": -(10 ** rng.uniform(-323, -1, 200)),
    "beside a pole": -3 + STEPS[np.abs(STEPS) < 0.01],
    "far left": -np.floor(10 ** rng.uniform(1.5, 15, 200)) - 0.25,
}


def exact(xs):
    with mpmath.workdps(50):
        return np.array([float(mpmath.loggamma(float(x)).real) for x in xs])


@pytest.mark.parametrize("x", POINTS.values(), ids=POINTS)
def test_relative_error(x):
    np.testing.assert_allclose(lgamma(x), exact(x), rtol=2e-15, atol=0)


def test_absolute_error_among_the_negative_roots():
    x = np.random.default_rng(1).uniform(-8, -2, 500)
    np.testing.assert_allclose(lgamma(x), exact(x), rtol=2e-15, atol=2e-15)


def test_roots_poles_and_limits():
    x = np.array([1, 2, 0.0, -0.0, -3, -1e300, np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(lgamma(x), [0, 0, *[np.inf] * 6, np.nan])


def test_empty():
    assert lgamma(np.empty(0)).shape == (0,)
