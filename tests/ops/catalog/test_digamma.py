"""Digamma's stated accuracy, against mpmath, on both backends."""

import math
from functools import cache

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire_ops.core import dtypes
from tests.support.samples import assert_same, rounded

ROOT = 1.4616321449683623
random = np.random.default_rng(1)


def exact(values):
    def one(x):
        return mpmath.digamma(x) if x > 0 else mpmath.digamma(1 - x) - mpmath.pi * mpmath.cospi(x) / mpmath.sinpi(x)

    with mpmath.workdps(45):
        return [one(mpmath.mpf(float(x))) for x in values]


def errors(x, backend):
    """Each result's distance from the true value, and that value."""
    got, true = opwire.run(opwire.Digamma(x), backend=backend), exact(x)
    with mpmath.workdps(45):
        return np.array([float(abs(float(a) - b)) for a, b in zip(got, true, strict=True)]), np.array(true, float)


def neighbours(x, dtype, count):
    x = np.array(x, dtype)[..., None]
    return (x + np.arange(-count, count + 1, dtype=dtype) * np.spacing(x)).ravel()


@cache
def negative_roots():
    """The float32 nearest to the one at -66.7959 has a digamma of only 7e-9."""
    guesses = [-n + math.atan(math.pi / math.log(n + 0.5)) / math.pi for n in (*range(1, 150), 1000, 54321)]
    return [float(mpmath.findroot(lambda x: exact([x])[0], (x, x + 1e-3), verify=False)) for x in guesses]


def off_poles(x):
    return x[(x > 0) | (x != np.rint(x))]


def test_float64_for_positive_x(backend):
    near_root = ROOT + np.outer([1, -1], 10.0 ** random.uniform(-15, 0, 200)).ravel()
    spread = 10.0 ** random.uniform(-307, 308, 300)
    x = np.concatenate([random.uniform(0, 12, 1500), near_root, neighbours(ROOT, float, 8), spread, [1.79e308, 6e-309]])
    error, true = errors(x, backend)
    assert np.all(error <= 2e-15 * np.abs(true))


def test_float64_for_negative_x(backend):
    near_poles = -random.integers(1, 500, 200) + random.choice([1, -1], 200) * 10.0 ** random.uniform(-13, -1, 200)
    spread = -(10.0 ** random.uniform(-307, 15.5, 400))
    x = off_poles(np.concatenate([-random.uniform(0, 50, 500), near_poles, spread, negative_roots(), [0.5 - 2**52]]))
    error, true = errors(x, backend)
    assert np.all(error <= 1e-13 * np.maximum(1, np.abs(true)))


def test_float32_is_within_one_ulp(backend):
    spread = random.choice([1, -1], 1000) * 10.0 ** random.uniform(-38, 38, 1000)
    near_roots = neighbours([ROOT, *negative_roots()], np.float32, 3)
    x = off_poles(np.concatenate([random.uniform(-30, 50, 1000), spread, near_roots]).astype(np.float32))
    error, true = errors(x, backend)
    assert np.all(error <= np.spacing(np.abs(true).astype(np.float32)))


@given(st.floats(min_value=1e-300, max_value=1e300))
def test_any_positive_float64(backend, x):
    (error,), (true,) = errors(np.array([x]), backend)
    assert error <= 2e-15 * abs(true)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_is_the_rounded_float64_result(dtype, backend):
    x = np.arange(2**16, dtype=np.uint16).view(dtypes.NUMPY[dtype])
    with np.errstate(invalid="ignore"):
        wide = opwire.run(opwire.Digamma(x.astype(float)), backend=backend)
    assert_same(opwire.run(opwire.Digamma(x), backend=backend), rounded(wide, dtype))


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_poles(dtype, backend):
    inf, nan = math.inf, math.nan
    x = rounded([0.0, -0.0, inf, -inf, nan, -1, -96, dtypes.finite_range(dtype)[0]], dtype)
    assert_same(
        opwire.run(opwire.Digamma(x), backend=backend), rounded([-inf, inf, inf, nan, nan, nan, nan, nan], dtype)
    )


def test_overflow_beside_zero(backend):
    assert opwire.run(opwire.Digamma([5e-324, -5e-324]), backend=backend).tolist() == [-math.inf, math.inf]


def test_a_value_does_not_depend_on_its_place_or_neighbours(backend):
    x = random.uniform(-5, 20, 3000)
    together = opwire.run(opwire.Digamma(x), backend=backend)
    assert_same(opwire.run(opwire.Digamma(x[x > 0]), backend=backend), together[x > 0])
    assert [opwire.run(opwire.Digamma(value), backend=backend) for value in x[:50]] == list(together[:50])
