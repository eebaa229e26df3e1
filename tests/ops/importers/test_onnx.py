"""What ONNX's own cases leave out, against its reference evaluator, Python and NumPy."""

import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto, defs, helper
from onnx.reference import ReferenceEvaluator

import opwire
from opwire_ops.catalog.formula import Formula
from opwire_ops.graph import registry
from opwire_ops.graph.fields import Number, TArg
from opwire_ops.graph.graph import Graph
from opwire_ops.importers import folding
from opwire_ops.importers.onnx import from_onnx
from opwire_ops.importers.tensorflow import from_tensorflow
from tests.support.models import onnx_model, refusal_of

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def run(model, **feeds):
    return opwire.run(list(from_onnx(model).values()), feeds=feeds, backend="numpy")


def assert_like_reference(model, **feeds):
    for result, expected in zip(run(model, **feeds), ReferenceEvaluator(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)


def op_names(model):
    return [node.op_name for node in Graph(list(from_onnx(model).values())).nodes]


def test_outputs_are_ops_over_placeholders():
    model = onnx_model(
        "(float[N, 3] x, float[2] unused) => (float[N, 3] x, float c, float[N, 1] v, int64[N, 1] i)",
        "c = Constant<value_float = 2.5>() k = Constant<value_ints = [1]>() v, i = TopK(x, k)",
    )
    outputs = from_onnx(model)
    assert all(isinstance(op, opwire.Op) for op in outputs.values())
    leaves = Graph(list(outputs.values())).leaves.values()
    assert [x for x in leaves if isinstance(x, opwire.Placeholder)] == [opwire.Placeholder("x", "float32", (None, 3))]
    assert [op.infer()[0].shape for op in outputs.values()] == [(None, 3), (), (None, 1), (None, 1)]
    assert_like_reference(model, x=X[0].T, unused=X[0, 0, :2])


def test_an_imported_graph_has_a_gradient():
    model = onnx_model(
        "(double[N, 3] x, int64[N, 2] i) => (double y)", "g = GatherElements<axis = 1>(x, i) y = ReduceSumSquare(g)"
    )
    (gradient,) = opwire.grad(from_onnx(model)["y"], [opwire.Placeholder("x", "float64", (None, 3))])
    result = opwire.run(gradient, feeds={"x": [[1, 2, 3], [4, 5, 6]], "i": [[0, 0], [2, 1]]}, backend="numpy")
    assert result.tolist() == [[4, 0, 0], [0, 10, 12]]


@pytest.mark.parametrize(("name", "dtype"), [("int8", np.int8), ("int64", np.int64), ("uint64", np.uint64)])
def test_integer_division_is_exact_and_rounds_toward_zero(name, dtype):
    info = np.iinfo(dtype)
    edges = [n for n in (info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.max - 2, info.max) if n >= info.min]
    pairs = [(a, b) for a, b in itertools.product(edges, edges) if b]
    a, b = np.array(pairs, dtype).T
    (result,) = run(onnx_model(f"({name}[N] a, {name}[N] b) => ({name}[N] y)", "y = Div(a, b)"), a=a, b=b)
    assert result.dtype == dtype
    assert result.tolist() == [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in pairs]


def test_integer_reductions_keep_their_dtype():
    body = "m = ReduceMean<axes = [1], keepdims = 0>(x) l = ReduceMin<axes = [1], keepdims = 0>(x)"
    x = np.array([[-3, -4], [2**60 + 1, 2**60 + 2], [LOWEST, 2]])
    mean, least = run(onnx_model("(int64[N, 2] x) => (int64[N] m, int64[N] l)", body, opset=13), x=x)
    assert mean.tolist() == [-3, 2**60 + 1, LOWEST // 2 + 1]
    assert least.tolist() == [-4, 2**60 + 1, LOWEST]


@pytest.mark.parametrize("kind", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "Max", "Min"])
def test_comparisons_with_nan_and_infinities(kind):
    edges = np.array([np.nan, -np.inf, -1, -0.0, 0, 2, np.inf], np.float32)
    model = onnx_model("(float[N, 1] a, float[N] b) => (y)", f"y = {kind}(a, b)")
    np.testing.assert_array_equal(
        run(model, a=edges[:, None], b=edges), ReferenceEvaluator(model).run(None, {"a": edges[:, None], "b": edges})
    )


def test_the_absolute_value_of_zero_is_positive():
    (result,) = run(onnx_model("(float[2] x) => (y)", "y = Abs(x)"), x=[0.0, -0.0])
    assert not np.signbit(result).any()


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Min"])
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_merges_broadcast(kind, rows):
    model = onnx_model("(float[N, 1] a, float[M] b, float c) => (y)", f"y = {kind}(a, b, c)")
    a, b, c = X[0, :rows, :1], X[1, 0], np.array(2, np.float32)
    function = {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min}[kind]
    np.testing.assert_array_equal(run(model, a=a, b=b, c=c)[0], function(np.broadcast_arrays(a, b, c), 0), strict=True)


def test_a_half_precision_norm_does_not_overflow():
    model = onnx_model("(float16[2] x) => (y)", "y = ReduceL2<keepdims = 0>(x)")
    assert run(model, x=np.array([3000, 4000], np.float16)) == [np.float16(5000)]


@pytest.mark.parametrize("size", [0, 1, 4])
def test_slices_whose_bounds_are_fed(size):
    inputs = "float[N] x, int64[1] start, int64[1] end, int64[1] axis, int64[1] step"
    (op,) = from_onnx(onnx_model(f"({inputs}) => (y)", "y = Slice(x, start, end, axis, step)")).values()
    x, bounds = X.ravel()[:size], [LOWEST, -5, -1, 0, 2, HIGHEST]
    for start, end, step in itertools.product(bounds, bounds, [LOWEST, -1, 2]):
        feeds = {"x": x, "start": [start], "end": [end], "axis": [-1], "step": [step]}
        first = max(start, -size) if step < 0 else start  # ONNX clamps to the first element, Python to before it
        assert opwire.run(op, feeds=feeds, backend="numpy").tolist() == x.tolist()[first:end:step]


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Slice<starts = [1, -3], ends = [9, -1], axes = [0, 2]>(x)"),
        (6, "y = Clip<min = -1.5>(x)"),
        (11, "u = Unsqueeze<axes = [-1, 0]>(x) y = Squeeze<axes = [0]>(u)"),
        (11, "y = ReduceSum<axes = [-1, 0], keepdims = 0>(x)"),
        (11, "a, y = Split<axis = 1, split = [1, 2]>(x)"),
        (13, "y = ReduceL2<axes = [1]>(x)"),
        (18, "y = ReduceMean(x)"),
        (18, "y = ReduceSum<noop_with_empty_axes = 1>(x)"),
        (18, "a = Constant<value_ints = [0, -1]>() y = Reshape(x, a)"),
        (18, "k = Constant<value_ints = [2]>() y, i = TopK<axis = 1, largest = 0>(x, k)"),
    ],
)
def test_the_forms_of_other_opsets(opset, body):
    assert_like_reference(onnx_model("(float[N, 3, 4] x) => (y)", body, opset), x=X)


