"""/v2, as NVIDIA's own client sees it, and with bodies that no client should send."""

import json
import socket
from http.client import HTTPResponse

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

import opwire
from opwire import Gather, Placeholder, ReduceSum, ScatterAdd
from opwire_ops import dtypes, registry
from opwire_ops.memory import Budget, Lease
from opwire_ops.wire.json_values import JsonValue
from opwire_ops.wire.open_inference.reading import read_query
from opwire_ops.wire.open_inference.writing import Output, write_reply
from opwire_ops.wire.values import Allowance
from tests.support.samples import EXAMPLES, assert_same, typed
from tests.support.servers import JSON, MSGPACK, Server, refusal

BINARY, LENGTH = "application/octet-stream", "Inference-Header-Content-Length"
NEG = "/v2/models/neg/infer"
TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
X = {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}

both_ways = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])


@pytest.fixture(scope="module")
def triton(server):
    with InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


@pytest.fixture(scope="module")
def guarded():
    flags = "--max-request-bytes", "100000", "--max-json-bytes", "1000", "--max-memory-bytes", "4MiB"
    with Server(*flags, until="live", OPWIRE_TOKEN="writer", OPWIRE_READ_TOKEN="reader") as running:
        running.http.headers.update(bearer("reader"))
        yield running


def save_graphs(client):
    table, ids = client.put("v2-table", TABLE), Placeholder("ids", "int64", (None,))
    rows = Gather(table, ids)
    client.put_graph("v2-lookup", {"rows": rows, "total": ReduceSum(rows)})
    doubled = ScatterAdd(table, ids, rows)
    client.put_graph("v2-double", {"table": doubled, "rows": Gather(doubled, ids)}, into={"table": table})


@pytest.fixture
def graphs(client):
    save_graphs(client)
    yield
    for name in ("v2-lookup", "v2-double"):
        client.delete_graph(name)
    client.delete("v2-table")


def tensor(name, values, binary=True, datatype=None):
    array = np.asarray(values)
    made = InferInput(name, list(array.shape), datatype or np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def wanted(*names, binary):
    return [InferRequestedOutput(name, binary_data=binary) for name in names]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def names_in(result):
    return [output["name"] for output in result.get_response()["outputs"]]


def complaint(call, *args, **options):
    with pytest.raises(InferenceServerException) as caught:
        call(*args, **options)
    return int(caught.value.status()), caught.value.message()


def fields_of(op):
    """An op's tensors under the protocol's names, and its parameters as the single values that the protocol has."""
    tensors = {x.label.replace("[", "_").rstrip("]"): x.tensor for x in op._sent_operands}
    parameters = {name: json.dumps(x) if isinstance(x, tuple) else x for name, x in op.properties.items()}
    return tensors, parameters | {"backend": "numpy"}  # so that no kernel needs compiling


def sized(size, **changes):
    return {"name": "x", "datatype": "FP32", "shape": [2], "parameters": {"binary_data_size": size}} | changes


def post_binary(server, head, tail, length=None):
    text = json.dumps(head).encode()
    return server.post(NEG, text + tail, BINARY, **{LENGTH: str(len(text) if length is None else length)})


def test_the_server_describes_itself(triton):
    assert (triton.is_server_live(), triton.is_server_ready()) == (True, True)
    expected = {"name": "opwire", "version": opwire.__version__, "extensions": ["binary_tensor_data"]}
    assert triton.get_server_metadata() == expected


@pytest.mark.parametrize("op", registry.all_ops(), ids=lambda op: op.op_name)
def test_an_ops_metadata_describes_a_call_that_works(triton, op):
    metadata = triton.get_model_metadata(op.op_name)
    tensors, parameters = fields_of(op(**op.examples[0].fields))
    inputs = [
        tensor(x["name"], np.array(tensors[x["name"]], triton_to_np_dtype(x["datatype"]))) for x in metadata["inputs"]
    ]
    outputs = triton.infer(op.op_name, inputs, parameters=parameters).get_response()["outputs"]
    assert [x["shape"] for x in metadata["inputs"]] == [[-1] * len(x.shape()) for x in inputs]
    assert metadata["outputs"] == [
        {"name": x["name"], "datatype": x["datatype"], "shape": [-1] * len(x["shape"])} for x in outputs
    ]


@both_ways
@pytest.mark.parametrize(("op", "example"), EXAMPLES)
def test_every_example(triton, op, example, binary):
    tensors, parameters = fields_of(typed(op(**example.fields)))
    inputs = [tensor(name, values, binary) for name, values in tensors.items()]
    names = [f"output_{position}" for position in range(len(example.results))]
    result = triton.infer(op.op_name, inputs, outputs=wanted(*names, binary=binary), parameters=parameters)
    for name, expected in zip(names, example.results, strict=True):
        assert ("data" in result.get_output(name)) != binary
        assert result.as_numpy(name).shape == np.shape(expected)
        np.testing.assert_allclose(result.as_numpy(name), expected, rtol=2e-15)


@both_ways
@pytest.mark.parametrize("dtype", sorted(set(dtypes.ALL) - {"bfloat16"}))
def test_every_dtype_comes_back_exactly(triton, dtype, binary):
    values = [False, True] if dtype == "bool" else list(dtypes.finite_range(dtype))
    x = np.array(values + ([np.nan, np.inf, -np.inf, 0.1] if dtype in dtypes.FLOATS else []), dtype)
    result = triton.infer("permute", [tensor("x", x, binary)], outputs=wanted("output_0", binary=binary))
    assert_same(result.as_numpy("output_0"), x)


@both_ways
def test_bfloat16(triton, binary):
    x = tensor("x", np.array([1.5, -3e38], np.float32), datatype="BF16")  # the client keeps each float32's top half
    result = triton.infer("neg", [x], outputs=wanted("output_0", binary=binary))
    assert result.get_output("output_0")["datatype"] == "BF16"
    expected = np.array([-1.5, 3e38], np.float32).view(np.uint32) & 0xFFFF0000
    assert_same(result.as_numpy("output_0"), expected.view(np.float32))


@both_ways
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3, 7000)])
def test_scalar_empty_and_long_tensors(triton, shape, binary):
    x = np.random.default_rng(0).normal(size=shape)
    result = triton.infer("neg", [tensor("x", x, binary)], outputs=wanted("output_0", binary=binary))
    assert_same(result.as_numpy("output_0"), np.asarray(-x))


