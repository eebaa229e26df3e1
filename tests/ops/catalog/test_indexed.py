"""Segment reductions, scatters, gathers and merges against plain loops."""

import math
import operator
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opwire
from opwire_ops import dtypes
from tests.support.samples import assert_same, rounded

DTYPES = st.sampled_from(["float16", "bfloat16", "float32", "float64", "int8", "int64", "uint64"])
SHAPES = arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3)
TABLES = arrays.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=3)


def greater(a, b):
    return a if a != a or a >= b else b


def lesser(a, b):
    return a if a != a or a <= b else b


FOLDS = {
    "add": operator.add,
    "sum": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "prod": operator.mul,
    "max": greater,
    "min": lesser,
    "upd": lambda _, b: b,
}


def values(draw, dtype, shape):
    if dtype in dtypes.FLOATS:
        special = st.sampled_from([0.0, math.nan, math.inf, -math.inf])
        element = st.one_of(st.floats(-300, 300), st.floats(-2, 2), st.floats(-1e-6, 1e-6), special)
        return rounded(draw(arrays.arrays(np.float64, shape, elements=element, fill=st.nothing())), dtype)
    return draw(arrays.arrays(dtype, shape, fill=st.nothing()))


def indices_within(draw, low, high, shape):
    dtype = draw(st.sampled_from(dtypes.INTEGERS))
    low = 0 if dtype.startswith("u") else low
    return draw(arrays.arrays(dtype, shape, elements=st.integers(low, high), fill=st.nothing()))


def tuples_within(draw, sizes, shape):
    columns = [draw(arrays.arrays(np.int64, shape, elements=st.integers(-size, size - 1))) for size in sizes]
    return np.stack(columns, -1) if columns else np.zeros((*shape, 0), np.int64)


def stored(table, dtype):
    """Python numbers, rounded once or wrapped."""
    if dtype in dtypes.FLOATS:
        return rounded(table.astype(float), dtype)
    return np.array([value % 2**64 for value in table.flat], np.uint64).reshape(table.shape).astype(dtype)


def exact(array):
    return np.array(array.ravel().tolist(), object).reshape(array.shape)


def reduced(how, members, empty):
    if not members:
        return empty
    if how in ("mean", "sqrt_n"):
        return reduce(operator.add, map(float, members)) / (len(members) if how == "mean" else math.sqrt(len(members)))
    return reduce(FOLDS[how], members)


def by_segment(how, data, ids, count, empty):
    result, data = np.empty((count, *data.shape[ids.ndim :]), object), exact(data)
    for segment, *rest in np.ndindex(result.shape):
        members = [data[(*where, *rest)] for where in np.ndindex(ids.shape) if ids[where] == segment]
        result[(segment, *rest)] = reduced(how, members, empty)
    return result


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


def scattered(how, table, tuples, updates):
    table, updates = exact(table), exact(updates)
    for where in np.ndindex(tuples.shape[:-1]):
        for rest in np.ndindex(table.shape[tuples.shape[-1] :]):
            target = (*tuples[where].tolist(), *rest)
            table[target] = FOLDS[how](table[target], updates[(*where, *rest)])
    return table


@pytest.mark.parametrize("how", ["add", "sub", "mul", "max", "min", "upd"])
@given(st.data(), DTYPES, TABLES, SHAPES, st.integers(0, 3))
def test_scatters(how, backend, data, dtype, shape, batch, depth):
    table, tuples = values(data.draw, dtype, shape), tuples_within(data.draw, shape[:depth], batch)
    updates = values(data.draw, dtype, batch + shape[depth:])
    expected = stored(scattered(how, table, tuples, updates), dtype)
    name = "scatter_nd_update" if how == "upd" else f"scatter_nd_{how}"
    assert_same(opwire.run(opwire.build(name, [table, tuples, updates]), backend=backend), expected)
    if tuples.shape[-1] == 1:
        along_axis = opwire.build(f"scatter_{how}", [table, tuples[..., 0], updates])
        assert_same(opwire.run(along_axis, backend=backend), expected)
    if how == "add":
        from_zeros = stored(scattered(how, np.zeros_like(table), tuples, updates), dtype)
        assert_same(opwire.run(opwire.ScatterNd(tuples, updates, shape), backend=backend), from_zeros)


def test_scatter_div_divides_in_order_so_that_the_divisors_cannot_overflow(backend):
    op = opwire.ScatterDiv([2.0**1000, 1.0], [0, 0, 1], [2.0**600, 2.0**600, 0.0])
    assert opwire.run(op, backend=backend).tolist() == [2.0**-200, math.inf]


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


