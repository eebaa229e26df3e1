"""Traced TensorFlow functions, imported, against TensorFlow's own results."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import opwire
from opwire_ops.graph import registry
from opwire_ops.graph.graph import Graph
from opwire_ops.importers.onnx import from_onnx
from opwire_ops.importers.tensorflow import from_tensorflow
from opwire_ops.importers.tensorflow.nodes import LOWERINGS
from tests.support.models import import_model, onnx_model, refusal_of

raw = tf.raw_ops
random = np.random.default_rng(3)
X = random.uniform(0.5, 3, (5, 3)).astype(np.float32)
Y = random.normal(size=(5, 3)).astype(np.float32)
CUBE = random.normal(size=(2, 3, 4, 5))
WHOLE = np.array([[7, -7, 0], [-8, 9, 5], [1, -1, -6], [4, 4, -9], [2, -3, 8]], np.int32)
EDGES = np.array([np.nan, -np.inf, -1, 0, 2, np.inf], np.float32)
UNSORTED, SORTED = np.array([2, 0, -1, 2, 2], np.int32), np.array([0, 0, 2, 2, 3], np.int32)
ROWS = np.array([4, 0, 0, 3, 1])
TUPLES = np.array([[4, 0], [1, 2], [4, 0]])


def trace(function, inputs, open_rows=True, **options):
    shapes = [(None, *x.shape[1:]) if open_rows and x.ndim else x.shape for x in inputs]
    specs = [tf.TensorSpec(shape, x.dtype, f"in{n}") for n, (x, shape) in enumerate(zip(inputs, shapes, strict=True))]
    return tf.function(function, autograph=False, **options).get_concrete_function(*specs)


def graph_def(function, *inputs):
    return trace(function, inputs).graph.as_graph_def()


def assert_same(traced, inputs, backend="numpy"):
    names = [output.name for output in traced.outputs]
    outputs = from_tensorflow(traced.graph.as_graph_def(), names)
    assert list(outputs) == names
    results = opwire.run(list(outputs.values()), feeds={f"in{n}": x for n, x in enumerate(inputs)}, backend=backend)
    for result, expected in zip(results, tf.nest.flatten(traced(*map(tf.constant, inputs))), strict=True):
        expected = np.asarray(expected)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, strict=True)


def five_core_ops(table, tuples, bags, count):
    pooled = tf.math.unsorted_segment_sqrt_n(tf.gather_nd(table, tuples), bags, count)
    spread = tf.scatter_nd(tuples, tf.gather_nd(table, tuples), tf.shape(table, tf.int64))
    return tf.add_n([tf.math.digamma(table), spread, table]), pooled


@pytest.mark.parametrize("open_rows", [True, False])
def test_the_five_core_ops(open_rows, backend):
    inputs = X, ROWS[:, None], UNSORTED, np.array(4, np.int32)
    assert_same(trace(five_core_ops, inputs, open_rows), inputs, backend)


def test_a_stopped_gradient_stays_stopped():
    def function(x):
        return x * tf.stop_gradient(tf.exp(x))

    x = np.float32([1, 2])
    (y,) = from_tensorflow(graph_def(function, x), ["Identity"]).values()
    (given,) = Graph([y]).leaves.values()
    with tf.GradientTape() as tape:
        tape.watch(watched := tf.constant(x))
        result = function(watched)
    ours = opwire.run(opwire.grad(y, given), feeds={given: x})
    np.testing.assert_allclose(ours, tape.gradient(result, watched), rtol=1e-6)


def test_one_import_serves_every_batch_size():
    count = np.array(3, np.int32)
    traced = trace(five_core_ops, (X, ROWS[:, None], UNSORTED, count))
    for size in (0, 1, 4):
        assert_same(traced, (X, ROWS[:size, None], UNSORTED[:size], count))


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def segments(data, unsorted, ordered):
    names = ["max", "min", "prod", "sum"]
    return [
        *(getattr(tf.math, f"segment_{name}")(data, ordered) for name in [*names, "mean"]),
        *(getattr(tf.math, f"unsorted_segment_{name}")(data, unsorted, 4) for name in names),
    ]


def counted_segments(data, ids):
    kinds = raw.SegmentMaxV2, raw.SegmentMinV2, raw.SegmentProdV2, raw.SegmentSumV2
    return [kind(data=data, segment_ids=ids, num_segments=6) for kind in kinds]


def sparse_segments(data, rows, ids):
    functions = tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n
    return [function(data, rows, ids, num_segments=count) for function in functions for count in (None, 6)]


def scatters(data, tuples, updates):
    functions = [getattr(tf, f"tensor_scatter_nd_{name}") for name in ("add", "sub", "max", "min")]
    last = tf.tensor_scatter_nd_update(data, tuples[1:], updates[1:])
    return [*(function(data, tuples, updates) for function in functions), last]


def reductions(x):
    functions = tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod
    return [f(x, axes, keep) for f in functions for axes, keep in [(None, False), ([], False), (-1, True), (0, False)]]


def slices(x, i):
    return [
        x[1, ::-1, None, ..., 1:-1:2],
        x[..., -1],
        x[None, :, 9:0:-2, -9:2],
        x[:, -9::-1],
        x[i:, i, i::-i],
        x[::i, ..., None],
        tf.slice(x, [i, 0, 1, 0], [1, -1, 2, -1]),
    ]


def batched_gathers(x, indices):
    return [
        tf.gather(x, indices, axis=-1),
        tf.gather(x, indices, batch_dims=1),
        tf.gather(x, indices, axis=3, batch_dims=1),
        tf.gather(x, indices, axis=2, batch_dims=-1),
        tf.gather_nd(x, indices, batch_dims=1),
        raw.Gather(params=x[0], indices=indices),
    ]


def layouts(x):
    return [
        tf.reshape(x, [-1, tf.shape(x)[0]]),
        tf.transpose(tf.stack([x, x], -1), [2, 0, 1]),
        tf.concat([x, tf.zeros_like(x), raw.OnesLike(x=x), raw.ZerosLike(x=x)], -1),
        tf.squeeze(tf.expand_dims(x, -1), [2]),
        tf.broadcast_to(x, [2, tf.shape(x)[0], 3]),
        tf.tile(x, [2, 3]),
        tf.fill(tf.shape(x), x[0, 0]),
        tf.unstack(x, axis=1),
        tf.split(x, 3, 1),
        tf.split(x, [1, -1, 2]),
        tf.identity_n([x, tf.stop_gradient(x)]),
        raw.Rank(input=x),
        raw.Size(input=x),
        raw.PlaceholderWithDefault(input=[1, 2], shape=[2]),
    ]


def products(x, y):
    return [
        tf.matmul(x, y, transpose_a=True),
        tf.matmul(x[None], y[None], transpose_b=True),
        raw.BatchMatMul(x=x[None], y=y[None], adj_x=True),
        raw.BatchMatMulV3(x=x[None], y=y[None], Tout=tf.float32, adj_y=True),
        tf.tensordot(x, y, [[1], [1]]),
        tf.nn.bias_add(x, y[0]),
        tf.nn.bias_add(x[..., None, None], y[0], "NCHW"),
        raw.Add(x=x, y=raw.AccumulateNV2(inputs=[x, y], shape=[None, 3])),
    ]


def logic(x, y):
    a, b = x > 1, y > 0
    return (
        a & b,
        a | b,
        ~a,
        tf.reduce_all(a, 1),
        tf.reduce_any(b, 0),
        tf.where(a, x, y),
        tf.compat.v1.where(a[:, 0], x, y),
    )


def bags_of_embeddings(table, entries):
    ids = tf.SparseTensor(entries, entries[:, 1], [4, 5])
    return [tf.nn.embedding_lookup_sparse(table, ids, None, combiner) for combiner in ("sum", "mean", "sqrtn")]


COMPARISONS = each(tf.less, tf.less_equal, tf.greater, tf.greater_equal, tf.equal, tf.not_equal, tf.maximum, tf.minimum)
UNARY = tf.exp, tf.sqrt, tf.square, tf.sigmoid, tf.negative, tf.norm, tf.math.log, tf.math.rsqrt, tf.math.reciprocal
CASES = {
    "segments": (segments, X, UNSORTED, SORTED),
    "segments of integers": (segments, WHOLE, UNSORTED, SORTED),
    "segments of nothing": (segments, X[:0], UNSORTED[:0], SORTED[:0]),
    "segments by ids of rank 2": (lambda x, i: tf.math.unsorted_segment_mean(x, i, 3), CUBE, WHOLE[:2] % 3),
    "sparse segments": (sparse_segments, X, ROWS, SORTED),
    "sparse segments of nothing": (sparse_segments, X, ROWS[:0], SORTED[:0]),
    "bags of embeddings": (bags_of_embeddings, X, np.stack([SORTED, ROWS], 1)),
    "scatters": (scatters, X, TUPLES, Y[0]),
    "a scatter of bools": (lambda i, u: tf.scatter_nd(i, u, [5, 3]), TUPLES, np.array([True, False, True])),
    "reductions": (reductions, Y),
    "reductions of integers": (reductions, WHOLE),
    "a reduction whose axes are fed": (lambda x, a: tf.reduce_sum(x, [a, 0]), CUBE, np.array(-2, np.int32)),
    "slices": (slices, CUBE, np.array(1, np.int32)),
    "batched gathers": (batched_gathers, CUBE, random.integers(0, 3, (2, 3, 2))),
    "layouts": (layouts, X),
    "products": (products, X, Y),
    "logic": (logic, X, Y),
    "comparisons": (COMPARISONS, EDGES[:, None], EDGES),
    "arithmetic": (each(tf.add, tf.subtract, tf.multiply, tf.divide, tf.math.squared_difference), X, Y),
    "division by zero": (each(tf.math.divide_no_nan), X, np.maximum(Y, 0)),
    "integer division": (lambda a, b: (a // b, a % b, a / b, raw.Div(x=a, y=b)), WHOLE, np.array([2, -2, 3], np.int32)),
    "unary": (each(*UNARY, tf.math.lgamma), X),
    "activations": (each(tf.abs, tf.nn.relu, tf.nn.softplus, tf.nn.softmax, tf.math.l2_normalize), Y),
    "special": (each(tf.math.igamma, tf.math.igammac, lambda a, x: tf.math.zeta(a + 1, x)), X, X[0]),
    "more special": (lambda x: (tf.math.polygamma(2.0, x), tf.math.betainc(x, x + 1, x / 4)), X),
    "orderings": (lambda x: (tf.math.top_k(x, 2), tf.unique(tf.reshape(x, [-1]))), WHOLE),
    "casts": (lambda x: [tf.cast(x * 9, dtype) for dtype in ("int64", "bool", "float16", "bfloat16")], Y),
    "ranges": (lambda n, x: (tf.range(n, -3, -2), tf.range(0, x, 0.1)), np.array(4, np.int32), np.array(0.3, "f4")),
    "constants": (lambda x: [x + tf.constant(2.0, shape=[5, 3]), tf.constant([1.5, 2], tf.bfloat16)], X),
}


@pytest.mark.parametrize("open_rows", [True, False], ids=["open", "fixed"])
@pytest.mark.parametrize("name", CASES)
def test_against_tensorflow(name, open_rows):
    function, *inputs = CASES[name]
    assert_same(trace(function, inputs, open_rows), inputs)


@pytest.mark.parametrize("data", [X, WHOLE])
def test_the_segment_reductions_that_only_xla_runs(data):
    assert_same(trace(counted_segments, (data, SORTED), jit_compile=True), (data, SORTED))


def test_the_cases_use_every_node_that_we_import():
    cases = [
        *CASES.values(),
        (counted_segments, X, SORTED),
        (five_core_ops, X, ROWS[:, None], UNSORTED, np.array(4, np.int32)),
    ]
    used = {node.op for case in cases for node in graph_def(*case).node}
    assert set(LOWERINGS) - used == {"NoOp"}  # which a frozen function has, below


def test_every_tensorflow_name_of_an_op_is_a_type_of_node():
    assert [name for op in registry.all_ops() for name in op.tensorflow_names if not hasattr(raw, name)] == []


def test_an_unfrozen_variable_is_told_how_to_freeze_and_that_works():
    table, inner = tf.Variable(X), tf.function(lambda rows: rows * 2, autograph=False)
    traced = trace(lambda ids: inner(tf.gather(table, ids)) @ tf.transpose(table), [ROWS])
    message = refusal_of(from_tensorflow, traced.graph.as_graph_def(), ["Identity"])
    assert "types: PartitionedCall, ReadVariableOp, ResourceGather; " in message
    assert message.count("convert_variables_to_constants_v2") == 1
    frozen = convert_variables_to_constants_v2(traced)
    assert list(from_tensorflow(frozen.graph.as_graph_def())) == ["Identity"]
    assert_same(frozen, [ROWS])


def test_the_command(server, client, tmp_path):
    table, inputs = tf.Variable(random.uniform(0.5, 3, (400, 3))), (ROWS[:, None], UNSORTED, np.array(4, np.int32))
    frozen = convert_variables_to_constants_v2(trace(lambda *rest: five_core_ops(table, *rest), inputs))
    tf.io.write_graph(frozen.graph, str(tmp_path), "frozen.pb", as_text=False)
    feeds, expected = {f"in{n}": x for n, x in enumerate(inputs)}, frozen(*map(tf.constant, inputs))

    import_model(server, "frozen", tmp_path / "frozen.pb")
    results = client.run_graph("frozen", feeds)
    names = [output.op.name for output in frozen.outputs]
    assert sorted(results) == sorted(names)
    for name, tensor in zip(names, expected, strict=True):
        np.testing.assert_allclose(results[name], tensor.numpy(), rtol=1e-12, atol=1e-14, strict=True)

    import_model(server, "frozen", tmp_path / "frozen.pb", "--output", f"{names[1]}:0", "--output", "in0")
    assert list(client.run_graph("frozen", feeds)) == [f"{names[1]}:0", "in0"]


def test_unsupported_nodes_are_listed_at_once_if_the_outputs_need_them():
    graph = graph_def(lambda x: (tf.math.bessel_i0(tf.math.ndtri(x)), tf.math.erfinv(x), -x), X)
    assert refusal_of(from_tensorflow, graph, ["Identity", "Identity_1"]).endswith(
        "node types: BesselI0, Erfinv, Ndtri"
    )
    assert opwire.run(from_tensorflow(graph, "Neg")["Neg"], feeds={"in0": [[1, 2, 3]]}).tolist() == [[-1, -2, -3]]


def test_outputs_are_named_as_they_were_asked_for():
    graph = graph_def(lambda x: tf.math.top_k(x, 1, name="best"), WHOLE)
    outputs = from_tensorflow(graph, ["best:1", "best", "in0"])
    assert list(outputs) == ["best:1", "best", "in0"]
    indices, values, same = opwire.run(list(outputs.values()), feeds={"in0": [[1, 5, 2]]})
    assert (indices.tolist(), values.tolist(), same.tolist()) == ([[1]], [[5]], [[1, 5, 2]])
    assert "did you mean 'best'" in refusal_of(from_tensorflow, graph, ["bets"])
    assert "no output 2" in refusal_of(from_tensorflow, graph, ["best:2"])
    assert "one or more nodes" in refusal_of(from_tensorflow, graph, [])


def constant_graph(shape, elements):
    graph = tf.compat.v1.GraphDef()
    tensor = graph.node.add(name="c", op="Const").attr["value"].tensor
    tensor.dtype = tf.float32.as_datatype_enum
    tensor.tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
    tensor.float_val.extend(elements)
    return graph


@pytest.mark.parametrize("elements", [[], [7], [1, 2, 3], [1, 2, 3, 4, 5, 6]])
def test_a_constant_that_lists_only_its_first_elements(elements):
    graph = constant_graph([2, 3], elements)
    expected = tf.make_ndarray(graph.node[0].attr["value"].tensor)
    np.testing.assert_array_equal(opwire.run(from_tensorflow(graph, "c")["c"]), expected, strict=True)


@pytest.mark.parametrize("elements", [[7], [1, 2]])
def test_such_a_constant_is_not_filled_while_importing(elements):
    tracemalloc.start()
    outputs = from_tensorflow(constant_graph([2**20, 2**20], elements), "c")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**22
    assert outputs["c"].infer() == [opwire.Spec("float32", [2**20, 2**20])]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x // x, "only imported for integers"),
        (lambda x: tf.cast(x, tf.complex64), "dtype complex64 is not one of"),
        (lambda x: raw.Cast(x=x, DstT=tf.bfloat16, Truncate=True), "Truncate is set"),
        (lambda x: raw.GatherNd(params=x, indices=[[0]], bad_indices_policy="IGNORE"), "always an error"),
        (lambda x: tf.transpose(x, tf.cast(x[0, :2], tf.int32)), "perm must be a constant"),
        (lambda x: tf.squeeze(x), "sets the rank"),
    ],
)
def test_a_variant_that_we_cannot_match_is_refused(function, message):
    assert message in refusal_of(from_tensorflow, graph_def(function, X), ["Identity"])


def test_an_input_needs_a_rank():
    traced = tf.function(tf.negative, autograph=False).get_concrete_function(tf.TensorSpec(None))
    assert "its rank is not declared" in refusal_of(from_tensorflow, traced.graph.as_graph_def(), ["Identity"])


@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt"])
def test_a_file_in_either_form(tmp_path, name):
    tf.io.write_graph(graph_def(lambda x: x + 1, WHOLE), str(tmp_path), name, as_text=name.endswith("txt"))
    outputs = from_tensorflow(tmp_path / name, ["Identity"])
    assert opwire.run(outputs["Identity"], feeds={"in0": [[1, 2, 3]]}).tolist() == [[2, 3, 4]]


def test_a_file_cut_at_any_byte_is_never_taken_for_a_shorter_graph(tmp_path):
    whole, path = graph_def(lambda x: -(x + 1), X).SerializeToString(), tmp_path / "cut.pb"
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert "truncated" in refusal_of(from_tensorflow, path)


def test_a_file_with_any_byte_changed_imports_or_is_refused_in_a_line(tmp_path):
    whole, path, refused = graph_def(lambda x: x[1:] + 1, X).SerializeToString(), tmp_path / "changed.pb", []
    for position in range(len(whole)):
        for mask in (0x01, 0x08):
            path.write_bytes(whole[:position] + bytes([whole[position] ^ mask]) + whole[position + 1 :])
            try:
                from_tensorflow(path, "Identity")
            except opwire.OpwireError as error:
                refused.append(str(error))
    assert refused
    assert all(message.isprintable() for message in refused)


def test_the_wrong_kind_of_file(tmp_path):
    (tmp_path / "onnx.pb").write_bytes(onnx_model("(float x) => (y)", "y = Neg(x)").SerializeToString())
    (tmp_path / "graph.onnx").write_bytes(graph_def(tf.negative, X).SerializeToString())
    (tmp_path / "prose.pbtxt").write_text("not a graph")
    tf.saved_model.save(tf.Module(), str(tmp_path / "saved"))
    for name in ("onnx.pb", "prose.pbtxt"):
        assert "is not a frozen TensorFlow GraphDef" in refusal_of(from_tensorflow, tmp_path / name, ["y"])
    for name in ("saved", "saved/saved_model.pb"):
        assert "is a SavedModel" in refusal_of(from_tensorflow, tmp_path / name, ["y"])
    assert "is not an ONNX model" in refusal_of(from_onnx, tmp_path / "graph.onnx")
    assert refusal_of(from_tensorflow, tf.Graph(), ["y"]).endswith("got a Graph")
