"""The kernels that work along axes, against NumPy: reductions, the softmax, standardizing and `top_k`."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest

import opwire as ow
from opwire_ops.kernels.lanes import LANES

# Rows and columns that are shorter than the lanes, as long, and longer, and lines of several pieces.
SHAPES = [(1,), (5, 3), (2, LANES), (3, LANES + 1, 2), (2, 1, 70, LANES + 3), (2, 5000), (4100, 3)]


def samples(shape, dtype):
    """Everyday values; values with many ties; and ones among which a few are special."""
    random = np.random.default_rng(0)
    plain = random.standard_normal(shape).astype(dtype)
    yield from (plain, np.round(plain))
    for special in [np.nan], [np.inf, -np.inf], [-np.inf]:
        yield np.where(random.random(shape) < 1 / max(shape), random.choice(special, shape), plain).astype(dtype)
    yield np.full(shape, -np.inf, dtype)


def axis_sets(rank):
    return [axes for count in range(1, rank + 1) for axes in itertools.combinations(range(rank), count)]


def on_both_backends(op):
    return ow.run(op, backend="numba"), ow.run(op, backend="numpy")


def assert_rounded_alike(got, expected):
    """Equal, but for the rare result that lies so near to a tie that the order of a float64 sum decides it."""
    np.testing.assert_allclose(got, expected, rtol=2**-23, atol=1e-14, strict=True)
    assert np.count_nonzero((got != expected) & (got == got)) <= got.size // 1000


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_extremes_and_their_positions(shape, dtype):
    for op, axes in itertools.product((ow.ReduceMax, ow.ReduceMin, ow.ArgMax, ow.ArgMin), axis_sets(len(shape))):
        for x in samples(shape, dtype):
            np.testing.assert_array_equal(*on_both_backends(op(x, axes)), strict=True)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sums_and_norms(shape):
    sums = (ow.ReduceSum, ow.ReduceMean, ow.ReduceNorm1, ow.ReduceNorm2, ow.ReduceSqNorm)
    for op, axes in itertools.product(sums, axis_sets(len(shape))):
        for x in samples(shape, "float32"):
            assert_rounded_alike(*on_both_backends(op(x, axes)))


@pytest.mark.parametrize("shape", [(-1,), (-1, 2), (-1, 100)])
def test_a_long_float64_sum_is_nearly_exact(shape):
    x = np.random.default_rng(0).random(400_000).reshape(shape)
    exact = [math.fsum(column) for column in x.reshape(len(x), -1).T]
    np.testing.assert_allclose(ow.run(ow.ReduceSum(x, 0)).ravel(), exact, rtol=2e-15)


@pytest.mark.parametrize("shape", [*SHAPES, (70_000,)], ids=str)
def test_softmax_and_its_logarithm(shape):
    for op, axis in itertools.product((ow.Softmax, ow.LogSoftmax), range(len(shape))):
        for x in samples(shape, "float32"):
            assert_rounded_alike(*on_both_backends(op(x * 20, axis)))


@pytest.mark.parametrize("shape", SHAPES[1:], ids=str)
def test_standardizing(shape):
    random = np.random.default_rng(1)
    for axes, channels_first in itertools.product(axis_sets(len(shape)), (True, False)):
        # A line of two values gives bias + gain and bias - gain, which these keep from being ties or zero.
        whole, bias = random.integers(-99, 99, (2, shape[1 if channels_first else -1])).astype(np.float32)
        gain = whole + 0.5
        for x in samples(shape, "float32"):
            assert_rounded_alike(*on_both_backends(ow.LayerNorm(x, gain, bias, axes, channels_first)))
        x = random.standard_normal(shape, np.float32)
        assert_rounded_alike(*on_both_backends(ow.LayerNorm(x, gain, None, axes, channels_first)))
        assert_rounded_alike(*on_both_backends(ow.Standardize(x, axes)))


def test_a_value_at_the_mean_standardizes_to_a_positive_zero():
    x = np.float32([[-0.0, -0.0, -0.0], [-1, -0.0, 1], [5, 5, 5]])
    for op in ow.Standardize(x), ow.Standardize(x.T, [0]):
        got, expected = on_both_backends(op)
        assert got.tobytes() == expected.tobytes()


def exact_softmax(xs):
    total = mp.fsum(map(mp.exp, xs))
    return [mp.exp(x) / total for x in xs]


def exact_standardized(xs):
    mean = mp.fsum(xs) / len(xs)
    deviation = mp.sqrt(mp.fsum((x - mean) ** 2 for x in xs) / len(xs))
    return [(x - mean) / deviation if deviation else 0 for x in xs]


@pytest.mark.parametrize(
    ("center", "spread"), [(0, 1), (0, 40), (1e6, 1), (-3e4, 0.01), (0, 1e-42), (0, 3e37), (0.1, 0), (3e38, 0)]
)
def test_normalizing_is_correctly_rounded(center, spread):
    x = (center + spread * np.random.default_rng(2).standard_normal(75)).astype(np.float32)
    with mp.workprec(400):
        xs = list(map(mp.mpf, x.tolist()))
        shares = exact_softmax(xs)
        exact = {ow.Softmax: shares, ow.LogSoftmax: map(mp.log, shares), ow.Standardize: exact_standardized(xs)}
        for op, values in exact.items():
            expected = np.array(list(map(float, values))).astype(np.float32)
            np.testing.assert_array_equal(ow.run(op(x), backend="numba"), expected, err_msg=op.op_name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [*SHAPES, (2, 270_001)], ids=str)
def test_top_k(shape, dtype):
    mostly_nan = np.where(np.arange(shape[-1]) % (shape[-1] // 3 + 1), np.nan, np.ones(shape)).astype(dtype)
    ascending = np.arange(math.prod(shape), dtype=dtype).reshape(shape)
    for x in *samples(shape, dtype), mostly_nan, ascending:
        for k in {min(k, shape[-1]) for k in (1, 7, 32, 200)}:
            for got, expected in zip(*on_both_backends(ow.TopK(x, k)), strict=True):
                np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1000), (1000, -1)])
def test_the_thread_count_changes_no_bit(shape, thread_count):
    x = np.random.default_rng(3).standard_normal(2_000_000).reshape(shape)
    narrow, results = x.astype(np.float32), []
    for count in 1, 5:
        thread_count(count)
        along = [op(narrow, 0) for op in (ow.Softmax, ow.Standardize, ow.ArgMax)]
        results.append([each.tobytes() for each in ow.run([ow.ReduceSum(x, 0), ow.TopK(narrow, 9)[1], *along])])
    assert results[0] == results[1]