@given(st.data(), DTYPES, SHAPES, st.integers(1, 10))
def test_merges(backend, data, dtype, shape, count):
    stack = values(data.draw, dtype, (count, *shape))
    inputs, ids = [np.array(x) for x in stack], np.zeros(count, int)
    for op, how in (opwire.MergeAddOp, "sum"), (opwire.MergeAvg, "mean"), (opwire.MergeMax, "max"):
        expected = stored(by_segment(how, stack, ids, 1, 0), dtypes.real(dtype) if how == "mean" else dtype)
        assert_same(opwire.run(op(*inputs), backend=backend), expected.reshape(shape))
    first = np.argmax(stack.astype(float) if dtype == "bfloat16" else stack, 0)
    assert_same(opwire.run(opwire.MergeMaxIndex(*inputs, dtype=10), backend=backend), np.array(first))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (opwire.GatherNd(np.ones((5, 2)), [[0], [1], [7]]), r"indices\[2, 0\] = 7 .* axis 0 of size 5"),
        (opwire.GatherNd(np.ones((5, 2)), [[0, -3], [9, 0]]), r"indices\[0, 1\] = -3 .* axis 1 of size 2"),
        (opwire.GatherNd(np.ones((1, 2)), [[2]], 1, check_indices=False), "axis 1 of size 2"),
        (opwire.GatherNd(np.ones((3, 0)), [[3]]), "axis 0 of size 3"),
        (opwire.Gather(np.ones((0, 2)), [5], axis=1), "axis 1 of size 2"),
        (opwire.Gather(np.ones(0), 0), "indices = 0 .* size 0"),
        (opwire.Gather(np.ones(3), np.array([2**64 - 1], np.uint64)), str(2**64 - 1)),
        (opwire.Gather(np.ones(3), [2**63]), str(2**63)),
        (opwire.Gather(np.ones(3), [1e30]), "1e.30"),
        (opwire.Gather(np.ones(3), [-(2**63)]), str(-(2**63))),
        (opwire.ScatterNd([[2**62, 0]], [1.0], [4, 4]), "axis 0 of size 4"),
        (opwire.ScatterNd([[0]], [1.0], [0]), "size 0"),
        (opwire.ScatterUpdate(np.ones((2, 0)), [2], np.ones((1, 0))), "size 2"),
        (opwire.ScatterUpdate([1.0], [-2], [1.0]), "size 1"),
        (opwire.UnsortedSegmentSum([1.0], [0], 0), r"segment_ids\[0\] = 0 .* 0 segment"),
        (opwire.UnsortedSegmentSum([1.0], np.array([2**63], np.uint64), 2), str(2**63)),
        (opwire.UnsortedSegmentMeanBp([1.0], [1], [1.0], 1), r"segment_ids\[0\] = 1"),
    ],
    ids=repr,
)
def test_indices_are_always_checked(op, message, backend):
    with pytest.raises(opwire.IndexOutOfRange, match=f"^{op.op_name}: .*{message}"):
        opwire.run(op, backend=backend)


@pytest.mark.parametrize("ids", [[1, 0], [-1, 0]])
def test_sorted_segments_refuse_other_ids_even_computed_ones(ids, backend):
    for given_ids in (ids, opwire.Add(ids, 0)):
        with pytest.raises(opwire.InvalidArgument, match="expected sorted ids"):
            opwire.run(opwire.SegmentSum([1.0, 2.0], given_ids), backend=backend)


def test_narrow_indices_reach_far_offsets(backend):
    table = np.arange(200 * 200).reshape(200, 200)
    assert opwire.run(opwire.GatherNd(table, np.array([-1, -128], np.int8)), backend=backend) == table[-1, -128]
    assert opwire.run(opwire.GatherNd(table, np.array([199, 199], np.uint8)), backend=backend) == table[199, 199]


def test_huge_empty_tensors_cost_nothing(backend):
    huge = 2**40
    cases = [
        (opwire.UnsortedSegmentSqrtN(np.ones((2, 0)), [0, 1], huge), (huge, 0)),
        (opwire.GatherNd(np.ones(0), np.ones((huge, 0), int)), (huge, 0)),
        (opwire.ScatterNd(np.ones((huge, 0), int), np.ones((huge, 0)), [0]), (0,)),
        (opwire.SegmentMean(np.ones((1, 0)), [huge - 1]), (huge, 0)),
        (opwire.UnsortedSegmentSum(opwire.Gather(np.ones((1, 0)), [0]), [0], huge), (huge, 0)),
    ]
    for op, shape in cases:
        assert opwire.run(op, backend=backend).shape == shape
    with pytest.raises(opwire.InvalidArgument, match="is empty, but"):
        opwire.run(opwire.ScatterNd(np.ones((0, 3), int), np.ones(0), [0, 2**62, 2**62]), backend=backend)
