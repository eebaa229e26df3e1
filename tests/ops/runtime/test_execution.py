"""A node reserves what it allocates, so that a small request cannot take many times the memory limit."""

import tracemalloc

import numpy as np
import pytest

import opwire as ow
from opwire_ops.core import dtypes
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.graph.graph import Graph
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan

SIDE = 512
SIZE = SIDE**2
# NumPy's buffers and the blocks of ops that work a block at a time; for a kernel, one thread's chunk of rows.
FIXED = {"numpy": 2**18, "numba": 2**19 + 2**16}


def hungry_ops(dtype):
    """Each op that has working memory, in the shapes that need the most."""
    x = np.arange(SIZE).astype(dtypes.NUMPY[dtype])
    ids, few, square = np.arange(SIZE), np.arange(SIDE), x.reshape(SIDE, SIDE)
    column, no_columns = x[:SIDE, None], x[:, None][:, :0]
    yield ow.Gather(column, few * 0, axis=1)
    yield ow.GatherNd(square, np.zeros((SIZE, 2), np.int8))
    yield ow.GatherNd(x[:1], np.zeros((SIZE, 0), np.int8))
    for data, rows in (x, ids), (square, few), (x.reshape(-1, 8), ids[::8] // 8), (x[None], few[:1]):
        yield from (op(data, rows, len(rows)) for op in (ow.UnsortedSegmentSum, ow.UnsortedSegmentMean))
        yield from (ow.UnsortedSegmentSum(data, rows[::-1] // 2, len(rows)), ow.UnsortedSegmentMax(data, rows * 0, 1))
        for op in ow.UnsortedSegmentMeanBp, ow.UnsortedSegmentMaxBp, ow.UnsortedSegmentProdBp:
            yield op(data, rows, data, len(rows))
            yield op(data, rows * 0, data[:1], 1)
            yield op(data[:1], rows[-1:], data, len(rows))
        yield from (op(data, rows, data) for op in (ow.ScatterAdd, ow.ScatterUpdate))
        yield ow.ScatterNd(rows[:, None], data, data.shape)
    yield from (ow.MergeMaxBp(*square, grad=square[0]), ow.MergeMaxBp(x, grad=x), ow.MergeMaxIndex(x, x))
    yield from (ow.ReduceSum(no_columns, 1), ow.ReduceMean(no_columns, 1), ow.SumTo(no_columns, [SIZE, 1]))
    yield from (ow.TopK(x, SIZE), ow.TopK(x[:, None], 1), ow.Unique(x), ow.Cast(ids / 2, dtype))
    yield from (ow.TopK(x, 5), ow.TopK(x, SIZE // 20), ow.TopK(np.zeros_like(x), 5), ow.TopK(np.zeros_like(square), 5))
    cube = x.reshape(64, 64, 64)
    for op in ow.ReduceProd, ow.ReduceStdev, ow.ReduceLogSumExp, ow.Percentile, ow.ArgMax, ow.All, ow.ReduceNorm2:
        yield from (op(x), op(x[:, None], 1), op(square, 0), op(cube, (0, 2)))
    yield from (ow.Softmax(x), ow.LayerNorm(cube[None], x[:64], x[:64], (1, 2, 3)), ow.TopK(square, 100))
    yield from (ow.CumSum(x, exclusive=True), ow.CumSum(cube, (0, 2), exclusive=True, reverse=True))
    yield from (op(data, 0, descending=True) for op in (ow.Sort, ow.ArgSort) for data in (x, x.reshape(-1, 2)))
    yield from (ow.ListDiff(x, x[:1]), ow.ListDiff(x[:1], x), ow.HistogramFixedWidth(x[: SIDE * 64], [0, 1]))
    yield from (ow.Matmul(column, column, transpose_y=1, transpose_z=flag) for flag in (0, 1))
    yield from (ow.ThresholdedRelu(x), ow.ClipByValue(x, x, x), ow.Relu6(x))
    yield from (ow.Pad(square, [[0, SIDE - 1], [SIDE - 1, 0]], mode=mode) for mode in range(3))
    yield from (ow.Tile(square, [2, 2]), ow.Repeat(x, np.ones(SIZE, np.int8)), ow.MeshGrid(x[:SIDE], x[:SIDE]))
    yield from (ow.Roll(x.reshape(64, 64, 64), 1, [0, 1, 2]), ow.ReverseSequence(square, few, 0, 1))
    yield from (ow.ReverseSequence(x[:, None], ids * 0), ow.ReverseSequence(x[None], [SIZE]))
    yield from (ow.OneHot(ids * 0, 1, dtype=dtype), ow.SequenceMask([SIZE], dtype=dtype), ow.InvertPermutation(ids))
    yield from (ow.Where(square), ow.DynamicPartition(x, ids % 2, 2), ow.DynamicStitch([ids.astype(np.int32)], [x]))
    if dtype in dtypes.FLOATS:
        yield from (ow.Range(x[0], 1, 1 / SIZE), ow.Qr(x[: SIZE // 2].reshape(2, -1)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "dtype"),
    [("numpy", dtype) for dtype in ("int8", "bfloat16", "float32", "float64")]
    + [("numba", dtype) for dtype in ("bfloat16", "float32", "float64")],
)
def test_a_limit_under_what_is_allocated_refuses_the_op(backend, dtype, thread_count):
    thread_count(1)
    admitted = []
    for op in hungry_ops(dtype):
        plan = Plan(Graph(list(op)), backend=backend)
        execute(plan, Lease(Budget(2**40)))  # compiles
        tracemalloc.start()
        try:
            execute(plan, Lease(Budget(2**40)))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        try:
            execute(plan, Lease(Budget(peak - FIXED[backend])))
        except ow.TooLarge:
            continue
        admitted.append(f"{op!r} takes {peak / SIZE:.1f} bytes an element")
    assert not admitted
