"""Reductions along axes: their rounding, and their values over nothing."""

import math

import numpy as np
import pytest

import opwire
from opwire import run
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
