"""Inputs large enough for threads, several chunks and tiles, and each of the strategies."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from opwire_ops.core import dtypes
from opwire_ops.graph import registry
from tests.support.samples import assert_same, outputs, rounded

random = np.random.default_rng(2)

# Positions, table rows and row width.
SIZES = [(300_000, 50, 1), (200_000, 400_000, 1), (70_000, 900, 5), (9000, 7000, 64), (40, 3, 20_000)]
FAMILIES = {"gather", "merge", "scatter", "segment", "segment_bp", "special"}  # the other kernels have their own files
KERNEL_OPS = [op.op_name for op in registry.all_ops() if op.schema["family"] in FAMILIES and op._has_kernel()]


def large(name, count, height, width):
    def data(*shape):
        return random.choice([0.5, 1.0, 2.0], shape) if "max" in name else random.uniform(0.9, 1.1, shape)

    ids = random.integers(-1 if "unsorted" in name else -height, height, count)
    if "segment" in name:
        ids = ids if "unsorted" in name else np.sort(np.append(ids[1:] % height, height - 1))
        inputs = [data(count, width), ids, *([data(height, width)] if name.endswith("_bp") else [])]
        return opwire.build(name, inputs, i_args=[height] if "unsorted" in name else [])
    if name.startswith("merge"):
        return opwire.build(name, [data(count * width // 3) for _ in range(9)])
    indices = ids[:, None] if "_nd" in name else ids
    if name == "scatter_nd":
        return opwire.ScatterNd(indices, data(count, width), (height, width))
    if name.startswith("scatter"):
        return opwire.build(name, [data(height, width), indices, data(count, width)])
    if name in ("gather", "gather_nd", "embedding_lookup"):
        return opwire.build(name, [data(height, width), indices])
    op = registry.find(name)
    return op(*(data(count, width) for _ in range(op.schema["num_inputs"])))


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNEL_OPS)
def test_same_bits_at_any_thread_count_and_near_the_reference(name, thread_count):
    for size in SIZES:
        op = large(name, *size)
        thread_count(1)
        single = outputs(op, backend="numba")
        for got, expected in zip(single, outputs(op, backend="numpy"), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-13, strict=True)
        for count in (2, 7):
            thread_count(count)
            assert [x.tobytes() for x in outputs(op, backend="numba")] == [x.tobytes() for x in single]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "uint64"])
def test_long_sums_neither_stall_nor_saturate(dtype, backend):
    data, ids = np.ones(400_000, dtypes.NUMPY[dtype]), np.arange(400_000) % 8
    got = opwire.run(opwire.UnsortedSegmentSum(data, ids, 9), backend=backend)
    expected = np.array([50_000] * 8 + [0])
    assert_same(got, rounded(expected, dtype) if dtype in dtypes.FLOATS else expected.astype(dtype))
    assert opwire.run(opwire.UnsortedSegmentMean(data, ids, 9), backend=backend).tolist() == [1] * 8 + [0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_sums_round_once_over_all_bit_patterns(dtype, backend):
    every = np.arange(2**16, dtype=np.uint16).view(dtypes.NUMPY[dtype])
    inputs = [every, np.roll(every, 1), random.permutation(every)]
    with np.errstate(all="ignore"):
        wide = [x.astype(float) for x in inputs]
        assert_same(opwire.run(opwire.MergeAddOp(every), backend=backend), every)
        assert_same(opwire.run(opwire.MergeAddOp(*inputs), backend=backend), rounded(sum(wide), dtype))
        assert_same(opwire.run(opwire.MergeAvg(*inputs[:2]), backend=backend), rounded(sum(wide[:2]) / 2, dtype))


def test_gathers_along_inner_axes_and_in_batches():
    table, indices = random.random((300, 40, 3)), random.integers(-40, 40, (300, 500))
    assert_same(opwire.run(opwire.Gather(table, indices[0], axis=1)), table[:, indices[0]])
    assert_same(opwire.run(opwire.GatherNd(table, indices[..., None], 1)), table[np.arange(300)[:, None], indices])


@pytest.mark.parametrize("name", ["gather", "scatter_add", "scatter_upd", "unsorted_segment_sum"])
def test_the_first_bad_index_is_reported_whichever_thread_meets_one(name, thread_count):
    thread_count(4)
    op = large(name, 300_000, 50, 1)
    op.input_arguments[1][[150_000, 299_999]] = 50, 51
    with pytest.raises(opwire.IndexOutOfRange, match=r"\[150000\] = 50"):
        opwire.run(op, backend="numba")


def test_many_callers_at_once():
    op = large("unsorted_segment_sqrt_n", 9000, 7000, 64)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: opwire.run(op).tobytes(), range(32)))) == 1


def _total(size):
    return opwire.run(opwire.MergeAddOp(np.ones(size), np.ones(size))).sum()


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_after_a_fork(thread_count):
    thread_count(2)
    assert _total(10**6) == 2e6
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_total, [10**6]).get(60) == 2e6
