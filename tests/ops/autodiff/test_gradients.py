import numpy as np
import pytest

import opwire as ow
from opwire import Placeholder, grad, run
from opwire_ops.core import dtypes
from opwire_ops.graph import registry
from opwire_ops.graph.fields import Number
from tests.support.differences import assert_matches_differences, weighted_sum
from tests.support.references import reference_of
from tests.support.samples import EXAMPLES, assert_inferred, mapped, rounded, typed

random = np.random.default_rng(3)


def has_gradient(op, example):
    return op.schema["differentiable"] and variables(typed(op(**example.fields)))


def variables(op):
    return reference_of(type(op)).variables(op)


DIFFERENTIABLE = [case for case in EXAMPLES if has_gradient(*case.values)]
SMOOTH = [case for case in DIFFERENTIABLE if not reference_of(case.values[0]).jumps]


def normal(*shape):
    return random.standard_normal(shape)


def with_zeros(*shape):
    return np.where(np.arange(np.prod(shape)).reshape(shape) % 5 < 2, 0.0, normal(*shape))


def hard_cases():
    """Each indexed family with duplicate, negative and dropped indices, and with zeros where they are smooth."""
    ids, rows = np.array([[2, -1, 0], [2, 2, -5]]), np.array([[1, -1], [3, 1]])
    tuples = np.array([[[0, 1], [-4, -2]], [[3, 2], [0, 1]]])
    indexed = [op for op in registry.all_ops() if op.schema["family"] in ("scatter", "segment", "segment_bp")]
    for name in (op.op_name for op in indexed if op.schema["differentiable"]):
        values = normal if any(word in name for word in ("max", "min", "div")) else with_zeros
        seed = [normal(4, 2)] * name.endswith("_bp")
        if name.startswith("unsorted_segment"):
            yield ow.build(name, [values(2, 3, 2), ids, *seed], i_args=[4])
        elif name.startswith("segment"):
            yield ow.build(name, [values(6, 2), np.array([0, 0, 0, 1, 3, 3]), *seed])
        elif name.startswith("scatter_nd_"):
            yield ow.build(name, [values(4, 3, 2), tuples, values(2, 2, 2)])
            yield ow.build(name, [values(2), np.zeros((3, 0), int), values(3, 2) + 1])
        elif name.startswith("scatter_") and name != "scatter_nd":
            yield ow.build(name, [values(4, 2), rows, values(2, 2, 2)])
    yield ow.ScatterNd(tuples, with_zeros(2, 2, 2), (4, 3, 2))
    yield ow.GatherNd(normal(4, 3, 2), tuples)
    yield ow.GatherNd(normal(2, 4, 3, 2), tuples.astype(np.int8), batch_dims=1)
    yield ow.GatherNd(normal(2, 2, 4, 3), tuples, batch_dims=2)
    yield ow.GatherNd(normal(2, 3), np.zeros((2, 4, 0), int), batch_dims=1)
    yield ow.EmbeddingLookup(normal(4, 2), rows)
    yield from (ow.Gather(normal(4, 4, 4), at, axis) for axis in (0, 1, -1) for at in (rows, np.array(-2)))
    yield ow.TopK(normal(5), 3)
    yield ow.TopK(normal(2, 2, 4), 2)
    yield ow.Concat(normal(2, 0), normal(2, 3), normal(2, 1), axis=1)
    for op in (ow.ReduceSum, ow.ReduceMean, ow.ReduceMax):
        yield from (op(normal(2, 3, 2), axes, keep) for axes in ((), (0, -1)) for keep in (False, True))
        yield op(normal())
    for op in (ow.Add, ow.Subtract, ow.Multiply, ow.Divide, ow.Maximum, ow.Minimum):
        yield op(normal(2, 1, 3), normal(4, 1) + 3)
    for x, y in [((3,), (3,)), ((3,), (2, 3, 3)), ((2, 3, 3), (3,)), ((2, 1, 3, 3), (2, 3, 3))]:
        yield from (ow.Matmul(normal(*x), normal(*y), *flags, alpha=0.5) for flags in np.ndindex(2, 2, 2))


@pytest.mark.parametrize(("op", "example"), SMOOTH)
def test_examples_against_central_differences(op, example):
    instance = typed(op(**example.fields))
    assert_matches_differences(weighted_sum(instance), variables(instance))


@pytest.mark.parametrize("op", list(hard_cases()), ids=lambda op: op.op_name)
def test_hard_cases_against_central_differences(op):
    assert_matches_differences(weighted_sum(op), variables(op))


def test_a_named_op_runs_in_one_graph_with_its_gradient():
    for case in DIFFERENTIABLE:
        op, example = case.values
        plain = typed(op(**example.fields))
        named, arrays = plain.named("s"), variables(plain)[:1]
        k = next(k for k, spec in enumerate(plain.infer()) if "float" in spec.dtype)
        _, got = run([named[k], grad(named[k], *arrays)], backend="numpy")
        np.testing.assert_array_equal(got, run(grad(plain[k], *arrays), backend="numpy"), case.id, strict=True)