def test_softmax_flattens_before_opset_13():
    (result,) = run(onnx_model("(float[N, 3, 4] x) => (y)", "y = Softmax(x)", opset=11), x=X)
    np.testing.assert_allclose(result, np.exp(X) / np.exp(X).sum((1, 2), keepdims=True), rtol=1e-6)


def test_a_float_range_may_end_on_a_value_that_rounds_to_its_limit():
    model = onnx_model("(double a, double b, double c) => (y)", "y = Range(a, b, c)")
    np.testing.assert_array_equal(run(model, a=1, b=1.3, c=0.1)[0], 1 + 0.1 * np.arange(4))


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_size_that_sets_a_rank_is_followed_through_shape_arithmetic(rows):
    model = onnx_model(
        "(float[2, 3, 4] x, int64[N, 1, 2] i) => (y)",
        """s = Shape(i) ends = Constant<value_ints = [0, 2]>() t = Gather(s, ends)
           r = Reshape<allowzero = 1>(i, t) y = GatherND(x, r)""",
    )
    i = np.tile([[[1, -1]]], (rows, 1, 1))
    np.testing.assert_array_equal(run(model, x=X, i=i)[0], X[i[:, 0, 0], i[:, 0, 1]], strict=True)


def test_a_range_of_float32_is_counted_in_float64():
    assert len(run(onnx_model("(float a, float b, float c) => (y)", "y = Range(a, b, c)"), a=0, b=0.3, c=0.1)[0]) == 4


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize(("shape", "rest"), [([0, -1], (12,)), ([0, 2, -1, 1], (2, 6, 1)), ([0, -1, 0], (3, 4))])
def test_a_reshape_that_copies_an_empty_batch(rows, shape, rest):
    model = onnx_model("(float[N, 3, 4] x) => (y)", "y = Reshape(x, shape)", shape=np.array(shape))
    np.testing.assert_array_equal(run(model, x=X[:rows])[0], X[:rows].reshape(rows, *rest), strict=True)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_a_scatter_of_bools(reduction):
    model = onnx_model(
        "(bool[3] x, int64[4, 1] i, bool[4] u) => (y)", f'y = ScatterND<reduction = "{reduction}">(x, i, u)'
    )
    feeds = {"x": np.array([1, 0, 1], bool), "i": np.array([[0], [0], [1], [2]]), "u": np.array([1, 1, 1, 0], bool)}
    np.testing.assert_array_equal(run(model, **feeds), ReferenceEvaluator(model).run(None, feeds), strict=True)