@pytest.mark.parametrize("padding", range(4))
def test_a_kernel_reads_binary_inputs_at_any_alignment(triton, padding):
    inputs = [tensor("inputs_2", TABLE), tensor("inputs_0", 2 * TABLE, binary=False), tensor("inputs_1", 4 * TABLE)]
    result = triton.infer("add_n", inputs, request_id="r" * (1 + padding), model_version="1")
    assert_same(result.as_numpy("output_0"), 7 * TABLE)
    reply = result.get_response()
    assert (reply["model_name"], reply["model_version"], reply["id"]) == ("add_n", "1", "r" * (1 + padding))
    assert reply["parameters"] == {"backend": "numba"}


def test_outputs_come_as_they_are_asked_for(triton):
    def top_two(*outputs):
        return triton.infer("top_k", [tensor("x", [1.0, 7.0, 4.0])], outputs=outputs, parameters={"k": 2})

    result = top_two(*wanted("output_1", binary=False), *wanted("output_0", binary=True))
    assert names_in(result) == ["output_1", "output_0"]
    assert result.get_output("output_1")["data"] == [1, 2]
    assert result.get_output("output_0")["parameters"] == {"binary_data_size": 16}
    assert result.as_numpy("output_0").tolist() == [7, 4]
    assert names_in(top_two(*wanted("output_1", binary=True))) == ["output_1"]
    assert names_in(top_two()) == ["output_0", "output_1"]


@pytest.mark.parametrize(("own", "media"), [({}, BINARY), ({"binary_data": False}, JSON)])
def test_an_outputs_own_parameter_overrules_the_requests(server, own, media):
    outputs = [{"name": "output_0", "parameters": own}]
    reply = server.post(NEG, {"inputs": [X], "outputs": outputs, "parameters": {"binary_data_output": True}})
    assert (reply.status_code, reply.headers["content-type"], LENGTH in reply.headers) == (200, media, media == BINARY)


def test_plain_json_with_nested_data_and_a_list_as_a_parameter(server):
    x = X | {"datatype": "BF16", "shape": [2, 2], "data": [[1, 2], [3, 4]], "parameters": {"content_type": "np"}}
    body = {"model_name": "reduce_sum", "inputs": [x], "parameters": {"axes": [0], "keep_dims": None}}
    reply = server.post("/v2/models/reduce_sum/infer", body)
    assert reply.json()["outputs"] == [{"name": "output_0", "datatype": "BF16", "shape": [2], "data": [4, 6]}]
    assert reply.json()["id"] == reply.headers["x-request-id"]


