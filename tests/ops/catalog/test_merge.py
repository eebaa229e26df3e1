"""Merges against plain loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire_ops.core import dtypes
from tests.support.loops import DTYPES, SHAPES, by_segment, stored, values
from tests.support.samples import assert_same


@given(st.data(), DTYPES, SHAPES, st.integers(1, 10))
def test_merges(backend, data, dtype, shape, count):
    stack = values(data.draw, dtype, (count, *shape))
    inputs, ids = [np.array(x) for x in stack], np.zeros(count, int)
    for op, how in (opwire.MergeAddOp, "sum"), (opwire.MergeAvg, "mean"), (opwire.MergeMax, "max"):
        expected = stored(by_segment(how, stack, ids, 1, 0), dtypes.real(dtype) if how == "mean" else dtype)
        assert_same(opwire.run(op(*inputs), backend=backend), expected.reshape(shape))
    first = np.argmax(stack.astype(float) if dtype == "bfloat16" else stack, 0)
    assert_same(opwire.run(opwire.MergeMaxIndex(*inputs, dtype=10), backend=backend), np.array(first))
