"""Elementwise ops on one tensor, at the edges where NumPy overflows or is undefined."""

import math

import numpy as np
import pytest

import opwire
from opwire import run
from opwire_ops.core import dtypes
from tests.support.samples import assert_same, rounded

floats = pytest.mark.parametrize("dtype", dtypes.FLOATS)


@floats
def test_sigmoid_and_softplus_and_their_gradients_stay_finite(dtype):
    low, high = dtypes.finite_range(dtype)
    x = rounded([low, -800, 0, 800, high], dtype)
    sigmoid, softplus = opwire.Sigmoid(x), opwire.Softplus(x)
    assert_same(run(sigmoid), rounded([0, 0, 0.5, 1, 1], dtype))
    assert_same(run(softplus), rounded([0, 0, math.log(2), 800, high], dtype))
    assert_same(run(opwire.grad(sigmoid, x)), rounded([0, 0, 0.25, 0, 0], dtype))
    assert_same(run(opwire.grad(softplus, x)), rounded([0, 0, 0.5, 1, 1], dtype))


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_cast_to_an_integer_truncates_and_saturates(dtype):
    low, high = dtypes.finite_range(dtype)
    x = [math.nan, math.inf, -math.inf, 1e30, float(high) + 1, 2.9, -0.9]
    assert run(opwire.Cast(x, dtype)).tolist() == [0, high, low, high, high, 2, 0]


def test_cast_between_every_pair_of_dtypes():
    for source in dtypes.ALL:
        for target in dtypes.ALL:
            x = np.array([0, 1], dtypes.NUMPY[source])
            assert_same(run(opwire.Cast(x, target)), np.array([0, 1], dtypes.NUMPY[target]))


def test_no_gradient_passes_a_stop_even_to_an_op_that_has_none():
    x = np.array([3.0, 5.0])
    y = x * opwire.StopGradient(opwire.Floordiv(x, 2))
    assert_same(run(y), np.array([3.0, 10.0]))
    assert_same(run(opwire.grad(y, x)), np.array([1.0, 2.0]))


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_rounding_leaves_integers_as_they_are(dtype):
    x = np.array(dtypes.finite_range(dtype), dtype)
    for op in opwire.Floor, opwire.Ceil, opwire.Round, opwire.Rint:
        assert_same(run(op(x)), x)


def test_round_keeps_floats_that_are_whole_already():
    x = np.array([2.0**52 + 1, -(2.0**53) + 1, 1e308, math.inf, math.nan])
    assert_same(run(opwire.Round(x)), x)


@floats
def test_check_numerics_names_the_first_bad_value(dtype):
    x = rounded([[1, 2], [-math.inf, math.nan]], dtype)
    with pytest.raises(opwire.InvalidArgument, match=r"check_numerics: the loss: x\[1, 0\] = -inf is not finite"):
        run(opwire.build("check_numerics", [x], s_args=["the loss"]))
    with pytest.raises(opwire.InvalidArgument, match="check_numerics: x = nan is not finite"):
        run(opwire.CheckNumerics(x[1, 1]))


@floats
@pytest.mark.parametrize(("op", "slope"), [(opwire.Sqrt, 0.25), (opwire.Rsqrt, -1 / 16), (opwire.Reciprocal, -1 / 16)])
def test_a_discarded_root_or_reciprocal_gives_no_gradient(op, slope, dtype):
    x = rounded([0, -1, 4, 0], dtype)
    kept = opwire.Select([False, False, True, True], op(x), 0)
    assert_same(run(opwire.grad(kept, x)), rounded([0, 0, slope, slope * math.inf], dtype))
