"""Reductions, running totals and counts: hard values, ND4J's descriptors and refusals."""

import math

import numpy as np
import pytest

import opwire
from opwire import Placeholder, build, grad, run
from opwire_ops.core import dtypes
from tests.support.samples import assert_same, rounded

floats = pytest.mark.parametrize("dtype", dtypes.FLOATS)


@floats
def test_sums_round_once(dtype):
    big = 2.0 ** {"float16": 12, "bfloat16": 9, "float32": 25, "float64": 30}[dtype]
    x = rounded([big] + [1] * 400, dtype)
    assert_same(run(opwire.ReduceSum(x)), rounded(big + 400, dtype))
    assert_same(run(opwire.SumTo(x, [1])), rounded([big + 400], dtype))
    assert_same(run(opwire.ReduceMean(x)), rounded((big + 400) / 401, dtype))


def test_reductions_of_nothing():
    nothing = np.ones((2, 0), np.float32)
    assert run(opwire.ReduceSum(nothing, 1)).tolist() == [0, 0]
    assert np.isnan(run(opwire.ReduceMean(nothing)))
    assert run(opwire.ReduceMax(nothing)) == -math.inf
    expected = {"ReduceMin": math.inf, "ReduceProd": 1, "All": True, "Any": False, "ReduceLogSumExp": -math.inf}
    expected |= dict.fromkeys(["ReduceNorm1", "ReduceNorm2", "ReduceNormMax", "ReduceSqNorm"], 0)
    expected |= dict.fromkeys(["ReduceVariance", "ReduceStdev", "ZeroFraction"], math.nan)
    np.testing.assert_equal({name: run(getattr(opwire, name)(nothing)).item() for name in expected}, expected)


@floats
def test_nan_propagates(dtype):
    x = rounded([1, math.nan, 0, math.nan, math.inf], dtype)
    names = "Min", "Prod", "Norm1", "Norm2", "NormMax", "SqNorm", "Variance", "Stdev", "LogSumExp"
    ops = [getattr(opwire, f"Reduce{name}")(x) for name in names] + [opwire.Percentile(x, q=0), opwire.ClipByNorm(x, 1)]
    assert all(np.isnan(result).all() for result in run(ops))
    assert run([opwire.ArgMax(x), opwire.ArgMin(x)]) == [1, 1]


def test_integers_are_exact_or_wrap():
    assert run(opwire.CumSum(np.array([2**63, 1, 2**63], np.uint64))).tolist() == [2**63, 2**63 + 1, 1]
    assert run(opwire.ReduceProd(np.array([3**20, 3**19]))) == 3**39
    assert run(opwire.Percentile(np.array([2**62 + 1, 0, 2**62 + 3]))) == 2**62 + 1
    assert run(opwire.ReduceNorm1(np.array([-128, -128], np.int8))) == 256
    assert run(opwire.BinCount([0, 0], [2**62, 1])).tolist() == [2**62 + 1]


@pytest.mark.parametrize("scale", [2.0**-1060, 2.0**-600, 2.0**600, 2.0**1020])
def test_norms_neither_overflow_nor_vanish(scale):
    x = np.array([3, -4]) * scale
    assert run([opwire.ReduceNorm2(x), opwire.ReduceStdev(x)]) == pytest.approx(
        [5 * scale, 3.5 * scale], abs=0, rel=1e-15
    )
    assert run(grad(opwire.ReduceNorm2(x), x)).tolist() == [0.6, -0.8]
    assert run(opwire.ClipByNorm(x, 2.5 * scale)) == pytest.approx(x / 2, abs=0, rel=1e-15)


def test_equal_values_have_no_spread():
    for x in np.full(3, 0.1), np.array([7.0]):
        stdev = opwire.ReduceStdev(x, bias_corrected=True)
        assert run(stdev) == 0
        assert not run(grad(stdev, x)).any()


def test_logsumexp_of_huge_and_masked_rows():
    x = np.array([[1e300, 1e300], [-1000, -math.inf], [-math.inf, -math.inf], [math.inf, 1000]])
    y = opwire.ReduceLogSumExp(x, 1)
    assert run(y).tolist() == [1e300, -1000, -math.inf, math.inf]
    np.testing.assert_equal(run(grad(y, x)), [[0.5, 0.5], [1, 0], [0, 0], [math.nan, 0]])


def test_second_derivatives_of_a_product_at_two_zeros():
    x = np.array([0.0, 3, 0])
    slope = grad(opwire.CumProd(x), x)  # of a + ab + abc
    assert [run(grad(slope, x, row)).tolist() for row in np.eye(3)] == [[0, 1, 3], [1, 0, 0], [3, 0, 0]]


def test_a_percentile_is_exact_at_whole_positions_and_lower_at_halves():
    x = np.arange(1001)
    for q, expected in (99.9, 999), (0.1, 1), (70, 700):
        assert run([opwire.Percentile(x, q=q, interpolation=way) for way in range(3)]) == [expected] * 3
    assert run([opwire.Percentile(x[:2]), opwire.Percentile(x[:4])]) == [0, 1]


def test_a_histogram_over_a_huge_range():
    x = [-math.inf, 1e307, 9e307, math.inf]
    assert run(opwire.HistogramFixedWidth(x, [0, 1e308], 4)).tolist() == [2, 0, 0, 2]


