"""Ops that are formulas of other ops."""

import pickle

import numpy as np
import pytest

import opwire as ow
from opwire import Placeholder, grad, run
from opwire.plugin import Example, Formula, Index, Number, OwnNumber, RealFormula
from opwire_ops.core.deadline import Deadline
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.runtime import warm_up
from opwire_ops.runtime.costs import cost_of
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan
from opwire_ops.runtime.results import graph_of
from tests.support.differences import assert_matches_differences, weighted_sum
from tests.support.samples import assert_same


class Affine(RealFormula):
    """`rate * x`, times `scale` and plus `offset` if they are given."""

    op_name = "affine"
    x: Number
    scale: Number | None = None
    offset: Number | None = None
    rate: OwnNumber = 1

    def _formula(self, x, scale, offset, rate):
        y = rate * (x if scale is None else x * scale)
        return y if offset is None else y + offset


class Pick(Formula):
    """The `rows` of `table`, and `table` itself."""

    op_name = "pick"
    table: Number
    rows: Index
    _num_outputs = 2
    examples = [Example(table=[5, 6], rows=[1], results=[[6], [5, 6]])]

    def _formula(self, table, rows):
        return ow.Gather(table, rows), table


def test_no_step_rounds_or_overflows_in_a_narrow_dtype():
    x = np.float16([300, 200])  # the first square is over the largest float16
    assert_same(run(ow.L2Loss(x)), np.array(65000, np.float16))
    assert_same(run(grad(ow.L2Loss(x), x)), x)
    assert run(ow.Moments(np.float32([2**24, 2**24 + 2]))) == (2**24, 1)
    assert run(Affine(np.float16([2**14]), rate=1e-9)) == np.float16(2**14 * 1e-9)


def test_optional_inputs_are_none_wherever_they_stand():
    x, offset = np.array([1.0, 2.0]), np.array(5.0)
    assert run(Affine(x, offset=offset)).tolist() == [6, 7]
    assert_matches_differences(weighted_sum(Affine(x, offset=offset, rate=3)), [x, offset])


def test_errors_name_the_op_and_its_inputs():
    message = r"^affine: x of shape \[2\] and scale of shape \[3\] do not fit together$"
    with pytest.raises(ow.ShapeMismatch, match=message):
        Affine([1, 2], [1, 2, 3]).infer()
    with pytest.raises(ow.ShapeMismatch, match=message):
        run(Affine(ow.Unique([1, 2, 1])[0], [1, 2, 3]))
    with pytest.raises(ow.InvalidArgument, match=r"^moments: axis 1 is out of range for rank 1$"):
        ow.Moments([1, 2], 1).infer()
    with pytest.raises(ow.IndexOutOfRange, match=r"^node 'p' \(pick\): rows\[1\] = 7"):
        run(Pick([1, 2], [0, 7]).named("p"))


def test_it_is_one_node_on_the_wire_and_in_a_copy(client):
    x = Placeholder("x", "float32", [None, 2])
    mean, variance = pickle.loads(pickle.dumps(ow.Moments(x, 1)))
    assert [node.op_name for node in graph_of([mean, variance]).nodes] == ["moments"]
    assert variance.infer() == [ow.Spec("float32", [None])]
    got = client.run([variance, grad(variance, x)], feeds={"x": [[1, 5]]})
    assert [each.tolist() for each in got] == [[4], [[-2, 2]]]


def test_its_parts_reserve_memory_and_give_it_back():
    x = np.ones(1000, np.float32)
    with pytest.raises(ow.TooLarge, match=r"^l2_loss: its output needs 8000 bytes"):
        execute(Plan(graph_of(ow.L2Loss(x))), Lease(Budget(12_000)))
    lease = Lease(Budget(10**6))
    execute(Plan(graph_of(ow.L2Loss(Pick(ow.Neg(x), [0])[1]))), lease)
    assert lease.held == 4


def test_the_deadline_is_checked_between_its_parts():
    class EndsAtThirdCheck(Deadline):
        checks = 0

        def check(self):
            self.checks += 1
            self.abandoned = self.checks > 2
            super().check()

    with pytest.raises(ow.DeadlineExceeded, match=r"^l2_loss: "):
        execute(Plan(graph_of(ow.L2Loss([1.0]))), Lease(Budget(10**6)), EndsAtThirdCheck())


def test_its_parts_count_in_its_cost_and_in_what_is_compiled(monkeypatch):
    x = np.ones(10**6)
    assert cost_of(Plan(graph_of(ow.L2Loss(x)))) > cost_of(Plan(graph_of(ow.ReduceSum(ow.Multiply(x, x)))))
    monkeypatch.setattr(warm_up, "_compiled", set())
    needed = warm_up.kernels_for(Plan(graph_of(ow.Gather(x, [0]))))
    assert warm_up.kernels_for(Plan(graph_of(Pick(x, [0])))) == needed != set()
