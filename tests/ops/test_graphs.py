import tracemalloc

import numpy as np
import pytest

import opwire as ow
from opwire import Placeholder, Spec, run
from opwire_ops.execution import execute
from opwire_ops.graph import Graph
from opwire_ops.memory import Budget, Lease
from opwire_ops.planning import Plan
from tests.support.samples import assert_same

random = np.random.default_rng(4)


def peak_of(action):
    action()  # compiles
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_operators_build_ops_from_either_side():
    x, array = Placeholder("x", "float32", [2]), np.array([1, 2], np.float32)
    ops = [x + 1, 1 + x, x - 1, 1 - x, array * x, x * array, x / 2, 8 / x, -x, x @ array, array @ x]
    expected = [[3, 5], [3, 5], [1, 3], [-1, -3], [2, 8], [2, 8], [1, 2], [4, 2], [-2, -4], 10, 10]
    results = run(ops, feeds={"x": [2, 4]})
    assert [result.tolist() for result in results] == expected
    assert {result.dtype.name for result in results} == {"float32"}


def test_outputs_are_picked_by_index_and_run_to_a_tuple():
    top = ow.TopK([3.0, 9.0, 5.0], 2)
    (values, indices), picked, first = run([top, ow.Gather([10, 20, 30], top[1]), top + 0])
    assert [x.tolist() for x in (values, indices, picked, first)] == [[9, 5], [1, 2], [20, 30], [9, 5]]
    with pytest.raises(ow.IndexOutOfRange, match="no output 2"):
        top[2]
    with pytest.raises(ow.InvalidArgument, match="use Gather"):
        top[np.array([0, 1])]
    assert top[1].infer() == [Spec("int64", [2])]


@pytest.mark.parametrize(
    ("feeds", "error", "message"),
    [
        ({}, ow.InvalidArgument, "'ids'.* has no data"),
        ({"ids": np.zeros((3, 1), np.int32)}, ow.DtypeMismatch, "'ids'.* int32, expected int64"),
        ({"ids": [[0.5]]}, ow.DtypeMismatch, "0.5"),
        ({"ids": [0]}, ow.ShapeMismatch, r"shape \[1\], expected \[\?, 1\]"),
    ],
)
def test_feeds_are_checked(feeds, error, message):
    with pytest.raises(error, match=message):
        run(ow.GatherNd([1.0], Placeholder("ids", "int64", (None, 1))), feeds=feeds)


def test_a_name_stands_for_one_thing():
    assert run(Placeholder("x", "int8", ()) + Placeholder("x", "int8", ()), feeds={"x": 2}) == 4
    for a, b in [(Placeholder("x", "int8", ()), Placeholder("x", "int8", [1])), (ow.Neg(1).named("x"),) * 2]:
        with pytest.raises(ow.InvalidArgument, match="'x' is used twice"):
            run(a + (b.named("x") if isinstance(b, ow.Op) else b), feeds={"x": 2})


def test_an_error_names_its_node():
    rows = ow.GatherNd([1.0], [[3]])
    with pytest.raises(ow.IndexOutOfRange, match=r"^node 'rows' \(gather_nd\): indices\[0, 0\] = 3"):
        run(ow.Digamma(rows.named("rows")))
    table = np.ones(1)
    with pytest.raises(ow.IndexOutOfRange, match=r"^node 'rows\.grad"):
        run(ow.grad(ow.Gather(table, [3]).named("rows"), table))
    with pytest.raises(ow.IndexOutOfRange, match=r"^node 'gather_nd_2' \(gather_nd\)"):
        run(ow.GatherNd([1.0], [[0]]) + rows)


def test_inference_carries_unknown_dimensions_through_a_graph():
    rows = ow.GatherNd(Placeholder("table", "float32", (10**9, 64)), Placeholder("ids", "int64", (None, 1)))
    bags = Placeholder("bags", "int32", [None])
    assert ow.UnsortedSegmentSqrtN(rows, bags, 32).infer() == [Spec("float32", (32, 64))]
    assert ow.SegmentSum(rows, bags).infer() == [Spec("float32", (None, 64))]
    assert ow.BroadcastTo(1, ow.ShapeOf(rows)).infer() == [Spec("int64", (None, 64))]
    assert ow.Neg(np.broadcast_to(np.float32(1), (10**6, 10**6))).infer() == [Spec("float32", (10**6, 10**6))]
    with pytest.raises(ow.InvalidArgument, match="sets the rank"):
        ow.Reshape(rows, bags).infer()


def test_a_computed_shape_is_checked_when_it_is_known():
    distinct, positions = ow.Unique([7, 3, 7])
    count = ow.Gather(ow.ShapeOf(distinct), 0)
    assert run(ow.UnsortedSegmentSum([1, 2, 4], positions, count)).tolist() == [5, 2]
    with pytest.raises(ow.ShapeMismatch, match="add"):
        run(distinct + np.arange(3))
    with pytest.raises(ow.TooLarge, match="max_memory_bytes"):
        run(ow.Range(0, count * 2**50))


def test_a_shared_node_runs_once():
    x = ow.Neg(-1.0)
    for _ in range(200):  # 2^200 paths
        x = x + x
    assert run(x) == 2.0**200
    assert len(repr(x)) < 40