@pytest.mark.parametrize(("op", "example"), SMOOTH)
def test_second_derivatives_against_central_differences(op, example):
    instance = typed(op(**example.fields))
    arrays = variables(instance)
    slopes = grad(weighted_sum(instance), arrays)
    slope = ow.MergeAddOp(*(ow.ReduceSum(g * normal(*x.shape)) for x, g in zip(arrays, slopes, strict=True)))
    if not reference_of(op).twice:
        with pytest.raises(ow.InvalidArgument, match="it has no gradient"):
            grad(slope, arrays)
    else:
        assert_matches_differences(slope, arrays)


@pytest.mark.parametrize("op", list(hard_cases()), ids=lambda op: op.op_name)
def test_unknown_dimensions_give_the_same_gradient(op):
    feeds = {}

    def forget(x, role):
        if role.kind == "shape":
            return x
        feeds[name := f"x{len(feeds)}"] = x
        known = x.shape[-1:] if role.kind == "index" and "_nd" in op.op_name else ()
        return Placeholder(name, x.dtype, (*[None] * (x.ndim - len(known)), *known))

    unknown, seed = mapped(op, forget), normal(*run(op[0]).shape)
    gradients = grad(unknown[0], variables(unknown), seed)
    for gradient, x in zip(gradients, variables(op), strict=True):
        assert_inferred(gradient.infer(), [x])
    for got, expected in zip(run(gradients, feeds=feeds), run(grad(op[0], variables(op), seed)), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(("op", "example"), DIFFERENTIABLE)
def test_a_gradient_has_its_inputs_dtype_also_beside_untyped_siblings(op, example):
    untyped = op(**example.fields)
    constant = reference_of(op).constant
    tensors = [x for x in untyped._operands if not x.role.inline]
    chosen = [position for position, x in enumerate(tensors) if x.role.shared and x.label not in constant]
    for dtype in ("float32", "bfloat16"):
        for position in chosen:
            order = iter(range(99))
            instance = mapped(untyped, lambda x, _: rounded(x, dtype) if next(order) == position else x)  # noqa: B023
            x = next(x.tensor for x in instance._operands if isinstance(x.tensor, np.ndarray))
            got = run(grad(next(y for y in instance if y.infer()[0].dtype in dtypes.FLOATS), x))
            assert (got.dtype, got.shape) == (dtypes.NUMPY[dtype], x.shape)


def test_ties_share_evenly(backend):
    x, y, z = np.array([2.0, 2.0, 1.0]), np.array([2.0, 0.0, 1.0]), np.array([2.0, 2.0, 5.0])

    def gradients(op, *wrt):
        return [g.tolist() for g in run(grad(op, wrt), backend=backend)]

    assert gradients(ow.UnsortedSegmentMax(x, [0, 0, 0], 1), x) == [[0.5, 0.5, 0]]
    assert gradients(ow.SegmentMin(z, [0, 0, 0]), z) == [[0.5, 0.5, 0]]
    assert gradients(ow.ReduceMax(x), x) == [[0.5, 0.5, 0]]
    assert gradients(ow.Minimum(x, y), x, y) == [[0.5, 0, 0.5], [0.5, 1, 0.5]]
    assert gradients(ow.MergeMax(x, y, z), x, z) == [[1 / 3, 0.5, 0], [1 / 3, 0.5, 1]]
    assert gradients(ow.ScatterMax(y, [0, 0, 1], x), y, x) == [[1 / 3, 0, 1], [1 / 3, 1 / 3, 1]]


def test_counts_do_not_overflow_a_narrow_dtype():
    x = np.ones(2**17, np.float16)
    for op in (ow.ReduceMean(x), ow.ReduceMax(x), ow.UnsortedSegmentMean(x, np.zeros(2**17, int), 1)):
        assert set(run(grad(op, x)).tolist()) == {2.0**-17}


def test_an_unconnected_input_and_a_constant_path_give_zeros():
    x, other = np.array([1.0, 2.0]), np.ones((2, 2), np.float32)
    stepwise = ow.Cast(ow.Cast(x, "int32"), "float64") + ow.Cast(ow.Equals(x, 1), "float64") + ow.ZerosLike(x)
    with pytest.warns(UserWarning, match=r"wrt\[1\] is not in y's graph") as caught:
        dx, d_other = run(grad(stepwise, [x, other]))
    assert [warning.filename for warning in caught] == [__file__]
    assert dx.tolist() == [0, 0]
    np.testing.assert_array_equal(d_other, np.zeros_like(other), strict=True)


def test_a_copy_of_what_y_was_built_from_is_warned_of():
    table = np.ones((2, 2))
    rows = ow.Exp(table[0])
    for copy in (table[0], rows):
        with pytest.warns(UserWarning, match="the very object"):
            grad(rows.named("rows"), copy)


def test_with_respect_to_an_intermediate_and_to_y_itself():
    x = np.array([1.0, 2.0])
    middle = ow.Multiply(x, 3)
    y = middle * middle
    assert [g.tolist() for g in run(grad(y, [middle, x, y], seed=[1, 10]))] == [[6, 120], [18, 360], [1, 10]]


def test_many_uses_do_not_stall_a_narrow_dtype():
    x = rounded([1], "bfloat16")
    assert run(grad(ow.MergeAddOp(*[x] * 4096) + ow.MergeAddOp(*[x] * 1024), x)).tolist() == [5120]


def test_a_nested_list_of_the_graph_is_one_tensor():
    w = [[1.0, 2.0], [3.0, 4.0]]
    assert run(grad(ow.Multiply(w, w), w)).tolist() == [[2, 4], [6, 8]]


@pytest.mark.parametrize("uses", [1, 9])
def test_an_untyped_lists_gradient_has_its_siblings_dtype_however_often_it_is_used(uses):
    w = [1.0, 2.0]
    got = run(grad(ow.MergeAddOp(np.ones(2, np.float32), *[w] * uses), w))
    np.testing.assert_array_equal(got, np.float32([uses, uses]), strict=True)


def test_a_whole_factor_that_int64_cannot_hold():
    x = np.ones(1)
    assert run(grad(ow.Multiply(x, 2**63), x)).tolist() == [2.0**63]


def test_float16_intermediates_do_not_overflow():
    y, updates = np.float16([1e-5]), np.float16([2**-7, 2**-7])
    assert run(grad(ow.Divide(0, y), y)) == 0
    assert run(grad(ow.ScatterMul([512], [0, 0], updates), updates, seed=[512])).tolist() == [2048, 2048]


def test_special_functions_at_the_edges_of_their_domains():
    x = np.array([-1, 0, np.inf])
    np.testing.assert_array_equal(run(grad(ow.Igamma(1, x), x)), [np.nan, 1, 0])
    np.testing.assert_array_equal(run(grad(ow.Igamma(2, x), x)), [np.nan, 0, 0])
    np.testing.assert_array_equal(run(grad(ow.BetaInc(1, 1, x), x)), [np.nan, 1, np.nan])


def test_a_stored_tensor_that_is_mentioned_with_and_without_its_spec():
    typed, bare = ow.Stored("t", "float32", [3]), ow.Stored("t")
    for slope in grad(typed * typed, bare), grad(bare * bare, typed), grad(bare * bare, bare) + typed:
        with pytest.raises(ow.InvalidArgument, match=r"use client\.infer"):
            slope.infer()


X = np.array([1.0, 2.0])


@pytest.mark.parametrize(
    ("ask", "error", "message"),
    [
        (lambda: grad(ow.Igamma(X, 1), [X]), ow.InvalidArgument, "igamma: .* with respect to x only, not a"),
        (lambda: grad(ow.Polygamma(X, 1.0), [X]), ow.InvalidArgument, "x only, not n"),
        (lambda: grad(ow.Unique(X)[0], [X]), ow.InvalidArgument, "unique: it has no gradient"),
        (lambda: grad(ow.Neg(X), [X], seed=[1.0]), ow.ShapeMismatch, "seed has shape"),
        (lambda: grad(ow.Neg(X), [X], seed=np.ones(2, "f4")), ow.DtypeMismatch, "seed is float32"),
        (lambda: grad(ow.Neg(X), [np.arange(2)]), ow.DtypeMismatch, r"wrt\[0\] is int64"),
        (lambda: grad(ow.Neg(2.0), [2.0]), ow.InvalidArgument, "plain number"),
    ],
)
def test_refusals(ask, error, message):
    with pytest.raises(error, match=message):
        ask()


@pytest.mark.parametrize("x", [np.float32([1, 2]), [1, 2], [1.0, 2.0]], ids=repr)
def test_arithmetic_on_a_field_in_a_vjp_builds_ops_in_the_dtype_that_the_op_took(x):
    class Scale(ow.Op):
        """`2 * x * y`."""

        op_name = "scale"
        x: Number
        y: Number

        def _infer(self, x, y):
            return [ow.Spec(x.dtype, x.shape)]

        def _vjp(self, seed):
            return {"x": 2 * self.y * seed, "y": 2 * self.x * seed}

    y = np.float32([3, 5])
    slope = grad(Scale(x, y), y)
    np.testing.assert_array_equal(run(slope), np.float32([2, 4]), strict=True)
    if not isinstance(x[0], int):
        assert run(grad(slope, x)).tolist() == [2, 2]
