"""Elementwise ops, where NumPy's dtypes do not all behave alike."""

import math

import numpy as np
import pytest

import opwire
from opwire import run
from opwire_ops.core import dtypes
from tests.support.samples import rounded

floats = pytest.mark.parametrize("dtype", dtypes.FLOATS)


@floats
def test_nan_propagates_through_every_max(dtype):
    x, other = rounded([1, math.nan, 2], dtype), rounded([3, 3, 3], dtype)
    for op in opwire.Maximum(x, other), opwire.Maximum(other, x), opwire.Minimum(x, other), opwire.Relu(x):
        assert np.isnan(run(op)).tolist() == [False, True, False]
    assert np.isnan(run(opwire.ReduceMax(x)))
