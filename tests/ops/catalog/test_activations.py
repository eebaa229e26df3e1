"""The activations at infinities, on integers, and with ND4J's arguments."""

import math

import numpy as np
import pytest

import opwire as ow
from opwire import grad, run
from opwire_ops.core import dtypes
from opwire_ops.graph import registry
from tests.support.samples import assert_same, rounded

ACTIVATIONS = [op for op in registry.all_ops() if op.schema["family"] == "activations" and op is not ow.Prelu]


@pytest.mark.parametrize("op", ACTIVATIONS, ids=lambda op: op.op_name)
def test_only_nan_gives_nan_and_gradients_stay_finite(op):
    for dtype in dtypes.FLOATS:
        x = rounded([-math.inf, *dtypes.finite_range(dtype), -900, 0, 900, math.inf], dtype)
        y, slope, of_nan = run([op(x), grad(op(x), x), op(rounded(math.nan, dtype))])
        assert not np.isnan(y).any()
        assert np.isfinite(slope).all()
        assert np.isnan(of_nan)


@pytest.mark.parametrize(("op", "distance"), [(ow.Gelu, 0.021), (ow.PreciseGelu, 0.0005)])
def test_gelus_are_as_near_to_the_true_one_as_they_say(op, distance):
    x = np.linspace(-8, 8, 1001)
    assert distance * 0.9 < run(ow.ReduceMax(ow.Abs(op(x) - x * ow.Erfc(-x / math.sqrt(2)) / 2))) < distance


def test_a_threshold_is_rounded_for_floats_and_exact_for_integers():
    assert run(ow.ThresholdedRelu(np.float32([0.1]), 0.1)).tolist() == [0]
    x = np.int8([-128, -2, -1, 127])
    assert_same(run(ow.ThresholdedRelu(x, -1.5)), np.int8([0, 0, -1, 127]))
    assert_same(run(ow.ThresholdedRelu(x, -1e300)), x)
    assert run(ow.ThresholdedRelu([2**60, 2**60 + 1], 2**60)).tolist() == [0, 2**60 + 1]


def test_nd4js_descriptors():
    x = np.array([[[-2.0, 8], [-4, 1]]])
    assert run(ow.build("relu6", [x], t_args=[-3])).tolist() == [[[-2, 6], [-3, 1]]]
    assert run(ow.build("leakyrelu", [x], t_args=[0.5])).tolist() == [[[-1, 8], [-2, 1]]]
    assert run(ow.build("prelu", [x, [2, 3]], i_args=[2])).tolist() == [[[-4, 8], [-12, 1]]]


@pytest.mark.parametrize(
    ("alpha", "shared_axes", "message"),
    [
        ([1, 2], (), r"prelu: alpha has shape \[2\], but x of shape \[2, 3, 4\] needs .* \[3, 4\]"),
        (1, [0], r"prelu: shared_axes = \[0\] has the batch's axis"),
        (1, [3], r"prelu: .*3"),
    ],
)
def test_prelu_refuses_slopes_that_do_not_fit(alpha, shared_axes, message):
    with pytest.raises((ow.ShapeMismatch, ow.InvalidArgument), match=message):
        run(ow.Prelu(np.ones((2, 3, 4)), alpha, shared_axes))
