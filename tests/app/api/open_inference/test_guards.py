"""The server's tokens, limits and privacy hold under /v2 too."""

import json
import socket
from http.client import HTTPResponse

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient

import opwire
from tests.app.api.open_inference.calls import (
    BINARY,
    LENGTH,
    NEG,
    TABLE,
    X,
    bearer,
    complaint,
    post_binary,
    save_graphs,
    sized,
    tensor,
)
from tests.support.servers import JSON, MSGPACK, refusal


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


def test_no_name_of_a_users_becomes_a_metrics_label(server, triton):
    assert complaint(triton.infer, "v2-private", [])[0] == complaint(triton.get_model_metadata, "v2-private")[0] == 404
    triton.infer("accumulate_n", [tensor("inputs_0", TABLE)])
    metrics = server.http.get("/metrics").text
    assert 'op="mergeadd"' in metrics
    assert "v2-private" not in metrics
    assert "accumulate_n" not in metrics
