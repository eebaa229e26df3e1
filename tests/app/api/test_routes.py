"""The HTTP contract, through a real server."""

import codecs
import json
import re

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opwire
from opwire_app.main import create_app
from opwire_app.settings import Settings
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
    assert reply["backend"] == op.schema["backends"][-1]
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
    for method, path, allowed in ("GET", "/exec", "POST"), ("PUT", "/ops/neg", "GET, HEAD, POST"):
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


def test_every_example_in_the_api_docs_runs(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    assert {f"/ops/{op.op_name}" for op in registry.all_ops()} < set(paths)
    calls = [(method, path, item) for path, item in paths.items() for method in item if method != "parameters"]
    for method, path, item in sorted(calls, key=lambda call: call[0] == "delete"):
        values = {x["name"]: x["example"] for x in item.get("parameters") or item[method].get("parameters", [])}
        example = item[method].get("requestBody", {}).get("content", {}).get(JSON, {}).get("example")
        response = server.http.request(method, path.format(**values), json=example)
        assert str(response.status_code) in item[method]["responses"], response.text


def test_the_api_docs_have_every_route(server, tmp_path, thread_count):
    paths = server.http.get("/openapi.json").json()["paths"]
    documented = {(method.upper(), path) for path, item in paths.items() for method in item}
    routes = create_app(Settings(store=tmp_path)).routes
    served = {(method, x.path_format) for x in routes for method in getattr(x, "methods", ()) if method != "HEAD"}
    assert served - documented == {("GET", "/"), ("GET", "/docs"), ("GET", "/openapi.json"), ("POST", "/ops/{name}")}


def test_the_api_docs_need_no_internet(server):
    links = re.findall(r'(?:src|href)="([^"]+)"', server.http.get("/docs").text)
    assert len(links) >= 2
    assert all(link.startswith("/") and server.http.get(link).status_code == 200 for link in links)
