"""The HTTP contract, through a real server."""

import codecs
import gzip
import json
import re
import zlib

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opwire
from opwire_ops.core import dtypes
from opwire_ops.graph import registry
from tests.support.samples import EXAMPLES, assert_same
from tests.support.servers import JSON, MSGPACK, packed, refusal, unpacked

both_media = pytest.mark.parametrize("media", [JSON, MSGPACK])
NEG = {"op": {"name": "neg"}, "inputs": [[1]]}


@both_media
@pytest.mark.parametrize(("op", "example"), EXAMPLES)
def test_every_op_by_route_and_by_descriptor(server, op, example, media):
    instance = op(**example.fields)
    body = {"op": instance.descriptor, "inputs": instance.input_arguments}
    reply = server.ask("/exec", body, media)
    assert reply == server.ask(f"/ops/{op.op_name}", example.fields, media)
    assert reply["backend"] == ("numpy" if instance._kernel_elements() else op.schema["backends"][-1])
    for tensor, expected in zip(reply["outputs"], opwire.run(list(instance)), strict=True):
        assert_same(unpacked(tensor), expected)
    inferred = server.ask("/infer", body, media)
    assert list(map(opwire.Spec, inferred["dtypes"], inferred["shapes"])) == instance.infer()


@pytest.mark.parametrize("accept", [JSON, MSGPACK])
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_every_dtype_crosses_exactly(server, dtype, accept):
    values = [0, 1] if dtype == "bool" else list(dtypes.finite_range(dtype))
    x = np.array(values + [np.nan, np.inf, -np.inf, 0.1] * (dtype in dtypes.FLOATS), dtypes.NUMPY[dtype])
    response = server.post("/ops/reshape", {"x": packed(x), "shape": [-1]}, MSGPACK, accept=accept)
    reply = response.json() if accept == JSON else msgpack.unpackb(response.content)
    assert_same(unpacked(reply["outputs"][0]), x)
    again = server.ask("/ops/reshape", {"x": reply["outputs"][0], "shape": [-1]}, accept)
    assert_same(unpacked(again["outputs"][0]), x)


@pytest.mark.parametrize(
    ("media", "accept", "expected"),
    [
        (JSON, "*/*", JSON),
        (JSON, MSGPACK, MSGPACK),
        (JSON, f"{MSGPACK}, {JSON}", JSON),
        (JSON, f"{JSON};q=0.5, {MSGPACK}", MSGPACK),
        (MSGPACK, "text/html", MSGPACK),
        (MSGPACK, f"{JSON};q=0", MSGPACK),
        (JSON, f"{JSON};q=0, */*", MSGPACK),
        (MSGPACK, f"{MSGPACK};q=0.0, application/*;q=.2", JSON),
        (MSGPACK, f"{JSON}, text/plain, */*", JSON),
    ],
)
def test_the_reply_has_the_requests_type_unless_accept_prefers_the_other(server, media, accept, expected):
    assert server.post("/exec", NEG, media, accept=accept).headers["content-type"] == expected


def test_bodies_as_people_write_them(server):
    expected = server.ask("/ops/unsorted_segment_sum", {"data": [1, 2], "segment_ids": [0, 1], "num_segments": 2})
    inputs = [{"dtype": "LONG", "shape": None, "data": [1.0, 2e0]}, [0.0, 1.0]]
    for op in (
        {"name": "unsorted_segment_sum", "iArgs": [2.0], "tArgs": None},
        {"hash": str(opwire.UnsortedSegmentSum.op_hash), "i_args": [2]},
        {"hash": opwire.UnsortedSegmentSum.op_hash, "i_args": [2]},
    ):
        text = json.dumps({"op": op, "inputs": inputs, "backend": None}, indent="\t").replace("\n", "\r\n")
        body = codecs.BOM_UTF8 + f" {text}\r\n".encode()
        assert server.post("/exec", body, "Application/JSON; charset=utf-8").json() == expected
    assert server.ask("/ops/add_n", {"inputs": [1, 2]})["outputs"][0]["data"] == [3]


