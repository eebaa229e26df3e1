"""The glue ops against NumPy, and at the edges where NumPy is undefined or not what we promise."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opwire
from opwire import run
from opwire_ops import dtypes
from tests.support.samples import assert_same, rounded

floats = pytest.mark.parametrize("dtype", dtypes.FLOATS)


@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0), st.tuples(*[st.booleans()] * 3))
def test_matmul(shapes, flags):
    x, y = (np.arange(math.prod(shape)).reshape(shape) for shape in shapes.input_shapes)
    tx, ty, tz = flags
    expected = np.asarray(3 * (x @ y))
    op = opwire.Matmul(x.mT if tx and x.ndim > 1 else x, y.mT if ty and y.ndim > 1 else y, tx, ty, tz, alpha=3)
    expected = expected.mT if tz and min(x.ndim, y.ndim) > 1 else expected
    assert_same(run(op), expected)
    assert op.infer()[0].shape == expected.shape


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


@floats
def test_nan_propagates_through_every_max(dtype):
    x, other = rounded([1, math.nan, 2], dtype), rounded([3, 3, 3], dtype)
    for op in opwire.Maximum(x, other), opwire.Maximum(other, x), opwire.Minimum(x, other), opwire.Relu(x):
        assert np.isnan(run(op)).tolist() == [False, True, False]
    assert np.isnan(run(opwire.ReduceMax(x)))


@floats
def test_sums_round_once(dtype):
    big = 2.0 ** {"float16": 12, "bfloat16": 9, "float32": 25, "float64": 30}[dtype]
    x = rounded([big] + [1] * 400, dtype)
    assert_same(run(opwire.ReduceSum(x)), rounded(big + 400, dtype))
    assert_same(run(opwire.SumTo(x, [1])), rounded([big + 400], dtype))
    assert_same(run(opwire.ReduceMean(x)), rounded((big + 400) / 401, dtype))


@floats
def test_sigmoid_and_softplus_and_their_gradients_stay_finite(dtype):
    low, high = dtypes.finite_range(dtype)
    x = rounded([low, -800, 0, 800, high], dtype)
    sigmoid, softplus = opwire.Sigmoid(x), opwire.Softplus(x)
    assert_same(run(sigmoid), rounded([0, 0, 0.5, 1, 1], dtype))
    assert_same(run(softplus), rounded([0, 0, math.log(2), 800, high], dtype))
    assert_same(run(opwire.grad(sigmoid, x)), rounded([0, 0, 0.25, 0, 0], dtype))
    assert_same(run(opwire.grad(softplus, x)), rounded([0, 0, 0.5, 1, 1], dtype))


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_cast_to_an_integer_truncates_and_saturates(dtype):
    low, high = dtypes.finite_range(dtype)
    x = [math.nan, math.inf, -math.inf, 1e30, float(high) + 1, 2.9, -0.9]
    assert run(opwire.Cast(x, dtype)).tolist() == [0, high, low, high, high, 2, 0]


def test_cast_between_every_pair_of_dtypes():
    for source in dtypes.ALL:
        for target in dtypes.ALL:
            x = np.array([0, 1], dtypes.NUMPY[source])
            assert_same(run(opwire.Cast(x, target)), np.array([0, 1], dtypes.NUMPY[target]))


@given(*[st.integers(-128, 127)] * 3)
def test_integer_range(start, limit, delta):
    op = opwire.Range(np.int8(start), limit, delta or 1)
    assert run(op).tolist() == list(range(start, limit, delta or 1))


@pytest.mark.parametrize(
    ("bounds", "count"),
    [
        ((np.float32(0), 0.6, 0.1), 6),
        ((1, 1.3, 0.1), 3),
        ((0, 0.9, 0.3), 3),
        ((0, 1e-300, 1e300), 1),
        ((-1e308, 1e308, 1e308), 2),
        ((1.0, 0, -0.25), 4),
        ((1.0, 0, 0.25), 0),
        ((1.0, 1, 1), 0),
    ],
)
def test_a_float_range_stops_short_of_its_limit(bounds, count):
    assert len(run(opwire.Range(*bounds))) == count


def test_reductions_of_nothing():
    nothing = np.ones((2, 0), np.float32)
    assert run(opwire.ReduceSum(nothing, 1)).tolist() == [0, 0]
    assert np.isnan(run(opwire.ReduceMean(nothing)))
    assert run(opwire.ReduceMax(nothing)) == -math.inf


@pytest.mark.parametrize(
    ("op", "error"),
    [
        (opwire.Add([1, 2], [1, 2, 3]), opwire.ShapeMismatch),
        (opwire.Reshape([1, 2, 3], [2, -1]), opwire.ShapeMismatch),
        (opwire.Reshape([], [0, -1]), opwire.ShapeMismatch),
        (opwire.Reshape([1], [-1, -1]), opwire.InvalidArgument),
        (opwire.Reshape([1], [1] * 33), opwire.InvalidArgument),
        (opwire.ExpandDims(np.ones([1] * 32), 0), opwire.InvalidArgument),
        (opwire.Squeeze([1, 2], 0), opwire.ShapeMismatch),
        (opwire.Permute([[1]], [0]), opwire.InvalidArgument),
        (opwire.ReduceSum([[1]], [0, -2]), opwire.InvalidArgument),
        (opwire.ReduceSum([1], 1), opwire.InvalidArgument),
        (opwire.BroadcastTo([1, 2], [3]), opwire.ShapeMismatch),
        (opwire.BroadcastTo(1, [2**30, 2**30]), opwire.TooLarge),
        (opwire.Concat([[1]], [1]), opwire.ShapeMismatch),
        (opwire.Range(0, 1, 0), opwire.InvalidArgument),
        (opwire.Range(0, math.inf), opwire.InvalidArgument),
        (opwire.Range(-1e308, 1e308, 1e-300), opwire.TooLarge),
        (opwire.Matmul([[1, 2]], [[1, 2]]), opwire.ShapeMismatch),
        (opwire.Matmul([1], [1], alpha=0.5), opwire.DtypeMismatch),
        (opwire.Matmul([1.0], [1.0], beta=1), opwire.InvalidArgument),
        (opwire.TopK([1], 2), opwire.InvalidArgument),
        (opwire.Select(np.ones(1), 1, 2), opwire.DtypeMismatch),
    ],
    ids=repr,
)
def test_refusals_name_the_op(op, error):
    with pytest.raises(error, match=f"^{op.op_name}: "):
        run(op)