def test_the_remainder_of_floats_has_the_sign_of_the_dividend():
    edges = np.array([np.nan, -np.inf, -7.5, -2, -0.0, 0, 1e-30, 2, 1e30, np.inf], np.float32)
    (result,) = run(
        onnx_model("(float[N, 1] a, float[N] b) => (y)", "y = Mod<fmod = 1>(a, b)"), a=edges[:, None], b=edges
    )
    with np.errstate(invalid="ignore"):
        assert repr(result) == repr(np.fmod(edges[:, None], edges))  # which tells -0 from 0


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding_that_is_wider_than_its_axis(mode):
    model = onnx_model("(float[N, 3, 4] x, int64[6] p) => (y)", f'y = Pad<mode = "{mode}">(x, p)', opset=19)
    expected = np.pad(X[:1, :, 1:], [(2, 0), (7, 5), (0, 1)], mode)
    np.testing.assert_array_equal(run(model, x=X[:1], p=[2, 7, -1, 0, 5, 1])[0], expected, strict=True)


def test_a_layer_norm_of_values_far_from_zero():
    model = onnx_model(
        "(float[N, 4] x) => (y)", "y = LayerNormalization<epsilon = 0.0>(x, s)", s=np.ones(4, np.float32)
    )
    np.testing.assert_allclose(run(model, x=X[0] + 10_000)[0], [(np.arange(4) - 1.5) / 1.25**0.5] * 3, rtol=1e-6)


@pytest.mark.parametrize("ids", [np.array(7), np.array([[0, -1], [5, 5]])])
@pytest.mark.parametrize(("axis", "shape"), [(0, ()), (0, (300,)), (1, (8,))])
def test_only_the_rows_that_are_gathered_from_a_quantized_table_become_floats(ids, axis, shape):
    rng = np.random.default_rng(0)
    table, zero = (rng.integers(256, size=size, dtype=np.uint8) for size in [(300, 8), shape])
    body = f"floats = DequantizeLinear<axis = {axis}>(table, scale, zero) y = Gather(floats, ids)"
    signature = f"(int64{list(ids.shape) or ''} ids) => (y)"
    model = onnx_model(signature, body, 19, table=table, scale=rng.random(shape, np.float32), zero=zero)
    assert_like_reference(model, ids=ids)
    assert all(node.infer()[0].shape != table.shape for node in Graph(list(from_onnx(model).values())).nodes)


@pytest.mark.parametrize(
    "body",
    [
        "s = Mul(x, x) t = ReduceSum(s, axes) y = Sqrt(t)",
        "s = Pow(x, two) t = ReduceSum(s, axes) y = Pow(t, half)",
        "t = ReduceSumSquare(x, axes) p = Mul(t, t) y = Sqrt(p)",
    ],
)
def test_a_norm_in_parts_has_a_gradient_of_0_at_zeros(body):
    model = onnx_model("(float[N, 2] x) => (y)", body, axes=np.array([1]), two=np.float32(2), half=np.float32(0.5))
    x, imported = np.array([[0, 0], [3, 4]], np.float32), from_onnx(model)
    assert_like_reference(model, x=x)
    gradient = opwire.run(opwire.grad(imported["y"], imported.inputs["x"]), feeds={"x": x}, backend="numpy")
    np.testing.assert_allclose(gradient, 2 * x if "Square" in body else x / 5, rtol=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "a = Abs(x) b = Exp(x) s = Mul(a, b) t = ReduceSum(s, axes) y = Sqrt(t)",
        "n = Neg(x) e = Exp(n) t = ReduceSum(e, axes) l = Log(t) y = Sub(x, l)",
        "e = Exp(x) t = ReduceSum<keepdims = 0>(e, axes) l = Log(t) y = Sub(x, l)",
        "s = Softmax(x) n = Neg(x) c = Less(x, n) y = Where(c, x, s)",
        "t = Transpose(x) n = Neg(x) m = Max(x, t) y = Min(m, n)",
    ],
)
def test_what_only_resembles_an_idiom_keeps_its_value(body):
    assert_like_reference(onnx_model("(float[N, N] x) => (y)", body, axes=np.array([1])), x=X[0, :, 1:] / 4)


