"""Each of the loops that `combine` chooses among, at the widths and orders where they change their ways."""

import numpy as np
import pytest

import opwire
from opwire_ops.core import dtypes
from tests.support.samples import assert_same

random = np.random.default_rng(5)


def whole_numbers(shape, dtype="float32"):
    """Their sums are exact in any order, so the backends must agree to the bit."""
    return random.integers(0, 100, shape).astype(dtypes.NUMPY[dtype])


def assert_as_numpy(op):
    assert_same(opwire.run(op, backend="numba"), opwire.run(op, backend="numpy"))


@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 23, 64, 77, 200])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_every_width_with_long_short_and_empty_runs(width, order):
    for count, height in (900, 40), (4000, 3000), (3000, 2**20 // width + 1):
        ids = order(np.minimum(random.zipf(1.2, count) - 3, height - 2))
        data, picks = whole_numbers((count, width)), random.integers(count, size=count)
        assert_as_numpy(opwire.UnsortedSegmentSqrtN(data, ids, height))
        assert_as_numpy(opwire.UnsortedSegmentMean(opwire.Gather(data, picks), ids, height))
        assert_as_numpy(opwire.UnsortedSegmentMax(data, ids, height))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint64"])
def test_other_dtypes_in_wide_and_narrow_lanes(dtype):
    data, ids = whole_numbers((300, 83), dtype), np.arange(300) // 70
    for order in ids, ids[::-1]:
        assert_as_numpy(opwire.UnsortedSegmentSum(data, order, 6))


def test_a_row_takes_nothing_from_the_rows_beside_it():
    data = np.array([[1, 2, 3], [np.nan, np.inf, 0], [4, 5, 6]], np.float32)
    assert_same(opwire.run(opwire.SegmentSum(data, [0, 1, 2]), backend="numba"), data)


@pytest.mark.parametrize("position", [0, 1, 70_001, 149_999, 150_000, 299_999])
@pytest.mark.parametrize("stray", [-1, 0, 499])
def test_one_id_out_of_order_gives_the_same_bits_at_any_thread_count(position, stray, thread_count):
    data, ids = random.random((300_000, 2)), np.sort(random.integers(-2, 500, 300_000))
    ids[position] = stray
    op = opwire.UnsortedSegmentSum(data, ids, 500)
    results = []
    for count in 1, 2, 7:
        thread_count(count)
        results.append(opwire.run(op, backend="numba"))
    assert len({result.tobytes() for result in results}) == 1
    kept = ids >= 0
    np.testing.assert_allclose(results[0][:, 1], np.bincount(ids[kept], data[kept, 1]), rtol=1e-13)


@pytest.mark.parametrize(("dtype", "bad"), [("int8", 100), ("int64", 2**63 - 1), ("uint64", 2**64 - 1)])
def test_sorted_ids_are_checked(dtype, bad, thread_count):
    thread_count(2)
    ids = (np.arange(300_000) // 3000).astype(dtype)
    ids[200_000:] = bad
    with pytest.raises(opwire.IndexOutOfRange, match=rf"\[200000\] = {bad}"):
        opwire.run(opwire.UnsortedSegmentSum(np.ones(300_000), ids, 100), backend="numba")


@pytest.mark.parametrize("width", [1, 3, 9, 64])
def test_ids_into_a_table_without_rows(width):
    assert_as_numpy(opwire.UnsortedSegmentSum(np.ones((2, width)), [-1, -1], 0))
    with pytest.raises(opwire.IndexOutOfRange):
        opwire.run(opwire.UnsortedSegmentSum(np.ones((2, width)), [-1, 0], 0), backend="numba")


@pytest.mark.parametrize(("width", "height"), [(1, 1_500_000), (3, 400_000), (8, 140_000), (8, 160_000)])
def test_tables_too_large_for_partial_sums(width, height):
    ids = random.integers(-1, height, 150_000)
    assert_as_numpy(opwire.UnsortedSegmentSqrtN(whole_numbers((len(ids), width)), ids, height))


@pytest.mark.parametrize("dtype", ["int64", "int32", "int16"])
@pytest.mark.parametrize("row_shape", [(), (2,), (20,)])
def test_pairs_count_from_the_end_and_each_of_the_two_is_checked(dtype, row_shape):
    for count, shape in (50, (7, 5)), (40_000, (600, 500 if not row_shape else 20)):
        table, updates = whole_numbers((*shape, *row_shape)), whole_numbers((count, *row_shape))
        pairs = random.integers(np.negative(shape), shape, (count, 2)).astype(dtype)
        ops = [opwire.GatherNd(table, pairs), opwire.ScatterNd(pairs, updates, table.shape)]
        for op in ops:
            assert_as_numpy(op)
        for bad in (0, shape[1]), (1, -shape[1] - 1), (shape[0], -1), (-shape[0] - 1, 0):
            pairs[-1] = bad
            for op in ops:
                with pytest.raises(opwire.IndexOutOfRange, match=rf"indices\[{count - 1}, "):
                    opwire.run(op, backend="numba")
