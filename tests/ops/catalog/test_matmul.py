"""The matrix product against NumPy's."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opwire
from opwire import run
from tests.support.samples import assert_same


@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0), st.tuples(*[st.booleans()] * 3))
def test_matmul(shapes, flags):
    x, y = (np.arange(math.prod(shape)).reshape(shape) for shape in shapes.input_shapes)
    tx, ty, tz = flags
    expected = np.asarray(3 * (x @ y))
    op = opwire.Matmul(x.mT if tx and x.ndim > 1 else x, y.mT if ty and y.ndim > 1 else y, tx, ty, tz, alpha=3)
    expected = expected.mT if tz and min(x.ndim, y.ndim) > 1 else expected
    assert_same(run(op), expected)
    assert op.infer()[0].shape == expected.shape
