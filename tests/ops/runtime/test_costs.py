"""An op whose work far exceeds its elements."""

import numpy as np
import pytest

import opwire as ow
from opwire.plugin import Number
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.runtime.costs import cost_of
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan
from opwire_ops.runtime.results import graph_of


class Slow(ow.Op):
    """`x`, at a stated cost of a second for each element."""

    op_name = "slow"
    x: Number

    def _infer(self, x):
        return [ow.Spec(x.dtype, x.shape)]

    def _compute(self, x):
        return [x]

    def _work(self, x):
        return (x.shape[0] or 1) * 10**9


def test_a_product_costs_its_multiplications():
    square = np.broadcast_to(1, (4096, 4096))
    assert cost_of(Plan(graph_of(ow.Matmul(square, square)))) > 4096**3


def test_work_that_cannot_end_in_time_is_not_begun():
    def run(size):
        return execute(Plan(graph_of(Slow(ow.Unique(np.arange(size))[0]))), Lease(Budget(10**6)), Deadline(100))

    assert run(2)[0].tolist() == [0, 1]
    with pytest.raises(ow.DeadlineExceeded, match=r"^slow: it needs about 201 s"):
        run(200)


def test_pooling_that_cannot_end_in_time_is_not_begun():
    ids = np.zeros(10**5, np.int64)
    pooled = ow.UnsortedSegmentSum(ow.Gather(np.ones((1, 10**5), np.float32), ids), ids, 1)
    with pytest.raises(ow.DeadlineExceeded, match=r"^gather: it needs about 3 s"):
        execute(Plan(graph_of(pooled)), Lease(Budget(2**30)), Deadline(1))
