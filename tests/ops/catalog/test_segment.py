"""Segment reductions against plain loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire_ops.core import dtypes
from tests.support.loops import DTYPES, SHAPES, by_segment, indices_within, stored, values
from tests.support.samples import assert_same


@pytest.mark.parametrize("how", ["sum", "mean", "sqrt_n", "max", "min", "prod"])
@given(st.data(), DTYPES, SHAPES, SHAPES, st.integers(1, 4))
def test_unsorted_segments(how, backend, data, dtype, id_shape, row_shape, count):
    x, ids = values(data.draw, dtype, id_shape + row_shape), indices_within(data.draw, -2, count - 1, id_shape)
    low, high = dtypes.finite_range(dtype)
    expected = by_segment(how, x, ids, count, {"max": low, "min": high, "prod": 1}.get(how, 0))
    got = opwire.run(opwire.build(f"unsorted_segment_{how}", [x, ids], i_args=[count]), backend=backend)
    assert_same(got, stored(expected, dtypes.real(dtype) if how in ("mean", "sqrt_n") else dtype))


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min", "prod"])
@given(st.data(), DTYPES, st.integers(0, 6), SHAPES)
def test_sorted_segments(how, backend, data, dtype, length, row_shape):
    x, ids = values(data.draw, dtype, (length, *row_shape)), np.sort(indices_within(data.draw, 0, 4, length))
    expected = by_segment(how, x, ids, int(ids[-1]) + 1 if length else 0, int(how == "prod"))
    got = opwire.run(opwire.build(f"segment_{how}", [x, ids]), backend=backend)
    assert_same(got, stored(expected, dtypes.real(dtype) if how == "mean" else dtype))


@pytest.mark.parametrize("ids", [[1, 0], [-1, 0]])
def test_sorted_segments_refuse_other_ids_even_computed_ones(ids, backend):
    for given_ids in (ids, opwire.Add(ids, 0)):
        with pytest.raises(opwire.InvalidArgument, match="expected sorted ids"):
            opwire.run(opwire.SegmentSum([1.0, 2.0], given_ids), backend=backend)
