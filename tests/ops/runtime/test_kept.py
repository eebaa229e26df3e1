"""A kept plan changes no result and no error, holds no data, and stays within its bounds."""

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire as ow
from opwire.plugin import Number
from opwire_ops.core.memory import Budget, Lease
from opwire_ops.runtime import kept
from opwire_ops.runtime.execution import execute
from opwire_ops.runtime.planning import Plan
from opwire_ops.runtime.results import graph_of, outputs_of
from tests.support.samples import EXAMPLES, mapped


@pytest.fixture(autouse=True)
def _no_earlier_plans():
    kept.forget()


def plan_of(op, feeds=None):
    return kept.prepare(outputs_of(op), feeds, "numpy").plan


def outcome(run):
    """The outputs to the bit, so that -0.0 is not 0.0, or else the error."""
    try:
        return [(output.dtype, output.shape, output.tobytes()) for output in run()]
    except ow.OpwireError as error:
        return error.code, str(error)


def with_a_kept_plan(ops, feeds=None):
    return outcome(lambda: ow.run([x for op in ops for x in op._outputs()], feeds=feeds, backend="numpy"))


def with_a_plan_of_its_own(ops, feeds=None):
    return outcome(lambda: execute(Plan(graph_of(ops), feeds, "numpy"), Lease(Budget(2**30))))


def random_graph(structure, values, attributes):
    """Ops on 4 x 4 tensors, and feeds. Each of the three generators decides what its name says."""
    feeds = {}

    def pick(random, *choices):
        return choices[random.integers(len(choices))]

    def leaf(array):
        form = pick(structure, "array", "list", "strided", "fed")
        if form == "fed":
            feeds[name := f"x{len(feeds)}"] = array
            return ow.Placeholder(name, array.dtype, [None] * array.ndim if array.size > 2 else array.shape)
        return array.tolist() if form == "list" else np.flip(np.flip(array).copy()) if form == "strided" else array

    def data():
        return leaf(values.integers(-4, 5, (4, 4)) / 2)

    def ids():
        return leaf(values.integers(4 + (values.random() < 0.1), size=4))

    def axis():
        return pick(attributes, 0, 1, -1)

    def reshaped(x):
        return ow.Reshape(x, leaf(np.array(pick(attributes, (2, 8), (8, 2), (16, 1)))))

    def regrouped(x):
        rows = ow.Multiply(ow.Gather(ow.ShapeOf(x), [axis()]), pick(attributes, 1, 2, 4))
        return ow.Reshape(x, ow.Concat(rows, [-1]))

    makers = [
        lambda x, y: ow.Subtract(x, y),
        lambda x, y: ow.Matmul(x, y, transpose_y=pick(attributes, 0, 1)),
        lambda x, y: ow.Multiply(x, pick(values, 0.0, -0.0, 2.5)),
        lambda x, y: ow.Multiply(x, ow.Lrelu(ow.Neg(ow.Abs(y)), pick(attributes, 0.0, -0.0, 0.5))),
        lambda x, y: ow.Gather(x, ids(), axis()),
        lambda x, y: ow.UnsortedSegmentSum(ow.Gather(x, ids()), ids(), leaf(np.array(4))),
        lambda x, y: ow.Add(x, ow.ReduceSum(ow.SegmentMax(y, leaf(np.sort(attributes.integers(3, size=4)))), 0)),
        lambda x, y: ow.Reshape(ow.CumSum(reshaped(x), axis()), ow.ShapeOf(y)),
        lambda x, y: ow.Reshape(ow.CumSum(regrouped(x), axis()), ow.ShapeOf(y)),
        lambda x, y: ow.Add(x, ow.Moments(y, axis())[pick(attributes, 0, 1)]),
        lambda x, y: ow.Add(x, ow.ReduceSum(ow.Unique(ow.Reshape(y, [-1]))[0])),
        lambda x, y: ow.ScatterAdd(x, ids(), y).named(f"{pick(attributes, 'a', 'b')}{len(tensors)}"),
        lambda x, y: ow.ClipByValue(x, *sorted(values.normal(size=2), reverse=values.random() < 0.1)),
    ]
    tensors = [data(), data()]
    for _ in range(structure.integers(1, 6)):
        tensors.append(pick(structure, *makers)(pick(structure, *tensors), pick(structure, *tensors)))
    return [tensors[-1], pick(structure, *tensors[2:])], feeds


