"""The matrix product against NumPy's."""

import math

import numpy as np
import pytest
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


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize("shapes", [[(700, 300), (300, 150)], [(150, 300), (300, 700)], [(2, 1, 90, 70), (9, 70, 200)]])
def test_a_product_that_is_cut_into_blocks(shapes, dtype, thread_count):
    x, y = (np.random.default_rng(0).integers(-9, 9, shape).astype(dtype) for shape in shapes)
    thread_count(3)
    assert_same(run(opwire.Matmul(x, y)), x @ y)
    assert_same(run(opwire.Matmul(x.mT, y.mT, transpose_x=1, transpose_y=1)), x @ y)


def test_an_overflow_is_no_warning_on_any_thread(thread_count):
    thread_count(3)
    x = np.full((2000, 200), 1e30, np.float32)
    assert np.isposinf(run(opwire.Matmul(x, x, transpose_y=1))).all()