def test_a_node_is_not_run_for_its_shape_alone():
    plan = Plan(Graph([ow.ZerosLike(ow.Exp(np.ones(3)))]))
    assert [step.node.op_name for step in plan.steps] == ["zeros_like"]


def test_an_intermediate_is_freed_after_its_last_use():
    y = x = np.ones(2**17)
    for _ in range(50):
        y = ow.Add(y, x)
    assert peak_of(lambda: run(y)) < 2.5 * x.nbytes
    lease = Lease(Budget(2 * x.nbytes))
    execute(Plan(Graph([y])), lease)
    assert lease.held == x.nbytes
    with pytest.raises(ow.TooLarge, match="beside"):
        execute(Plan(Graph([y])), Lease(Budget(2 * x.nbytes - 1)))


def test_a_chain_of_10_000_nodes_and_its_gradient():
    y = x = Placeholder("x", "float64", [None])
    for _ in range(10_000):
        y = y * 1.0001
    value, slope = run([y, ow.grad(y, x)], feeds={"x": [2.0]})
    np.testing.assert_allclose([value[0] / 2, slope[0]], 1.0001**10_000, rtol=1e-11)


def pooled(gather, reduction, table, ids, bags, count):
    rows = gather(table, ids[..., None] if gather is ow.GatherNd else ids)
    return rows, reduction(rows, bags, *([count] if "Unsorted" in reduction.__name__ else []))


GATHERS = pytest.mark.parametrize("gather", [ow.Gather, ow.GatherNd, ow.EmbeddingLookup])
POOLS = [ow.UnsortedSegmentSum, ow.UnsortedSegmentMean, ow.UnsortedSegmentSqrtN, ow.SegmentSum, ow.SegmentMean]


@GATHERS
@pytest.mark.parametrize("reduction", [*POOLS, ow.UnsortedSegmentMax])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_fusion_changes_no_result(gather, reduction, dtype):
    table = (40 * random.standard_normal((500, 12))).astype(dtype)
    for length, count in (0, 3), (7, 9), (70_000, 20), (70_000, 9000):
        ids, bags = random.integers(-500, 500, length), np.sort(random.integers(count, size=length))
        rows, result = pooled(gather, reduction, table, ids, bags, count)
        assert Plan(Graph([result])).steps[0].fused
        assert_same(run(result), run(result.replace(data=run(rows))))


@pytest.mark.parametrize("bag_shape", [(), (6,), (6, 5), (6, 5, 4), (6, 5, 4, 3)])
def test_no_fusion_where_the_segments_rows_are_not_the_gathers(bag_shape):
    bags = random.integers(-1, 3, bag_shape)
    for rows in (
        ow.Gather(random.random((9, 4, 3)), random.integers(9, size=(6, 5))),
        ow.Gather(random.random((6, 9, 3)), random.integers(9, size=(5, 4)), axis=1),
    ):
        result = ow.UnsortedSegmentSqrtN(rows, bags, 3)
        assert Plan(Graph([result])).steps[0].fused == (len(bag_shape) == 2 + rows.axis)
        assert_same(run(result), run(result, backend="numpy"))


def test_no_fusion_where_a_row_is_no_larger_than_its_number():
    assert not Plan(Graph([ow.SegmentSum(ow.Gather(np.ones(3), [0]), [0])])).steps[0].fused


def test_the_gradient_of_a_much_used_tensor_takes_a_few_times_its_size():
    table = np.ones((2000, 64))
    slope = ow.grad(ow.MergeAddOp(*(ow.Gather(table, k % 2) for k in range(100))), table)
    assert run(slope)[:3, 0].tolist() == [50, 50, 0]
    assert peak_of(lambda: run(slope)) < 8 * table.nbytes


@GATHERS
@pytest.mark.parametrize(("ids", "bags"), [([0, 9], [0, -1]), ([0, 1], [0, 5]), ([9, 1], [0, 5]), ([0], [0, 0])])
def test_fusion_changes_no_error(gather, ids, bags):
    _, result = pooled(gather, ow.UnsortedSegmentSum, np.ones((3, 2)), np.array(ids), bags, 2)
    seen = set()
    for backend in ("numpy", "numba"):
        with pytest.raises(ow.OpwireError) as caught:
            run(result, backend=backend)
        seen.add((caught.value.code, str(caught.value)))
    assert len(seen) == 1


def test_rows_that_are_wanted_elsewhere_are_built():
    rows, result = pooled(ow.Gather, ow.SegmentSum, np.eye(2), np.array([1, 1]), [0, 0], 1)
    assert [x.tolist() for x in run([result, rows])] == [[[0, 2]], [[0, 1], [0, 1]]]
    assert run(result + ow.ReduceSum(rows)).tolist() == [[2, 4]]


@GATHERS
@pytest.mark.parametrize("count", [1, 1500, 10_000])
def test_fused_pooling_allocates_under_a_fifth_of_the_rows(gather, count):
    table, ids = np.ones((200_000, 64), np.float32), random.integers(200_000, size=200_000)
    _, result = pooled(gather, ow.UnsortedSegmentSqrtN, table, ids, random.integers(count, size=200_000), count)
    assert peak_of(lambda: run(result)) < table.nbytes / 5