@pytest.mark.parametrize(("axes", "expected"), [(1, 1), ("1", 1), ("[0, 1]", (0, 1))])
def test_axes_are_a_number_or_json_in_a_string(triton, axes, expected):
    result = triton.infer("reduce_sum", [tensor("x", TABLE)], parameters={"axes": axes})
    assert result.as_numpy("output_0").tolist() == TABLE.sum(expected).tolist()


def test_an_inline_field_is_an_input_or_a_parameter_but_not_both(triton):
    name, inputs = "unsorted_segment_sum", [tensor("data", TABLE), tensor("segment_ids", [0, 1, 1, 0])]
    as_input, as_parameter = [*inputs, tensor("num_segments", [3])], {"num_segments": 3}
    for result in triton.infer(name, as_input), triton.infer(name, inputs, parameters=as_parameter):
        assert result.as_numpy("output_0").tolist() == [[9, 11, 13], [9, 11, 13], [0, 0, 0]]
    assert "given twice" in complaint(triton.infer, name, as_input, parameters=as_parameter)[1]


def test_the_clients_own_parameters_are_ignored(triton):
    result = triton.infer("neg", [tensor("x", [1])], sequence_id=7, sequence_start=True, priority=2, timeout=1)
    assert result.as_numpy("output_0").tolist() == [-1]


@both_ways
@pytest.mark.usefixtures("graphs")
def test_a_saved_graph(triton, binary):
    result = triton.infer("v2-lookup", [tensor("ids", [3, 0], binary)], outputs=wanted("total", "rows", binary=binary))
    assert_same(result.as_numpy("rows"), TABLE[[3, 0]])
    assert result.as_numpy("total") == 33


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("version", ["", "1"])
def test_a_saved_graphs_metadata_is_exact(triton, version):
    assert triton.get_model_metadata("v2-lookup", version) == {
        "name": "v2-lookup",
        "versions": ["1"],
        "platform": "opwire_graph",
        "inputs": [{"name": "ids", "datatype": "INT64", "shape": [-1]}],
        "outputs": [
            {"name": "rows", "datatype": "FP32", "shape": [-1, 3]},
            {"name": "total", "datatype": "FP32", "shape": []},
        ],
    }


@pytest.mark.usefixtures("graphs")
def test_a_graph_stores_its_into_outputs_and_sends_the_rest(triton, client):
    ids = [tensor("ids", [1])]
    assert [x["name"] for x in triton.get_model_metadata("v2-double")["outputs"]] == ["rows"]
    assert "stores it" in complaint(triton.infer, "v2-double", ids, outputs=wanted("table", binary=True))[1]
    result = triton.infer("v2-double", ids, parameters={"backend": "numpy"})
    assert names_in(result) == ["rows"]
    assert result.get_response()["parameters"] == {"backend": "numpy", "stored": "v2-table"}
    assert_same(result.as_numpy("rows"), 2 * TABLE[1:2])
    assert client.get("v2-table").tolist() == (TABLE * [[1], [2], [1], [1]]).tolist()


@pytest.mark.usefixtures("graphs")
def test_a_model_is_ready_if_it_could_run(triton, client):
    assert all(triton.is_model_ready(name, version) for name in ("neg", "v2-lookup") for version in ("", "1"))
    assert not any(triton.is_model_ready(*model) for model in [("neg", "2"), ("v2-nothing",), (".hidden",)])
    client.put("v2-table", np.float32(1))  # which has no rows to gather
    assert not triton.is_model_ready("v2-lookup")


def test_the_index_lists_ops_and_graphs_and_marks_a_damaged_one(guarded):
    with opwire.Client(guarded.url, token="writer") as client:
        save_graphs(client)
    (guarded.store / "graphs" / "broken.msgpack").write_bytes(b"\xc1")
    with InferenceServerClient(f"127.0.0.1:{guarded.port}") as triton:
        states = {x["name"]: x["state"] for x in triton.get_model_repository_index(bearer("reader"))}
    ready = [*(op.op_name for op in registry.all_ops()), "v2-double", "v2-lookup"]
    assert states == dict.fromkeys(ready, "READY") | {"broken": "UNAVAILABLE"}
    assert [x["name"] for x in guarded.ask("/v2/repository/index", {"ready": True})] == ready