@both_media
@pytest.mark.parametrize(
    ("path", "body", "status", "code", "message"),
    [
        ("/exec", [1], 422, "invalid_argument", "expected an object, got a list"),
        ("/exec", {"inputs": []}, 422, "invalid_argument", "'op' is missing"),
        ("/exec", {**NEG, "backend": "cuda"}, 422, "invalid_argument", "auto, numpy or numba"),
        ("/exec", {**NEG, "bakend": "numpy"}, 422, "invalid_argument", "did you mean 'backend'"),
        ("/exec", {**NEG, "op": "neg"}, 422, "invalid_argument", "op: expected an object, got 'neg'"),
        ("/exec", {**NEG, "op": {"name": "digama"}}, 404, "unknown_op", "did you mean 'digamma'"),
        ("/exec", {**NEG, "op": {"hash": 1}}, 404, "unknown_op", "hash 1"),
        ("/exec", {**NEG, "op": {"name": "neg", "hash": str(opwire.Exp.op_hash)}}, 422, "invalid_argument", "exp"),
        ("/exec", {**NEG, "op": {"name": "neg", "i_args": [1]}}, 422, "invalid_argument", "takes none"),
        ("/exec", {**NEG, "inputs": [[1]] * 4097}, 422, "invalid_argument", "4096"),
        ("/exec", {**NEG, "inputs": [{"dtype": "int8", "shape": [1]}]}, 422, "invalid_argument", "only /infer"),
        ("/exec", {**NEG, "inputs": [{"dtype": "float", "data": [1]}]}, 422, "invalid_argument", "float32"),
        ("/exec", {**NEG, "inputs": [[[1], 2]]}, 422, "shape_mismatch", "neg: x: the list is ragged"),
        ("/ops/nope", {}, 404, "unknown_op", "'nope'"),
        ("/ops/neg", {}, 422, "invalid_argument", "neg: x is missing"),
        ("/ops/neg", {"x": ["a"]}, 422, "dtype_mismatch", "neg: x: expected a number"),
        ("/ops/gather", {"data": [1], "indices": [7]}, 422, "index_out_of_range", r"indices\[0\] = 7"),
        ("/ops/top_k", {"x": [1], "k": "1"}, 422, "invalid_argument", "top_k: k: "),
        ("/ops/range", {"start": 0, "limit": 2**50}, 413, "too_large", "max_memory_bytes"),
        ("/nowhere", {}, 404, "not_found", "/nowhere"),
        ("/ops", {}, 405, "method_not_allowed", "takes GET"),
    ],
)
def test_errors(server, path, body, media, status, code, message):
    response = server.post(path, body, media)
    assert refusal(response) == (status, code)
    assert re.search(message, response.json()["error"])


def test_wrong_methods_say_what_is_allowed(server):
    running = [(method, "/graphs/x/run", "POST") for method in ("GET", "PUT", "DELETE")]
    for method, path, allowed in [("GET", "/exec", "POST"), ("PUT", "/ops/neg", "GET, HEAD, POST"), *running]:
        response = server.http.request(method, path)
        assert (*refusal(response), response.headers["allow"]) == (405, "method_not_allowed", allowed)


@pytest.mark.parametrize("headers", [{}, {"content-type": "text/plain"}, {"content-type": "multipart/form-data"}])
def test_a_body_that_a_web_page_could_send_is_refused(server, headers):
    response = server.http.post("/exec", content=json.dumps(NEG), headers=headers)
    assert refusal(response) == (415, "unsupported_media_type")
    assert "Content-Type" in response.json()["error"]


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([2**63, -(2**63), 0.5, 1e308, "int8", "", "NaN"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["dtype", "shape", "data"]), inner),
    max_leaves=6,
)


@settings(max_examples=600)
@given(st.sampled_from(registry.all_ops()), st.data(), ANYTHING, st.sampled_from([JSON, MSGPACK]))
def test_no_value_of_any_field_gives_a_500(server, op, data, value, media):
    body = op.examples[0].fields | {data.draw(st.sampled_from(list(op._fields))): value, "backend": "numpy"}
    response = server.post(f"/ops/{op.op_name}", body, media)
    assert response.status_code == 200 or refusal(response)[0] in (413, 422)


