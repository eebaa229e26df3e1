"""The ordering ops against Python's sort and dict."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire import build, grad, run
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


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_sorts_put_ties_by_index_and_nan_last(dtype, descending):
    if dtype in dtypes.FLOATS:
        pool = rounded([math.nan, -math.inf, math.inf, -0.0, 0, 1, -2], dtype)
    else:
        pool = np.array([0, 1, *(() if dtype == "bool" else dtypes.finite_range(dtype))], dtype)
    x = pool[np.random.default_rng(0).integers(len(pool), size=300)]
    values, sign = x.tolist(), -1 if descending else 1
    order = sorted(range(len(x)), key=lambda i: (1, 0) if math.isnan(values[i]) else (0, sign * values[i]))
    assert run(opwire.ArgSort(x, descending=descending)).tolist() == order
    np.testing.assert_array_equal(run(opwire.Sort(x, descending=descending)).tolist(), x[order].tolist())


def test_gradients_at_equal_values():
    x = np.array([5.0, 0, 5, 3])
    assert run(grad(opwire.Sort(x), x, [1, 2, 3, 4])).tolist() == [3, 1, 4, 2]
    assert run(grad(opwire.UniqueWithCounts(x)[0], x, [1, 2, 3])).tolist() == [0.5, 2, 0.5, 3]
    assert run(grad(opwire.ListDiff(x, [0])[0], x, [1, 2, 3])).tolist() == [1, 0, 2, 3]


def test_in_top_k_gives_a_tie_to_the_lower_index():
    assert run(opwire.InTopK(np.ones((3, 3)), [0, 1, 2], 2)).tolist() == [True, True, False]


def test_listdiff_keeps_nan_and_takes_both_zeros_as_one():
    assert run(opwire.ListDiff([math.nan, -0.0, 7], [math.nan, 0]))[1].tolist() == [0, 2]


def test_descriptors_as_nd4j_sends_them():
    x = [[1, 7, 4]]
    assert run(build("nth_element", [x, [0]], i_args=[1])).tolist() == [7]
    assert run([build("in_top_k", [x, [2]], i_args=[2]), build("in_top_k", [x, [2], 1])]) == [[True], [False]]


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (opwire.Sort(1), "x has shape [], expected rank 1 or more"),
        (opwire.ArgSort([1], 1), "axis 1 is out of range for rank 1"),
        (opwire.NthElement([1, 2], 2), "n = 2 is out of range for the 2 values"),
        (opwire.NthElement([1, 2], opwire.Neg(1)), "n = -1 is negative"),
        (opwire.InTopK([1, 2], [0], 1), "predictions has shape [2], expected [?, ?]"),
        (opwire.InTopK([[1, 2]], [0, 1], 1), "targets has shape [2], expected [1]"),
        (opwire.InTopK([[1, 2]], [0], -1), "k = -1 is negative"),
        (opwire.ListDiff([1], [[1]]), "y has shape [1, 1], expected [?]"),
    ],
)
def test_refusals(op, message):
    with pytest.raises(opwire.OpwireError) as caught:
        run(op)
    assert op.op_name in str(caught.value)
    assert message in str(caught.value)
