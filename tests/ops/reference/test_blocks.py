"""Work that NumPy does in blocks: a deadline ends it, it fits a small budget, and the blocks leave no seams."""

import numpy as np
import pytest

import opwire as ow
from opwire_ops.core.deadline import CURRENT, Deadline
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.graph.graph import Graph
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan

X = np.linspace(0, 1, 300_000)
IDS = np.arange(X.size) % 7


def run_within(op, budget):
    return execute(Plan(Graph(list(op)), backend="numpy"), Lease(Budget(budget)))


@pytest.mark.parametrize(
    "op",
    [
        ow.BetaInc(X[1:301, None], X[1:301], 0.5),
        ow.Exp(X),
        ow.TopK(X, 1),
        ow.TopK(X.reshape(-1, 3), 1),
        ow.Unique(X),
        ow.MergeAddOp(X, X),
        ow.MergeMaxIndex(X[:9], X[:9]),
        ow.ScatterAdd(X[:7], IDS, X),
        ow.UnsortedSegmentMean(X, IDS, 7),
        ow.UnsortedSegmentSumBp(X, IDS, X[:7], 7),
        ow.UnsortedSegmentMaxBp(X, IDS, X[:7], 7),
        ow.UnsortedSegmentProdBp(X[:20], IDS[:20], X[:7], 7),
    ],
    ids=repr,
)
def test_an_expired_deadline_ends_a_node_that_has_started(op):
    token = CURRENT.set(Deadline(-1))  # `execute` is given no deadline, so only the node itself can notice
    try:
        with pytest.raises(ow.DeadlineExceeded, match=op.op_name):
            run_within(op, 2**30)
    finally:
        CURRENT.reset(token)


def test_the_top_five_of_128_mib_fit_in_a_small_budget():
    x = np.zeros(2**25, np.float32)
    x[[2**24, -1, 1]] = 1, 2, np.nan
    assert run_within(ow.TopK(x, 5), 2**24)[1].tolist() == [2**25 - 1, 2**24, 0, 2, 3]


@pytest.mark.parametrize(
    ("make", "times"),
    [
        (ow.Unique, 7),
        (lambda x: ow.UnsortedSegmentSum(x, IDS[: len(x)], 7), 1),
        (lambda x: ow.ScatterMax(x[:7], IDS[: len(x)], x), 1),
        (lambda x: ow.UnsortedSegmentMeanBp(x, IDS[: len(x)], x[:7], 7), 2),
        (lambda x: ow.UnsortedSegmentMaxBp(x, IDS[: len(x)], x[:7], 7), 3),
    ],
)
def test_an_op_reserves_a_few_times_its_input_at_most(make, times):
    x = np.ones((2**13, 128), np.float32)
    assert run_within(make(x), times * x.nbytes)[0].flat[0] > 0


def long_rows():
    random = np.random.default_rng(0)
    yield random.standard_normal(X.size)
    yield random.integers(0, 256, X.size).astype(np.uint8)
    yield random.choice([np.nan, -np.inf, 0.0, -0.0, 1.0], X.size, p=[0.9999, *[0.000025] * 4])
    yield from (X, np.full(X.size, 3, np.float16), np.full(X.size, np.nan))


@pytest.mark.parametrize("x", list(long_rows()))
@pytest.mark.parametrize("shape", [(-1,), (2, -1), (-1, 100)])
def test_top_k_across_blocks_is_a_stable_sort(x, shape):
    x = x.reshape(shape)
    order = np.argsort(-x.astype(np.float64), kind="stable")
    for k in 1, 50, x.shape[-1] // 30, x.shape[-1]:
        np.testing.assert_array_equal(ow.run(ow.TopK(x, k))[1], order[..., :k], strict=True)


@pytest.mark.parametrize("x", list(long_rows()))
def test_unique_across_blocks_is_numpys_in_order_of_appearance(x):
    distinct, positions = ow.run(ow.Unique(x))
    np.testing.assert_array_equal(distinct, x[np.sort(np.unique(x, return_index=True)[1])], strict=True)
    np.testing.assert_array_equal(distinct[positions], x, strict=True)
