"""Requests that no client should send, and what is said of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.http import InferRequestedOutput

import opwire
from tests.app.api.open_inference.calls import NEG, TABLE, X, complaint, post_binary, sized, tensor, wanted
from tests.support.servers import refusal


def test_the_client_shows_the_message_that_the_sdk_does(triton, client):
    with pytest.raises(opwire.IndexOutOfRange) as caught:
        client.run(opwire.GatherNd(TABLE, [[7]]))
    inputs = [tensor("data", TABLE), tensor("indices", [[7]])]
    assert complaint(triton.infer, "gather_nd", inputs) == (422, str(caught.value))


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize(
    ("model", "inputs", "options", "status", "words"),
    [
        ("digama", {}, {}, 404, "no op or saved graph 'digama'; did you mean 'digamma'"),
        ("v2-lokup", {}, {}, 404, "did you mean 'v2-lookup'"),
        ("neg", {"x": 1}, {"model_version": "2"}, 404, "only version 1"),
        ("neg", {}, {}, 422, "neg: x is missing"),
        ("neg", {"y": 1}, {}, 422, "neg: there is no input 'y'; the inputs are x"),
        ("neg", {"x": [b"text"]}, {}, 422, "input 'x': datatype BYTES is not supported"),
        ("neg", {"x": 1}, {"outputs": wanted("y", binary=True)}, 422, "there is no output 'y' in ['output_0']"),
        ("neg", {"x": 1}, {"outputs": [InferRequestedOutput("output_0", class_count=2)]}, 422, "'classification'"),
        ("neg", {"x": 1}, {"parameters": {"backend": "cuda"}}, 422, "expected auto, numpy or numba"),
        ("mergeadd", {"inputs_0": 1, "inputs_2": 1}, {}, 422, "no input 'inputs_2'; the inputs are inputs_0, inputs_1"),
        ("reduce_sum", {"x": [1]}, {"parameters": {"axis": 0}}, 422, "did you mean 'axes'"),
        ("reduce_sum", {"x": [1]}, {"parameters": {"axes": "[0"}}, 400, "reduce_sum: axes: not valid JSON"),
        ("reduce_sum", {"x": [1]}, {"parameters": {"axes": "[[0]]"}}, 422, "axes: expected a single value"),
        ("v2-lookup", {}, {}, 422, "the graph's input 'ids' is missing"),
        ("v2-lookup", {"ids": [1.0]}, {}, 422, "float64, expected int64"),
        ("v2-lookup", {"ids": [1]}, {"parameters": {"k": 1}}, 422, "unknown field 'k'"),
    ],
)
def test_mistakes_are_explained(triton, model, inputs, options, status, words):
    got, message = complaint(triton.infer, model, [tensor(*pair) for pair in inputs.items()], **options)
    assert got == status
    assert words in message


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "malformed"),
        (b'{"inputs": [', "malformed"),
        pytest.param(b"[" * 100_000, "malformed", id="deep"),
        ([], "invalid_argument"),
        ({}, "invalid_argument"),
        ({"inputs": [X, X]}, "invalid_argument"),
        ({"inputs": [X], "id": 5}, "invalid_argument"),
        ({"inputs": [X], "outputs": [{"name": "output_0"}] * 2}, "invalid_argument"),
        ({"inputs": [X], "parameters": {"binary_data_output": "yes"}}, "invalid_argument"),
        ({"inputs": [X | {"name": None}]}, "invalid_argument"),
        ({"inputs": [X | {"data": None}]}, "invalid_argument"),
        ({"inputs": [X | {"datatype": "float32"}]}, "invalid_argument"),
        ({"inputs": [X | {"shape": [-1]}]}, "invalid_argument"),
        ({"inputs": [X | {"shape": [None]}]}, "invalid_argument"),
        ({"inputs": [X | {"shape": [0, 2**62, 2**62], "data": []}]}, "invalid_argument"),
        ({"inputs": [X | {"parameters": {"shared_memory_region": "r"}}]}, "invalid_argument"),
        ({"inputs": [X | {"shape": [3]}]}, "shape_mismatch"),
        ({"inputs": [X | {"data": [[1], [2, 3]]}]}, "shape_mismatch"),
        ({"inputs": [X | {"data": ["a", "b"]}]}, "dtype_mismatch"),
        ({"inputs": [X | {"datatype": "INT8", "data": [1, 128]}]}, "dtype_mismatch"),
        ({"inputs": [sized(8)]}, "malformed"),
        pytest.param({"inputs": [X | {"name": str(n)} for n in range(5000)]}, "invalid_argument", id="many"),
    ],
)
def test_bad_json(server, body, code):
    assert refusal(server.post(NEG, body))[1] == code


@pytest.mark.parametrize(
    ("entry", "tail", "length", "code"),
    [
        (sized(8), 7, None, "malformed"),
        (sized(8), 9, None, "malformed"),
        (X, 8, None, "malformed"),
        (sized(4), 4, None, "shape_mismatch"),
        (sized(8, shape=[2**62, 2**62]), 8, None, "shape_mismatch"),
        (sized(-8), 8, None, "invalid_argument"),
        (sized("8"), 8, None, "invalid_argument"),
        (sized(8, data=[1, 2]), 8, None, "invalid_argument"),
        *((sized(8), 8, length, "malformed") for length in ["", "0", "-1", "ten", "5", "5000", "9" * 5000]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_binary(server, entry, tail, length, code):
    assert refusal(post_binary(server, {"inputs": [entry]}, bytes(tail), length))[1] == code


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "axes", "binary_data"]), inner)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize("field", ["name", "datatype", "shape", "data", "parameters"])
@given(value=ANY_JSON)
def test_no_value_in_any_field_is_a_server_error(server, field, value):
    outer = {"name": "id", "datatype": "inputs", "shape": "outputs"}.get(field, "parameters")
    for body in {"inputs": [X | {field: value}]}, {"inputs": [X], outer: value}:
        assert server.post("/v2/models/reduce_sum/infer", body).status_code in (200, 400, 422)
