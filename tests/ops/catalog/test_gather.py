"""Gathers against NumPy's indexing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire_ops.core import dtypes
from tests.support.loops import SHAPES, TABLES, indices_within, tuples_within, values
from tests.support.samples import assert_same


@given(st.data(), st.sampled_from(dtypes.ALL), SHAPES, TABLES, SHAPES, st.integers(0, 3))
def test_gather_nd(backend, data, dtype, batch, shape, each, depth):
    table, tuples = values(data.draw, dtype, batch + shape), tuples_within(data.draw, shape[:depth], batch + each)
    expected = np.empty(batch + each + shape[depth:], table.dtype)
    for where in np.ndindex(batch + each):
        expected[where] = table[(*where[: len(batch)], *tuples[where])]
    assert_same(opwire.run(opwire.GatherNd(table, tuples, len(batch)), backend=backend), expected)


@given(st.data(), st.sampled_from(dtypes.ALL), TABLES, SHAPES)
def test_gather(backend, data, dtype, shape, each):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    table, indices = values(data.draw, dtype, shape), indices_within(data.draw, -shape[axis], shape[axis] - 1, each)
    expected = np.asarray(np.take(table, indices.astype(int), axis))
    assert_same(opwire.run(opwire.Gather(table, indices, axis), backend=backend), expected)
