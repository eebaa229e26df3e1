"""Elementwise ops, where NumPy's dtypes do not all behave alike."""

import math
from fractions import Fraction

import numpy as np
import pytest

import opwire
from opwire import run
from opwire_ops.core import dtypes
from tests.support.samples import assert_same, rounded, wrapped

floats = pytest.mark.parametrize("dtype", dtypes.FLOATS)


@floats
def test_nan_propagates_through_every_max(dtype):
    x, other = rounded([1, math.nan, 2], dtype), rounded([3, 3, 3], dtype)
    for op in opwire.Maximum(x, other), opwire.Maximum(other, x), opwire.Minimum(x, other), opwire.Relu(x):
        assert np.isnan(run(op)).tolist() == [False, True, False]
    assert np.isnan(run(opwire.ReduceMax(x)))


def truncated(x, y):
    return int(Fraction(x, y)) if y else 0


def power(x, y):
    return pow(x, y, 2**64) if y >= 0 else pow(x, -y) if abs(x) == 1 else 0


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_integers_are_exact_and_wrap(dtype):
    low, high = dtypes.finite_range(dtype)
    values = [value for value in (low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, high - 1, high) if value >= low]
    array = np.array(values, dtype)
    for op, function in {
        opwire.Pow: power,
        opwire.TruncateDiv: truncated,
        opwire.FloorMod: lambda x, y: x % y if y else 0,
        opwire.Mod: lambda x, y: x - y * truncated(x, y) if y else 0,
        opwire.SquaredSubtract: lambda x, y: (x - y) ** 2,
    }.items():
        assert_same(run(op(array[:, None], array)), wrapped([[function(x, y) for y in values] for x in values], dtype))


def test_float_quotients_and_remainders_are_those_of_the_exact_values():
    x, y = [1, -1, 5, 1, math.inf, -3], [0.1, 0.1, 1.5, 0, -2, math.inf]
    assert run(opwire.TruncateDiv(x, y)).tolist() == [9, -9, 3, math.inf, -math.inf, 0]
    assert run(opwire.Mod(1, 0.1)) == float(1 - 9 * Fraction(0.1))


def test_pow_has_finite_gradients_at_zero_and_for_a_negative_base():
    x, y = np.array([0.0, 0, 0, 5e-324]), np.array([0.0, 1, 2, 0])
    of_x, of_y = run(opwire.grad(opwire.Pow(x, y), [x, y]))
    assert (of_x.tolist(), of_y.tolist()) == ([0, 1, 0, 0], [0, 0, 0, math.log(5e-324)])
    x = np.array([-3.0, 0])
    slope = opwire.grad(opwire.Pow(x, 2), x)
    assert (run(slope).tolist(), run(opwire.grad(slope, x)).tolist()) == ([-6, 0], [2, 2])


def test_divide_no_nan_stops_even_an_infinite_gradient():
    x, y = np.array([1, math.nan, math.inf]), np.zeros(3)
    root = opwire.Sqrt(opwire.DivideNoNan(x, y))
    assert not np.any(run([root, *opwire.grad(root, [x, y])]))


def test_a_clip_passes_the_whole_gradient_at_its_bounds_even_if_they_are_equal():
    x, low, high = np.array([0.0, 1, 2, 3]), np.array([1.0, 1, 2, 1]), np.array(2.0)
    gradients = run(opwire.grad(opwire.ClipByValue(x, low, high), [x, low, high]))
    assert [gradient.tolist() for gradient in gradients] == [[0, 1, 1, 0], [1, 0, 0, 0], 1]


def test_a_clip_refuses_crossed_bounds():
    with pytest.raises(opwire.InvalidArgument, match="clipbyvalue: low = 5 is greater than high = 4"):
        run(opwire.ClipByValue(1, [[0], [5]], [9, 4]))


def test_bounds_and_a_power_may_come_as_t_args():
    for dtype in "int32", "float32":
        x = np.array([1, 4, 9], dtype)
        assert_same(run(opwire.build("ClipByValue", [x], t_args=[2.0, 6.0])), np.array([2, 4, 6], dtype))
        assert_same(run(opwire.build("pow", [x], t_args=[2.0])), x * x)
    assert run(opwire.build("clipbyvalue", [[-1.0, 9]], t_args=[0, math.inf])).tolist() == [0, 9]