def test_constants_and_known_shapes_are_folded():
    model = onnx_model(
        "(float[N, 64] x) => (y)",
        "t = Transpose(w) s = Shape<start = 1>(x) n = Cast<to = 1>(s) u = Div(t, n) y = MatMul(x, u)",
        w=np.ones((32, 64), np.float32),
    )
    assert op_names(model) == ["matmul"]
    assert_like_reference(model, x=np.ones((2, 64), np.float32))


def test_folding_leaves_a_large_result_to_the_run():
    doublings = " ".join(f"c{n + 1} = Concat<axis = 0>(c{n}, c{n})" for n in range(40))
    body = f"big = ConstantOfShape(shape) y = ReduceSum(big) {doublings}"
    model = onnx_model("() => (y, c40)", body, shape=np.array([2**20, 2**20]), c0=np.ones(1))
    from_onnx(onnx_model("(float x) => (y)", "y = Neg(x)"))  # so that no module is loaded while we measure
    tracemalloc.start()
    outputs = from_onnx(model)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20
    assert outputs["c40"].infer() == [opwire.Spec("float64", [2**40])]
    with pytest.raises(opwire.TooLarge):
        opwire.run(outputs["y"], backend="numpy")


def test_folded_copies_of_a_weight_share_one_allowance(monkeypatch):
    weight = np.arange(1000.0)
    monkeypatch.setattr(folding, "ALLOWANCE_BYTES", 2 * weight.nbytes)
    body = " ".join(f"{name} = Neg(w)" for name in "abcde") + " y = Sum(a, b, c, d, e)"
    model = onnx_model("() => (y)", body, w=weight)
    assert op_names(model) == ["neg", "neg", "neg", "mergeadd"]
    assert_like_reference(model)


def test_a_deep_graph_in_any_order():
    depth = 2 * sys.getrecursionlimit()
    body = " ".join(f"x{n + 1} = Add(x{n}, x0)" for n in reversed(range(depth)))
    assert run(onnx_model(f"(int64 x0) => (x{depth})", body), x0=1) == [depth + 1]


def test_any_name_serves_for_a_node_and_shows_in_its_errors():
    model = onnx_model("(float[N, 3] x, int64[N, 1] i) => (y)", "a = GatherElements(x, i) b = Neg(a) y = Neg(b)")
    for node, name in zip(model.graph.node, ["layer\n0:pick", "same", "same"], strict=True):
        node.name = name
    graph = Graph(list(from_onnx(model).values()))
    assert len(set(graph.names.values())) == len(graph.names)
    with pytest.raises(opwire.IndexOutOfRange, match=r"^node 'layer_0_pick\.GatherElements.* = 9 is out of range"):
        run(model, x=X[0, :1, :3], i=[[9]])


def test_unsupported_nodes_are_listed_at_once_before_anything_is_computed():
    model = onnx_model(
        "(float[2] x) => (y, z, w, v)",
        """bad = Gather(weight, far) t = LRN(bad) y = Conv(t, t) z = com.example.Gather(x) unused = GRU(x)
           w = Scan(x) v = CastLike(x, x)""",
        opset=13,
        weight=np.ones(2),
        far=np.array(9),
    )
    assert refusal_of(from_onnx, model) == (
        "the model has unsupported node types: CastLike of opset 13, Conv, LRN, Scan, com.example.Gather; "
        "a graph of ops has no loops"
    )


def test_a_node_that_changed_after_the_newest_opset_that_we_know(monkeypatch):
    monkeypatch.setattr("opwire_ops.importers.onnx.graphs.NEWEST_OPSET", 13)
    model = onnx_model("(float x) => (y)", "n = Neg(x) y = Relu(n)")
    assert refusal_of(from_onnx, model).endswith("types: Relu of opset 18")


