"""The forms in which ND4J sends its descriptors."""

import csv
from pathlib import Path

import numpy as np
import pytest

import opwire as ow
from opwire import build, run
from opwire.plugin import Axes, DataList, Form, IndexList, Number, SArg
from opwire_ops.core.hashing import op_hash
from opwire_ops.graph import registry
from tests.support.samples import assert_same
from tests.support.servers import MSGPACK, packed, unpacked

X = np.arange(-2, 4, dtype=np.float32).reshape(2, 1, 3)
ND4J_OPS = Path(__file__).parents[4] / "shared" / "cases" / "nd4j_ops.tsv"


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "expected"),
    [
        ("cast", [X], {"i_args": [9]}, X.astype(np.int32)),
        ("reshape", [X], {"i_args": [-99, 3, -1]}, X.reshape(3, 2)),
        ("reshape", [X], {"i_args": [-102, 3, 2]}, X.reshape(3, 2)),
        ("reshape", [X], {"i_args": [-1, 2]}, X.reshape(3, 2)),
        ("reshape", [X[:1, :, :1]], {"i_args": [-99]}, X[0, 0, 0]),
        ("reshape", [X, np.int32([6])], {"i_args": [-99]}, X.ravel()),
        ("range", [], {"t_args": [0, 0.7, 0.1]}, np.float32(np.arange(7) * 0.1)),
        ("range", [], {"t_args": [1.0, 7.0, 2.0], "d_args": ["LONG"]}, np.arange(1, 7, 2)),
        ("range", [], {"i_args": [3]}, np.int32([0, 1, 2])),
        ("range", [np.int8(3)], {"d_args": ["DOUBLE"]}, np.arange(3.0)),
        ("zeroslike", [X], {}, np.zeros_like(X)),
        ("zeros_as", [X], {"d_args": ["INT"]}, np.zeros_like(X, np.int32)),
        ("relu", [X], {"t_args": [0.5]}, np.maximum(X, 0.5)),
        ("relu", [np.int8([-5, 5])], {"t_args": [-1000.0]}, np.int8([-5, 5])),
        ("concat", [X, X, np.int32(2)], {"b_args": [True]}, np.concatenate([X, X], 2)),
        ("concat", [X, X], {"i_args": [1], "b_args": [False]}, np.concatenate([X, X], 1)),
        ("concat", [np.int8(1), np.int8([2, 3])], {"i_args": [0]}, np.int8([1, 2, 3])),
        ("permute", [X, np.int32([2, 0, 1])], {}, X.transpose(2, 0, 1)),
        ("expand_dims", [X, np.int64(-1)], {}, X[..., None]),
        ("squeeze", [X, np.int64([1])], {}, X[:, 0]),
        ("reduce_sum", [X, np.int32([0, 2])], {"b_args": [True]}, X.sum((0, 2), keepdims=True)),
        ("reduce_max", [X], {"i_args": [0], "t_args": [1.0]}, X.max(0, keepdims=True)),
        ("reduce_mean", [X, np.int32([])], {}, X.mean()),
        ("shape_of", [X], {"i_args": [9]}, np.int32(X.shape)),
        ("embedding_lookup", [X, -X, np.int32([1, 1, 0])], {"i_args": [0]}, np.array([-X, -X, X])),
    ],
)
def test_nd4js_forms_are_taken_here_and_by_a_server(server, name, inputs, arguments, expected):
    assert_same(run(build(name, inputs, **arguments)), np.asarray(expected))
    body = {"op": {"name": name, **arguments}, "inputs": [packed(np.asarray(x)) for x in inputs]}
    assert_same(unpacked(server.ask("/exec", body, MSGPACK)["outputs"][0]), np.asarray(expected))


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "message"),
    [
        ("cast", [X], {"i_args": [2]}, "cast: dtype: 2 is not ND4J's code"),
        ("reshape", [X], {}, r"got 1 input\(s\), but it takes 2 \(x, shape\); nor"),
        ("reshape", [X], {"i_args": [1.5]}, "shape: expected a 64-bit integer"),
        ("gather", [X], {"i_args": [0]}, r"got 1 input\(s\)"),
        ("reduce_sum", [X, ow.Placeholder("a", "int32", [1])], {}, "axes: expected a constant"),
        ("reduce_sum", [X], {"t_args": [0.5]}, "keep_dims"),
        ("concat", [X, X], {"b_args": [True]}, "axis: expected one value, got 6"),
        ("concat", [0], {"b_args": [True]}, "concat: got"),
    ],
)
def test_a_descriptor_that_fits_no_form_is_refused(name, inputs, arguments, message):
    with pytest.raises(ow.InvalidArgument, match=message):
        build(name, inputs, **arguments)


def test_top_k_takes_the_two_integers_that_its_java_class_sends():
    values, indices = run(build("top_k", [[1, 7, 4]], i_args=[1, 2]))
    assert (values.tolist(), indices.tolist()) == ([7, 4], [1, 2])


def test_a_result_that_its_dtype_cannot_hold_is_refused():
    for op in build("range", [], i_args=[0, 2**33, 2**31]), ow.ShapeOf(np.ones(200), "int8"):
        with pytest.raises(ow.DtypeMismatch, match="cannot hold"):
            run(op)


def rebuilt(op):
    descriptor = dict(op.descriptor)
    return build(descriptor.pop("name"), op.input_arguments, **descriptor)


def test_two_lists_of_inputs_counted_lists_and_text(own_registry):
    class Stitch(ow.Op, name="a_stitch"):
        indices: IndexList
        data: DataList
        left: Axes
        right: Axes
        note: SArg = "a"
        _forms = [Form(i_args=["#left", "*left", "#right", "*right"])]

    op = Stitch([0, 1], [2, 3], [4], [5, 6], "ij->i")
    assert (op.input_arguments, op.i_args, op.s_args) == ([0, 1, 2, 3], [1, 4, 2, 5, 6], ["ij->i"])
    assert rebuilt(op)._values == op._values
    with pytest.raises(ow.InvalidArgument, match="in lists of one length"):
        build("a_stitch", [0, 1, 2], i_args=[0, 0])
    with pytest.raises(ow.InvalidArgument, match="got 3 i_args"):
        build("a_stitch", [0, 1], i_args=[5, 0, 0])


def test_the_form_that_is_written_is_the_first_that_holds_the_fields(own_registry):
    class Norm(ow.Op, name="a_norm"):
        x: Number
        gain: Number | None = None
        bias: Number | None = None
        _forms = [Form(i_args=[1]), Form(inputs=["x", "bias"], i_args=[0])]

    assert [Norm(1, **fields).i_args for fields in ({"gain": 2}, {"gain": 2, "bias": 3}, {"bias": 3})] == [
        [1],
        [1],
        [0],
    ]
    assert rebuilt(Norm(1, bias=3))._values == {"x": 1, "gain": None, "bias": 3}


def test_an_op_answers_to_nd4js_names_and_their_hashes():
    if not ND4J_OPS.exists():
        pytest.skip("the folder of outside cases is not beside the checkout")
    rows = [
        row for row in csv.DictReader(ND4J_OPS.read_text().splitlines(), delimiter="\t") if registry.has(row["name"])
    ]
    assert len(rows) > 60
    for row in rows:
        for name in filter(None, [row["name"].lower(), *row["synonyms"].split(",")]):
            assert registry.find(name) is registry.find(op_hash(name)) is registry.find(row["name"])
