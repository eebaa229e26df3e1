"""Functions, branches and loops, and the limits on them."""

import numpy as np
import onnx.parser
import pytest

import opwire
from opwire import from_onnx
from opwire_ops.importers import walk
from tests.support.models import onnx_model, refusal_of

X = np.array([[-1, 2], [3, -4]], np.float32)
OPSETS = 'opset_import: ["" : 18, "own" : 1]'


def with_functions(body, *functions, outputs="y"):
    definitions = " ".join(f'<domain: "own", {OPSETS}> {function}' for function in functions)
    return onnx.parser.parse_model(
        f"<ir_version: 9, {OPSETS}> m (float[N, 2] x) => ({outputs}) {{{body}}} {definitions}"
    )


def run(model, **feeds):
    return opwire.run(from_onnx(model)["y"], feeds=feeds, backend="numpy")


def test_functions_pass_attributes_on_and_may_leave_inputs_and_outputs_out():
    model = with_functions(
        'a = own.Outer<slope = 0.5>(x) "", b = own.Inner(x) y = Add(a, b)',
        """Outer <slope> (x) => (y) {
               low = Constant<value_float = 0.0>() c, y = own.Inner<alpha: float = @slope>(x, low) }""",
        """Inner <alpha: float = 0.25> (x, low) => (unused, y) {
               unused = Neg(x) n = Neg(x) c = Clip(n, low) m = Neg(c) y = LeakyRelu<alpha: float = @alpha>(m) }""",
    )
    expected = 0.5 * np.minimum(X, 0) + np.where(X > 0, X, 0.25 * X)
    np.testing.assert_array_equal(run(model, x=X), expected, strict=True)


def test_an_error_in_a_function_names_the_call():
    model = with_functions("y = own.Block(x)", "Block (x) => (y) { c = Conv(x, x) y = LRN<size = 1>(c) }")
    assert refusal_of(from_onnx, model) == "Block 'y': the model has unsupported node types: Conv, LRN"


def chain(length, calls=1):
    """Each function calls the next so many times."""
    links = (" ".join(f"x{i + 1} = own.F{n + 1}(x{i})" for i in range(calls)) for n in range(1, length))
    functions = [f"F{n} (x0) => (x{calls}) {{ {link} }}" for n, link in enumerate(links, 1)]
    return with_functions("y = own.F1(x)", *functions, f"F{length} (x) => (y) {{ y = Neg(x) }}")


def test_functions_nest_up_to_the_limit():
    np.testing.assert_array_equal(run(chain(walk.MAX_DEPTH), x=X), -X)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (chain(walk.MAX_DEPTH + 1), "over 32 deep"),
        (chain(2000), "over 32 deep"),
        (chain(30, calls=2), "over 100,000 nodes"),
        (with_functions("y = own.F(x)", "F (x) => (y) { y = own.F(x) }"), "'F' calls itself"),
        (
            with_functions(
                "y = own.F(x)",
                "F (x) => (y) { y = own.G(x) }",
                "G (x) => (y) { y = If<then_branch = a() => (z) { z = own.F(x) }, else_branch = b() => (x) {}>(x) }",
            ),
            "calls itself",
        ),
    ],
    ids=["deep", "far too deep", "doubling", "recursive", "recursive through a branch"],
)
def test_a_model_past_a_limit_is_refused_before_any_node_is_lowered(model, message, monkeypatch):
    monkeypatch.delattr(walk, "lower")
    assert message in refusal_of(from_onnx, model)


def test_the_bodies_that_onnx_defines_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(walk, "MAX_INLINED_NODES", 20)
    body = " ".join(f"x{n + 1} = HardSwish(x{n})" for n in range(20))
    assert "over 20 nodes" in refusal_of(from_onnx, onnx_model("(float x0) => (x20)", body))


@pytest.mark.parametrize("width", [1, 2])
def test_a_branch_is_chosen_by_a_fixed_size_and_the_other_may_be_anything(width):
    def branch(name, is_taken):
        inner = "w = If<then_branch = c() => (v) { v = Mul(x, doubled) }, else_branch = d() => (x) {}>(yes)"
        return f"{name}() => (w) {{ {inner if is_taken else 'w = Conv(x, x)'} }}"

    body = f"""size = Shape<start = 1>(x) narrow = Equal(size, one) doubled = Add(x, x)
        y = If<then_branch = {branch("a", width == 1)}, else_branch = {branch("b", width == 2)}>(narrow)"""
    model = onnx_model(f"(float[N, {width}] x) => (y)", body, one=np.array([1]), yes=np.array(True))
    np.testing.assert_array_equal(run(model, x=X[:, :width]), 2 * X[:, :width] ** 2)


def test_a_branch_on_a_feed_is_refused():
    model = onnx_model("(bool c) => (y)", "y = If<then_branch = a() => (c) {}, else_branch = b() => (c) {}>(c)")
    assert refusal_of(from_onnx, model).startswith("If 'y': its condition must be a constant")


BAG = """
    length = Shape(ids) bounds = Concat<axis = 0>(offsets, length) ends = Slice(bounds, one, last, zero, one)
    count = Size(ends)
    y = Loop<body = b(int64 i, bool going) => (bool yes, float[2] row) {
        s = Gather(bounds, i) e = Gather(ends, i) start = Unsqueeze(s, zero) end = Unsqueeze(e, zero)
        own = Slice(ids, start, end, zero) rows = Gather(table, own) row = ReduceSum<keepdims = 0>(rows, zero)
    }>(count, yes)"""


def bag(body=BAG):
    constants = {"zero": np.array([0]), "one": np.array([1]), "last": np.array([2**63 - 1]), "yes": np.array(True)}
    return onnx_model("(int64[N] ids, int64[B] offsets) => (y)", body, table=X, **constants)


def test_the_loop_of_a_bag_means_what_onnx_says():
    feeds = {"ids": np.array([0, 1, 1, 0, -1]), "offsets": np.array([1, 1, 3])}
    np.testing.assert_array_equal(run(bag(), **feeds), [[0, 0], 2 * X[1], X[0] + X[1]])
    with pytest.raises(opwire.InvalidArgument, match=r"y\.Loop"):
        run(bag(), ids=[0, 1], offsets=[1, 0])


def test_the_offsets_of_a_bag_may_be_int32():
    model = bag()
    model.graph.input[1].type.tensor_type.elem_type = onnx.TensorProto.INT32
    np.testing.assert_array_equal(run(model, ids=[0, 1, 1], offsets=np.int32([0, 1])), [X[0], 2 * X[1]])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ReduceSum", "ReduceProd"),
        ("keepdims = 0", "keepdims = 1"),
        ("(rows, zero)", "(rows, one)"),
        ("Gather(table", "Gather<axis = 1>(table"),
        ("start, end, zero", "end, start, zero"),
        ("Slice(bounds, one, last, zero, one)", "Add(bounds, one)"),
        ("e = Gather(ends, i)", "e = Gather(ends, s)"),
    ],
)
def test_a_loop_that_only_looks_like_a_bag_is_refused(old, new):
    assert refusal_of(from_onnx, bag(BAG.replace(old, new))).startswith("Loop 'y': a graph of ops has no loops")