@pytest.mark.parametrize(
    ("signature", "body", "opset", "message"),
    [
        ("(float[2] x)", "y = Neg(z)", 18, "no tensor 'z'"),
        ("(float[2] x)", "y = Neg(z) z = Neg(y)", 18, "a cycle"),
        ("(float[2] x)", "y = Neg(x) y = Abs(x)", 18, "both produce 'y'"),
        ("(float[2] x)", "y = Add(x)", 18, "does not let it have 1 input(s)"),
        ("(float[2] x)", 'y = Add(x, "")', 18, "Add 'y'"),
        ("(float[2] x)", "z, y = Neg(x)", 18, "it has 1 output(s)"),
        ("(float[2] x)", "y = Unsqueeze<axes = [0]>(x)", 13, "opset 13 does not let it"),
        ("(float[2] x)", "y = Concat<axis = 0.5>(x)", 18, "no attribute 'axis' of that type"),
        ("(float[2] x)", "y = Cast(x)", 18, "malformed"),
        ("(float[2] x)", "y = Cast<to = 8>(x)", 18, "dtype string is not one of"),
        ("(float[2] x)", "y = Add<broadcast = 1, axis = 0>(x, x)", 6, "Add that broadcasts from an axis"),
        ("(float[2] x)", "y = Neg(x)", 999, "opset 999"),
        ("(float[2] x)", "a, y = Split<split = [1, 2]>(x)", 11, "do not add up"),
        ("(float[2] x)", 'y = Constant<value_string = "a">()', 18, "expected numbers"),
        ("(float[N] x)", "y = Squeeze(x)", 18, "sets the rank"),
        ("(float[2] x, int64[N] s)", "y = Reshape(x, s)", 18, "sets the rank"),
        ("(float[2] x, double[2] d)", "y = Add(x, d)", 18, "x is float32 but y is float64"),
        ("(float[2] x, float[3] z)", "y = Sum(x, z)", 18, "does not broadcast"),
        ("(float[2] x, int64[1, 1] i)", 'y = ScatterND<reduction = "or">(x, i, x)', 18, "expected one of none, add"),
        ("(uint8[2] x)", "y = Pack<bits = 9>(x)", 29, "bits must be between"),
        ("(float[2] x)", 'y = Gelu<approximate = "quick">(x)', 20, "expected one of none, tanh"),
        ("(float[2] x)", "y = PRelu(x, x)", 6, "PRelu of opset 6"),
        ("(float[] x)", "y = Neg(x)", 18, "input 'x': its rank is not declared"),
        ("(seq(float[2]) x)", "y = Identity(x)", 18, "expected a tensor"),
    ],
)
def test_a_bad_model_is_a_one_line_error(signature, body, opset, message):
    model = onnx_model(f"{signature} => (y)", body, opset)
    assert message in refusal_of(from_onnx, model)


def test_a_weight_that_does_not_fill_its_shape():
    model = onnx_model("() => (y)", "y = Neg(w)")
    model.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2**40], float_data=[1]))
    assert "initializer 'w': its data does not fill its shape" in refusal_of(from_onnx, model)


def test_a_bfloat16_weight():
    model = onnx_model("() => (y)", "y = Cast<to = 1>(w)")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.BFLOAT16, [2], [1.5, -3]))
    assert run(model)[0].tolist() == [1.5, -3]


@pytest.mark.usefixtures("own_registry")
def test_a_users_op_imports_the_nodes_that_it_names():
    class Scale(Formula, name="scale", onnx=["com.example.Scale", "Neg"]):
        x: Number
        factor: TArg = 2.0

        def _formula(self, x):
            return x * self.factor

    model = onnx_model("(float x) => (y)", "a = com.example.Scale<factor = 3.0>(x) b = com.example.Scale(a) y = Neg(b)")
    assert run(model, x=1) == [-6]
    model = onnx_model("(float x) => (y)", "y = com.example.Scale<shift = 3.0>(x)")
    assert "scale has no argument for the attribute 'shift'" in refusal_of(from_onnx, model)


def test_every_onnx_name_of_an_op_is_a_type_of_node():
    assert [name for op in registry.all_ops() for name in op.onnx_names if not defs.has(name)] == []


def test_the_frameworks_are_loaded_only_by_a_call():
    code = (
        "import sys, opwire_ops.importers.onnx, opwire_ops.importers.tensorflow;"
        "print({'onnx', 'tensorflow', 'google.protobuf'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(("importer", "extra"), [(from_onnx, "onnx"), (from_tensorflow, "tensorflow")])
def test_a_missing_extra_is_named(importer, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    assert f"needs the [{extra}] extra" in refusal_of(importer, "model")