@settings(max_examples=400)
@given(st.sampled_from([JSON, MSGPACK]), st.integers(0, 200), st.integers(0, 3), st.binary(max_size=3))
def test_no_damage_to_a_body_gives_a_500(server, media, place, cut, inserted):
    request = {"op": {"name": "gather", "i_args": [0]}, "inputs": [{"dtype": "int8", "data": [[1], [2]]}, [0, "NaN"]]}
    body = json.dumps(request).encode() if media == JSON else msgpack.packb(request)
    place %= len(body)
    response = server.post("/exec", body[:place] + inserted + body[place + cut :], media)
    assert response.status_code == 200 or refusal(response)[0] in (400, 404, 422)


def test_the_catalogue(server):
    assert server.http.get("/ops").json() == {"ops": [op.schema for op in registry.all_ops()]}
    assert refusal(server.http.get("/ops/nope")) == (404, "unknown_op")
    schema = msgpack.unpackb(server.http.get("/ops/add_n", headers={"accept": MSGPACK}).content)
    assert (schema["name"], schema["num_inputs"], schema["differentiable"]) == ("mergeadd", -1, True)
    schema = server.http.get("/ops/gather_nd").json()
    assert [field["name"] for field in schema["inputs"]] == ["data", "indices"]
    assert [(field["name"], field["default"]) for field in schema["arguments"]] == [
        ("batch_dims", 0),
        ("check_indices", True),
    ]


def test_a_get_route_takes_head_and_names_what_its_reply_varies_with(server):
    server.http.put("/tensors/routes-head", json=[1, 2]).raise_for_status()
    for path in ("/health/live", "/ops", "/tensors", "/tensors/routes-head", "/v2", "/v2/"):
        got, head = (server.http.request(method, path, headers={"accept": MSGPACK}) for method in ("GET", "HEAD"))
        assert (got.status_code, head.status_code, head.content) == (200, 200, b"")
        assert head.headers["content-length"] == str(len(got.content))
        assert got.headers["vary"] == "Accept"
    assert server.post("/exec", NEG).headers["vary"] == "Accept"
    server.http.delete("/tensors/routes-head")


COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress}


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_compressed_body(server, encoding):
    def post(data):
        return server.post("/ops/neg", data, MSGPACK, **{"content-encoding": encoding})

    x = np.random.default_rng(0).integers(9, size=600_000)
    body = COMPRESSORS[encoding](msgpack.packb({"x": packed(x)}))
    assert_same(unpacked(msgpack.unpackb(post(body).content)["outputs"][0]), -x)
    for damaged in (body[:-1], body + b"more", b"plain", body[:99] + bytes(99) + body[198:], b""):
        assert refusal(post(damaged)) == (400, "malformed")
    assert refusal(server.post("/exec", NEG, **{"content-encoding": "br"})) == (415, "unsupported_media_type")


@pytest.mark.parametrize(("dtype", "values"), [("int64", [2**53 + 1, -(2**63), 0]), ("uint64", [2**64 - 1, 7])])
@pytest.mark.parametrize("repeats", [1, 20_000])
def test_64_bit_integers_may_be_strings_both_ways(server, dtype, values, repeats):
    texts, strings = list(map(str, values)) * repeats, {"accept": f"{JSON}; int64=string"}
    body = {"x": {"dtype": dtype, "data": [*texts, 5]}, "shape": [-1]}
    assert server.ask("/ops/reshape", body)["outputs"][0]["data"] == [*values * repeats, 5]
    reply = server.post("/ops/reshape", body, **strings).json()
    assert (reply["outputs"][0]["data"], reply["shapes"]) == ([*texts, "5"], [[len(texts) + 1]])
    server.http.put("/tensors/routes-id", json={"dtype": dtype, "data": texts[0]}).raise_for_status()
    assert server.http.get("/tensors/routes-id", headers=strings).json()["data"] == texts[:1]
    server.http.delete("/tensors/routes-id")
    x = {"name": "x", "datatype": dtype.upper(), "shape": [len(texts)], "data": texts}
    assert (
        server.post("/v2/models/stop_gradient/infer", {"inputs": [x]}, **strings).json()["outputs"][0]["data"] == texts
    )


@pytest.mark.parametrize(
    ("dtype", "text"),
    [("int64", "1.5"), ("int64", "1,2"), ("int64", ""), ("int64", str(2**63)), ("uint64", "-1"), ("float32", "1")],
)
def test_no_other_string_is_a_number(server, dtype, text):
    assert refusal(server.post("/ops/neg", {"x": {"dtype": dtype, "data": [text]}})) == (422, "dtype_mismatch")
