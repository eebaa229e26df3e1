"""Reading TensorFlow's GraphDefs: their inputs, outputs, constants, functions and files."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import opwire
from opwire import from_onnx, from_tensorflow
from opwire_ops.importers.walk import MAX_DEPTH
from tests.support.models import import_model, onnx_model, refusal_of
from tests.support.tracing import assert_same, graph_def, trace

X = np.float32([[1, 2, 3], [4, 5, 6]])
WHOLE = np.int32(X)


def test_the_command(server, client, tmp_path):
    table = np.random.default_rng(0).normal(size=(400, 3))
    graph = graph_def(lambda ids, unused: (tf.gather(table, ids), -ids), WHOLE, X)
    tf.io.write_graph(graph, str(tmp_path), "frozen.pb", as_text=False)

    import_model(server, "frozen", tmp_path / "frozen.pb")
    for feeds in ({"in0": WHOLE}, {"in0": WHOLE, "in1": X}):
        results = client.run_graph("frozen", feeds)
        assert list(results) == ["Identity", "Identity_1"]
        np.testing.assert_array_equal(results["Identity"], table[WHOLE], strict=True)

    import_model(server, "frozen", tmp_path / "frozen.pb", "--output", "Identity_1:0", "--output", "in0")
    assert list(client.run_graph("frozen", {"in0": WHOLE})) == ["Identity_1:0", "in0"]


def test_unsupported_nodes_are_listed_at_once_if_the_outputs_need_them():
    inner = tf.function(lambda x: (tf.signal.rfft(x), tf.random.shuffle(x), -x), autograph=False)
    graph = graph_def(lambda x: (*inner(x), tf.nn.lrn(x[None, None])), X)
    message = refusal_of(from_tensorflow, graph, ["Identity", "Identity_1", "Identity_3"])
    assert message.endswith("node types: LRN, RFFT, RandomShuffle")
    assert opwire.run(from_tensorflow(graph, "Identity_2")["Identity_2"], feeds={"in0": X}).tolist() == (-X).tolist()


def test_a_variable_without_its_value_is_told_the_way():
    table = tf.Variable(X)
    assert "export a SavedModel" in refusal_of(from_tensorflow, graph_def(lambda x: x * table, X), "Identity")
    with tf.Graph().as_default() as graph:
        tf.negative(tf.compat.v1.Variable(X), "y")
    assert "export a SavedModel" in refusal_of(from_tensorflow, graph.as_graph_def(), "y")


def test_outputs_are_named_as_they_were_asked_for():
    graph = graph_def(lambda x: tf.math.top_k(x, 1, name="best"), WHOLE)
    outputs = from_tensorflow(graph, ["best:1", "best", "in0"])
    assert list(outputs) == ["best:1", "best", "in0"]
    indices, values, same = opwire.run(list(outputs.values()), feeds={"in0": [[1, 5, 2]]})
    assert (indices.tolist(), values.tolist(), same.tolist()) == ([[1]], [[5]], [[1, 5, 2]])
    assert "did you mean 'best'" in refusal_of(from_tensorflow, graph, ["bets"])
    assert "no output 2" in refusal_of(from_tensorflow, graph, ["best:2"])
    assert "one or more nodes" in refusal_of(from_tensorflow, graph, [])


@pytest.mark.parametrize("shape", [[None], None])
@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize("repeat", [tf.fill, lambda shape, value: tf.constant(value, shape=shape)])
def test_an_input_with_a_default_takes_a_feed(server, client, tmp_path, shape, size, repeat):
    graph = graph_def(lambda: -tf.compat.v1.placeholder_with_default(repeat([size], 3.0), shape, "x"))
    (y,) = from_tensorflow(graph).values()
    import_model(server, "defaults", tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False))
    for feeds, expected in [({}, [-3] * size), ({"x": [1, 2, 4]}, [-1, -2, -4])]:
        assert opwire.run(y, feeds=feeds).tolist() == expected
        assert client.run_graph("defaults", feeds)["Identity"].tolist() == expected


def test_an_input_whose_default_is_computed_says_that_it_takes_no_feed():
    graph = graph_def(lambda x: -tf.compat.v1.placeholder_with_default(x + 1, [None, 3], "y"), X)
    with pytest.warns(UserWarning, match="the input 'y' takes no feed"):
        model = from_tensorflow(graph)
    assert list(model.inputs) == ["in0"]
    np.testing.assert_array_equal(opwire.run(model["Identity"], feeds={"in0": X}), -X - 1)


def test_calls_are_inlined_with_each_output_in_its_place():
    @tf.function(autograph=False)
    def inner(x, unused):
        values, indices = tf.math.top_k(x, 2)
        first, second = tf.split(values, 2, 1)
        return indices, second, first, x

    outer = tf.function(lambda x: [inner(x, x), inner(-x, x)[1]], autograph=False)
    assert_same(trace(lambda x: (outer(x), outer(x + 1)), [X]), [X])


def calling_graph(depth, calls, last):
    """Each of `depth` functions calls the next one so many times in a row, and the last calls the type `last`."""
    graph = graph_def(tf.negative, X)
    next(node for node in graph.node if node.op == "Neg").op = "f0"
    for level in range(depth):
        function = graph.library.function.add()
        function.signature.name = f"f{level}"
        function.signature.input_arg.add(name="x", type=tf.float32.as_datatype_enum)
        function.signature.output_arg.add(name="y", type=tf.float32.as_datatype_enum)
        function.ret["y"] = "x"
        for call in range(calls):
            callee = f"f{level + 1}" if level + 1 < depth else last
            function.node_def.add(name=f"call{call}", op=callee, input=[function.ret["y"]])
            function.ret["y"] = f"call{call}:y:0"
    return graph


def test_functions_nest_up_to_the_limit():
    (y,) = from_tensorflow(calling_graph(MAX_DEPTH, 1, "Neg")).values()
    np.testing.assert_array_equal(opwire.run(y, feeds={"in0": X}), -X)


@pytest.mark.parametrize(
    ("depth", "calls", "last", "message"),
    [
        (MAX_DEPTH + 1, 1, "Neg", "over 32 deep"),
        (5000, 1, "Neg", "over 32 deep"),
        (1, 9, "f0", "over 32 deep"),
        (3, 9, "f1", "over 32 deep"),
        (30, 9, "Neg", "over 100,000 nodes"),
    ],
)
def test_functions_past_a_limit_are_refused_before_any_is_copied(depth, calls, last, message):
    graph = calling_graph(depth, calls, last)
    tracemalloc.start()
    refusal = refusal_of(from_tensorflow, graph)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert message in refusal
    assert peak < 2**22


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
    for name in ("onnx.pb", "prose.pbtxt"):
        assert "is not a frozen TensorFlow GraphDef" in refusal_of(from_tensorflow, tmp_path / name, ["y"])
    assert "has no saved_model.pb" in refusal_of(from_tensorflow, tmp_path)
    assert "call its export(folder)" in refusal_of(from_tensorflow, tmp_path / "model.keras")
    assert "is not an ONNX model" in refusal_of(from_onnx, tmp_path / "graph.onnx")
    assert refusal_of(from_tensorflow, tf.Graph(), ["y"]).endswith("got a Graph")
