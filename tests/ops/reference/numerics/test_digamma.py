import mpmath
import numpy as np
import pytest

from opwire_ops.reference.numerics.digamma import digamma

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def exact(xs):
    with mpmath.workdps(40):
        return np.array([float(mpmath.digamma(float(x))) for x in xs])


def test_positive_arguments_from_subnormal_to_huge():
    rng = np.random.default_rng(0)
    beside_root = 1.4616321449683622 + np.outer([-1, 1], np.logspace(-16, -1, 50)).ravel()
    x = np.concatenate([10 ** rng.uniform(-308, 308, 500), rng.uniform(0, 12, 1500), beside_root, [6e-309]])
    np.testing.assert_allclose(digamma(x), exact(x), rtol=2e-15, atol=0)


def test_negative_arguments_far_out_and_beside_poles():
    rng = np.random.default_rng(1)
    beside_poles = -rng.integers(1, 100, 300) + rng.choice([-1, 1], 300) * 10 ** rng.uniform(-13, -1, 300)
    far = -np.floor(10 ** rng.uniform(2, 15, 300)) - rng.integers(1, 8, 300) / 8
    x = np.concatenate([rng.uniform(-30, 0, 600), -(10 ** rng.uniform(-308, 0, 200)), beside_poles, far])
    expected = exact(x)
    assert np.max(np.abs(digamma(x) - expected) / np.maximum(1, np.abs(expected))) < 1e-14


def test_float32_is_within_one_ulp_beside_the_negative_roots():
    brackets = [(-k + 0.01, -k + 0.6) for k in range(1, 60)]
    roots = np.float32([mpmath.findroot(mpmath.digamma, ends, solver="anderson") for ends in brackets])
    x = np.concatenate([roots - np.spacing(roots), roots, roots + np.spacing(roots)]).astype(np.float64)
    np.testing.assert_array_max_ulp(np.float32(digamma(x)), np.float32(exact(x)), 1)


def test_poles_and_limits():
    x = np.array([0.0, 5e-324, -0.0, -5e-324, np.inf, -1, -12, -1e300, -np.inf, np.nan])
    np.testing.assert_array_equal(digamma(x), [-np.inf] * 2 + [np.inf] * 3 + [np.nan] * 5)


def test_empty():
    assert digamma(np.empty(0)).shape == (0,)