def test_random_graphs_with_new_values_and_attributes_give_what_a_new_plan_gives():
    shared, failed = 0, 0
    for seed in range(100):
        plans = []
        for values, attributes in (0, 0), (1, 0), (2, 1), (3, 2):
            generators = (np.random.default_rng([seed, *part]) for part in ([0], [1, values], [2, attributes]))
            ops, feeds = random_graph(*generators)
            expected = with_a_plan_of_its_own(ops, feeds)
            assert with_a_kept_plan(ops, feeds) == expected, (seed, values)
            failed += isinstance(expected, tuple)
            plans.append(None if isinstance(expected, tuple) else plan_of(ops, feeds))
        if plans[0] and plans[1]:
            assert plans[0] is plans[1], seed
            shared += 1
    assert shared > 70
    assert failed > 5


def test_no_example_depends_on_the_values_that_its_plan_was_made_for():
    for op, example in (each.values for each in EXAMPLES):
        sample = op(**example.fields)
        zeroed = mapped(sample, lambda x, role: x if role.sets_shape else np.zeros_like(x).tolist())
        assert with_a_kept_plan([zeroed]) == with_a_plan_of_its_own([zeroed]), zeroed
        assert with_a_kept_plan([sample]) == with_a_plan_of_its_own([sample]), sample


@pytest.mark.parametrize(
    "ops",
    [
        [ow.Add(np.int8([1]), numbers) for numbers in ([1], [300], [1.0], [1.5], [True], [2**63], [])],
        [ow.Gather([1, 2], index) for index in ([1], [1.0], [2.0**60], [2**63], np.array([1], ">i8"))],
        [ow.Pad([1.0], [[0, 1]], value) for value in (0.0, -0.0)],
        [ow.Add(numbers := [1, 2], ow.Cast(ow.Add(numbers, np.ones(2, dtype)), "int8")) for dtype in ("f4", "u8")],
        [ow.Range(0, limit) for limit in (3, 3.0, 4, np.int32(3), np.uint32(3), np.float32(3))],
        [ow.Gather(ow.Gather([1], [0]).named(name), [5]) for name in ("gather", "other")],
    ],
)
def test_graphs_that_are_nearly_alike_each_have_their_own_outcome(ops):
    for op in ops * 2:
        assert with_a_kept_plan([op]) == with_a_plan_of_its_own([op])


def test_changing_an_input_or_a_result_does_not_change_a_plan():
    shape = np.array([2, 3])
    op = ow.Reshape(ow.ShapeOf(ow.Reshape(np.arange(6), shape)), [1, 2])
    ow.run(op)[:] = 0
    shape[:] = [3, 2]
    assert ow.run(op).tolist() == [[3, 2]]
    shape[:] = [2, 3]
    assert ow.run(op).tolist() == [[2, 3]]


class Doubled(ow.Op):
    """Two times `x`. Its inference answers with the spec of `x` itself."""

    op_name = "doubled"
    x: Number

    def _infer(self, x):
        return [x]

    def _compute(self, x):
        return [2 * x]


def test_an_op_that_answers_with_its_inputs_spec_is_still_run():
    assert ow.run(ow.Neg(Doubled(ow.ShapeOf(np.ones(3))))).tolist() == [-6]