def test_counts_of_computed_values_have_gradients():
    ids, weights = Placeholder("ids", "uint8", (None,)), np.ones(3)
    feeds, seed = {"ids": np.array([255, 0, 255], np.uint8)}, np.arange(256.0)
    assert run(grad(opwire.BinCount(ids, weights), weights, seed), feeds=feeds).tolist() == [255, 0, 255]
    matrix = opwire.ConfusionMatrix(ids, ids, weights)
    assert run(grad(matrix, weights, np.diag(seed)), feeds=feeds).tolist() == [255, 0, 255]


X = [[1, 5, 0], [4, 2, 9]]


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "expected"),
    [
        ("argmax", [X], {"i_args": [1], "b_args": [True], "d_args": ["INT"]}, np.int32([[1], [2]])),
        ("argmin", [X, [0]], {}, [0, 1, 0]),
        ("argmax", [X], {"i_args": [2**31 - 1]}, 5),
        ("any", [X, [2**31 - 1]], {}, True),
        ("reduce_normmax", [X, -1], {"t_args": [1.0]}, [[5.0], [9.0]]),
        ("reduce_variance", [X], {"i_args": [0], "t_args": [0.0, 1.0]}, [4.5, 4.5, 40.5]),
        ("reduce_variance", [X, [0]], {"b_args": [True, True]}, [[4.5, 4.5, 40.5]]),
        ("reduce_logsumexp", [[3]], {"t_args": [1.0]}, [3.0]),
        ("cumsum", [X], {"i_args": [0, 0]}, [[1, 6, 6], [10, 12, 21]]),
        ("cumsum", [X, 0], {"i_args": [1, 0]}, [[0, 0, 0], [1, 5, 0]]),
        ("cumprod", [X], {"i_args": [0, 1, -1]}, [[0, 0, 0], [72, 18, 9]]),
        ("percentile", [X], {"i_args": [1], "t_args": [60.0, 1.0, 1.0]}, [[5], [9]]),
        ("clipbynorm", [[[0, 8]]], {"i_args": [1], "t_args": [2.0]}, [[0.0, 2.0]]),
        ("bincount", [[1, 1, 7]], {"i_args": [0, 3, 5]}, np.float32([0, 2, 0])),
        ("bincount", [[1, 1], 0.25], {"i_args": [3]}, [0, 0.5, 0]),
        ("bincount", [[1, 1], 3, 9], {}, np.int32([0, 2, 0])),
        ("bincount", [[1, 1, 7], np.float32([]), 2, 2], {}, np.float32([0, 2])),
        ("confusion_matrix", [[0, 0], [1, 1]], {"i_args": [2], "d_args": ["INT"]}, np.int32([[0, 2], [0, 0]])),
        ("histogram_fixed_width", [X, [0, 7.5], 3], {}, [3, 1, 2]),
        ("histogram_fixed_width", [X, [0, 10]], {"i_args": [2]}, [4, 2]),
    ],
)
def test_descriptors_as_nd4j_sends_them(name, inputs, arguments, expected):
    assert_same(run(build(name, inputs, **arguments)), np.asarray(expected))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (opwire.ArgMax(np.ones((2, 0)), 1), "x of shape [2, 0] has no value to choose along axes [1]"),
        (opwire.ArgMin(np.ones(129), dtype="int8"), "dtype int8 cannot hold the positions of 129 values"),
        (opwire.ArgMin(X, dtype="float32"), "dtype is float32, expected an integer dtype"),
        (opwire.Percentile(np.ones(0)), "x of shape [0] has no value"),
        (opwire.Percentile(X, q=101), "q = 101.0 is out of range"),
        (opwire.Percentile(X, interpolation=3), "interpolation = 3, expected"),
        (opwire.CumSum(X, 2), "axis 2 is out of range for rank 2"),
        (opwire.ClipByNorm(X, -1), "clip_norm = -1.0 is negative"),
        (opwire.ClipByNorm(X, 1, axes=2), "axis 2 is out of range for rank 2"),
        (opwire.BinCount(opwire.Neg([[0, 3]])), "values[0, 1] = -3, expected 0 or more"),
        (opwire.BinCount([1], [1, 2]), "weights has shape [2], expected [1]"),
        (opwire.BinCount([1], max_length=-1), "max_length = -1 is negative"),
        (opwire.BinCount([1], dtype="bool"), "dtype is bool"),
        (opwire.BinCount([2**50]), "over the limit"),
        (opwire.BinCount(opwire.Neg([-(2**50)])), "over the limit"),
        (opwire.BinCount([2**64 - 1]), f"ask for {2**64} bins"),
        (opwire.ConfusionMatrix([0], [2], num_classes=2), "predictions[0] = 2, expected less than num_classes = 2"),
        (opwire.ConfusionMatrix([0], [0, 1]), "predictions has shape [2], expected [1]"),
        (opwire.ConfusionMatrix([0], [2**25]), "over the limit"),
        (opwire.ConfusionMatrix([0], [2**32 - 1]), f"of {2**32} classes"),
        (opwire.HistogramFixedWidth(X, [1, 1]), "value_range = [1.0, 1.0] must rise"),
        (opwire.HistogramFixedWidth(X, [1]), "value_range has shape [1], expected [2]"),
        (opwire.HistogramFixedWidth(X, [0, 1], 0), "nbins = 0, expected 1 or more"),
        (opwire.HistogramFixedWidth(X, [0, 1], 2**50), "over the limit"),
        (opwire.HistogramFixedWidth([0, math.nan], [0, 1]), "x[1] = nan, expected a number"),
    ],
)
def test_refusals(op, message):
    with pytest.raises(opwire.OpwireError) as caught:
        run(op)
    assert op.op_name in str(caught.value)
    assert message in str(caught.value)
