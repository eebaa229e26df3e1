"""`top_k` and `unique` against Python's sort and dict."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire import run
from opwire_ops.core import dtypes
from tests.support.samples import assert_same, rounded


@given(st.lists(st.sampled_from([0.0, 1.0, 2.0, math.nan, math.inf, -math.inf]), max_size=9), st.data())
def test_top_k_puts_ties_by_index_and_nan_last(values, data):
    k, dtype = data.draw(st.integers(0, len(values))), data.draw(st.sampled_from(dtypes.FLOATS))
    order = sorted(range(len(values)), key=lambda i: (1, 0) if math.isnan(values[i]) else (0, -values[i]))[:k]
    x = rounded([values, values], dtype)
    top, indices = run(opwire.TopK(x, k))
    assert indices.tolist() == [order, order]
    assert_same(top, x[:, order])


def test_top_k_at_the_ends_of_the_integers():
    assert run(opwire.TopK(np.array([-128, 127, 0], np.int8), 3))[1].tolist() == [1, 2, 0]
    assert run(opwire.TopK(np.array([0, 2**64 - 1, 2**64 - 2], np.uint64), 3))[1].tolist() == [1, 2, 0]


@given(st.lists(st.integers(-3, 3)))
def test_unique(values):
    distinct, positions = run(opwire.Unique(np.array(values, np.int32)))
    assert distinct.tolist() == list(dict.fromkeys(values))
    assert distinct[positions].tolist() == values