def test_tokens(guarded):
    with opwire.Client(guarded.url, token="writer") as client:
        save_graphs(client)
    ids, options = [tensor("ids", [1])], {"parameters": {"backend": "numpy"}}
    with InferenceServerClient(f"127.0.0.1:{guarded.port}") as triton:
        assert triton.is_server_live()
        assert complaint(triton.get_server_metadata)[0] == complaint(triton.infer, "v2-lookup", ids)[0] == 401
        assert complaint(triton.infer, "v2-double", ids, headers=bearer("reader"))[0] == 403
        triton.infer("v2-double", ids, headers=bearer("writer"), **options)
        assert triton.infer("v2-lookup", ids, headers=bearer("reader"), **options).as_numpy("total") == 24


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
        ("neg", {"x": 1}, {"request_compression_algorithm": "gzip"}, 415, "send the body uncompressed"),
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


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"origin": "https://example.com"}, 415),
        ({"origin": "null", "content-type": ""}, 415),
        ({"origin": "https://example.com", "content-type": f"{JSON}; charset=utf-8"}, 200),  # it needs a preflight
        ({"content-type": BINARY}, 200),
        ({"content-type": MSGPACK}, 415),
        ({"content-type": "text/plain"}, 415),
        ({"content-type": "application/x-www-form-urlencoded"}, 415),
        ({"content-type": "multipart/form-data; boundary=x"}, 415),
    ],
)
def test_only_what_a_web_page_cannot_send_is_taken(server, headers, status):
    assert server.http.post(NEG, content=json.dumps({"inputs": [X]}), headers=headers).status_code == status


@pytest.mark.parametrize(
    ("headers", "setting"),
    [
        ("Content-Length: 1001", "max_json_bytes"),
        (f"Content-Length: 2000\r\n{LENGTH}: 1001", "max_json_bytes"),
        (f"Content-Length: 100001\r\n{LENGTH}: 100", "max_request_bytes"),
    ],
)
def test_a_large_body_is_refused_before_it_is_sent(guarded, headers, setting):
    with socket.create_connection(("127.0.0.1", guarded.port), timeout=60) as connection:
        connection.sendall(
            f"POST {NEG} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer reader\r\n{headers}\r\n\r\n".encode()
        )
        reply = HTTPResponse(connection)
        reply.begin()
        assert reply.status == 413
        assert setting in json.load(reply)["error"]


def test_binary_data_does_not_count_as_json(guarded):
    x = np.arange(20_000, dtype=np.float32)
    reply = post_binary(guarded, {"inputs": [sized(x.nbytes, shape=[x.size])]}, x.tobytes())
    assert reply.json()["outputs"][0]["data"] == (-x).tolist()


def test_a_reply_as_json_must_fit_in_memory(guarded):
    inputs = [X | {"shape": [], "data": [1]}, {"name": "shape", "datatype": "INT64", "shape": [1], "data": [500_000]}]
    path = "/v2/models/broadcast_to/infer"
    assert refusal(guarded.post(path, {"inputs": inputs})) == (413, "too_large")
    assert guarded.post(path, {"inputs": inputs, "parameters": {"binary_data_output": True}}).status_code == 200


def test_binary_tensors_are_not_copied():
    x, lease = np.ones(2, np.float32), Lease(Budget(2**20))
    head = JsonValue.root(memoryview(json.dumps({"inputs": [sized(8)]}).encode()), Allowance(1000, lease))
    read = read_query(head.entries(), dtypes.bytes_in(x), most=1).inputs["x"]
    _, written = write_reply({"id": ""}, [Output("y", read, binary=True)], lease)
    assert np.shares_memory(x, np.asarray(written))


def test_no_name_of_a_users_becomes_a_metrics_label(server, triton):
    assert complaint(triton.infer, "v2-private", [])[0] == complaint(triton.get_model_metadata, "v2-private")[0] == 404
    triton.infer("accumulate_n", [tensor("inputs_0", TABLE)])
    metrics = server.http.get("/metrics").text
    assert 'op="mergeadd"' in metrics
    assert "v2-private" not in metrics
    assert "accumulate_n" not in metrics