def test_arithmetic_on_shapes_takes_no_steps():
    x = ow.Placeholder("x", "float64", [None, 6])
    for rows, parts in (4, 2), (4, 3), (5, 3):
        op = ow.Reshape(x, ow.Concat(ow.Gather(ow.ShapeOf(x), [0]) * parts, [-1]))
        feeds = {"x": np.ones((rows, 6))}
        assert [(step.node.op_name, step.settled) for step in plan_of(op, feeds).steps] == [("reshape", True)]
        assert ow.run(op, feeds=feeds).shape == (rows * parts, 6 // parts)


def test_a_long_graph_sees_what_has_changed_in_its_data_and_then_lets_it_go():
    x, addend = np.zeros(2), [1.0]
    first = chain(x, 10)
    second = ow.Add(first, addend)
    assert ow.run([first, second])[1].tolist() == [1, 1]
    x[:], addend[:] = 5, [2, 3]
    assert ow.run([first, second])[1].tolist() == [7, 8]
    batch = np.ones(2)
    ow.run([first, ow.Add(first, batch)])
    watched = weakref.ref(batch)
    del batch
    assert watched() is None


def test_a_plan_holds_no_default():
    table = np.ones(3)
    assert ow.run(ow.Neg(ow.Placeholder("x", "float64", [3], default=table))).tolist() == [-1] * 3
    assert ow.run(ow.Neg(ow.Placeholder("x", "float64", [3], default=2 * table))).tolist() == [-2] * 3
    watched = weakref.ref(table)
    del table
    assert watched() is None


def test_a_plan_holds_no_tensor():
    table, ids, shape, bags = np.ones((100, 2)), np.arange(100), np.array([-1]), np.arange(100)
    pooled = ow.Reshape(
        ow.UnsortedSegmentSum(ow.Gather(ow.Placeholder("x", "float64", [None, 2]), ids), ids, 100), shape
    )
    ow.run([pooled, ow.L2Loss(table)], feeds={"x": table}, backend="numpy")
    ow.run(ow.SegmentSum(table, bags), backend="numpy")
    watched = [weakref.ref(each) for each in (table, ids, shape, bags, pooled)]
    del table, ids, shape, bags, pooled
    assert [each() for each in watched] == [None] * 5


def test_the_plans_that_were_used_last_are_kept(monkeypatch):
    monkeypatch.setattr(kept, "MAX_PLANS", 3)
    ops = [ow.Neg(np.ones(size)) for size in range(4)]
    plans = [plan_of(op) for op in ops[:3]]
    assert plan_of(ops[0]) is plans[0]
    plan_of(ops[3])
    assert [plan_of(ops[k]) is plans[k] for k in (0, 2, 1)] == [True, True, False]


def chain(x, length, link=ow.Neg):
    for _ in range(length):
        x = link(x)
    return x


@pytest.mark.parametrize(
    "graph",
    [
        lambda k: ow.Neg(np.ones(k)),
        lambda k: chain(np.ones(k), 12),
        lambda k: chain(np.ones((k, *[1] * 31)), 5, lambda x: ow.Reshape(x, [k, *[1] * 31])),
        lambda k: ow.MergeAddOp(*[[1.0] * k] * 40),
        lambda k: ow.Unstack(np.ones((50, k))),
        lambda k: ow.Neg(np.ones(k)).named("\N{SPARKLES}" * 3000),
        lambda k: ow.ShapeOf(ow.Moments(np.ones(k, np.float32))[0]),
        lambda k: ow.Moments(ow.Unique(np.ones(k, np.float32))[0]),
    ],
)
def test_kept_plans_stay_within_their_bytes(monkeypatch, graph):
    monkeypatch.setattr(kept, "MAX_BYTES", 200_000)
    op = graph(1)
    assert plan_of(op) is plan_of(op)
    tracemalloc.start()
    try:
        for k in range(2, 40):
            ow.run(graph(k), backend="numpy")
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < kept.MAX_BYTES


def test_threads_share_a_plan():
    def total(k):
        return ow.run(ow.L2Loss(ow.Unique(np.arange(8.0) % k)[0]), backend="numpy")

    counts = [1 + k % 8 for k in range(100)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, counts)) == [sum(x * x for x in range(k)) / 2 for k in counts]
