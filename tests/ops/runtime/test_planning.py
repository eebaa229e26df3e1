import tracemalloc

import numpy as np
import pytest

import opwire as ow
from opwire import run
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.graph.graph import Graph
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan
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


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_fusing_weights_changes_no_result(dtype, order):
    table = random.standard_normal((500, 70)).astype(dtype)
    for shape, count in ((0,), 3), ((7,), 90), ((30, 100), 40):
        ids, weights = random.integers(-500, 500, shape), random.standard_normal((*shape, 1)).astype(dtype)
        bags = order(random.integers(-1, count, ids.size)).reshape(shape)
        rows = ow.Gather(table, ow.Neg(ow.Neg(ids)))
        for product in ow.Multiply(rows, ow.Neg(weights)), ow.Multiply(weights, rows):
            result = ow.UnsortedSegmentSqrtN(product, bags, count)
            plan, lease = Plan(Graph([result])), Lease(Budget(2**30))
            assert sum(step.fused for step in plan.steps) == 2
            (pooled,) = execute(plan, lease)
            assert_same(pooled, run(result, backend="numpy"))
            assert lease.held == pooled.nbytes


@pytest.mark.parametrize(("picks", "weights"), [(4, (4, 4)), (4, (4,)), (4, (1, 1)), (4, ()), (1, (4, 1))])
def test_no_fusion_unless_each_row_has_one_weight(picks, weights):
    product = ow.Gather(random.random((9, 4)), random.integers(9, size=picks)) * random.random(weights)
    result = ow.SegmentSum(product, [0, 0, 1, 1])
    assert not any(step.fused for step in Plan(Graph([result])).steps)
    assert_same(run(result), run(result, backend="numpy"))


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
