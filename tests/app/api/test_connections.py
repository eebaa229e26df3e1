"""Clients other than httpx, whose ways with a connection differ."""

import contextlib
import http.client
import json
import select
import socket
import urllib.error
import urllib.request
from pathlib import Path

import msgpack
import pytest

from tests.support.servers import JSON, MSGPACK, Server, eventually

OFFER = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}


def test_an_offer_to_upgrade_as_java_sends_is_ignored(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    large = json.dumps({"x": [1] * 200_000}).encode()
    for body in (b'{"x": [1]}', large, iter([b'{"x"', b": [1]}"])):
        connection.request("POST", "/ops/neg", body, {"Content-Type": JSON, **OFFER})
        assert json.load(connection.getresponse())["outputs"][0]["data"][-1] == -1
    connection.request("GET", "/health/live", headers=OFFER)
    assert connection.getresponse().status == 200
    connection.close()


@pytest.mark.parametrize(
    ("path", "media", "size", "status"),
    [("/exec", JSON, 70 << 20, 413), ("/ops/nope", JSON, 8 << 20, 404), ("/exec", "text/plain", 8 << 20, 415)],
)
def test_an_early_refusal_reaches_a_client_that_sends_all_before_it_reads(server, path, media, size, status):
    request = urllib.request.Request(server.url + path, bytes(size), {"Content-Type": media})
    with pytest.raises(urllib.error.HTTPError) as caught:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
    assert (caught.value.code, set(json.load(caught.value))) == (status, {"error", "code"})


@pytest.mark.parametrize("sent", [b"nonsense\r\n\r\n", b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n"])
def test_what_is_not_a_request_gets_the_usual_json(server, sent):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(sent)
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert (response.status, json.load(response)["code"]) == (400, "malformed")


CHUNKED = (
    b"POST /ops/neg HTTP/1.1\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n"
    b'7\r\n{"x":1}\r\n0\r\n'
)


def test_a_trailer_is_not_a_header(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        for _ in range(2):
            connection.sendall(CHUNKED + b"accept: application/msgpack\r\n\r\n")
            response = http.client.HTTPResponse(connection)
            response.begin()
            assert json.load(response)["outputs"][0]["data"] == [-1]


@pytest.mark.parametrize("start", [b"GET /ops HTTP/1.1\r\n", CHUNKED], ids=["head", "trailer"])
def test_an_endless_header_is_refused(server, start):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(start + b"x: ")
        with contextlib.suppress(ConnectionError):
            while not select.select([connection], [], [], 0.01)[0]:
                connection.sendall(b"a" * 8192)
        assert b"head is over 65536 bytes" in connection.recv(1000)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="the connection is watched through /proc")
def test_a_client_that_never_reads_is_cut_off():
    body = b'{"x": 0.0, "shape": [8000000]}'
    head = b"POST /ops/broadcast_to HTTP/1.1\r\ncontent-type: application/json\r\naccept: application/msgpack\r\n"
    with Server("--timeout", 3) as server, socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
        assert connection.recv(12) == b"HTTP/1.1 200"
        ends = f":{server.port:04X} 0100007F:{connection.getsockname()[1]:04X} 01 "  # 01: established
        eventually(lambda: ends not in Path("/proc/net/tcp").read_text())


def post(path, body, media=JSON, more=""):
    data = json.dumps(body).encode() if media == JSON else msgpack.packb(body)
    return f"POST {path} HTTP/1.1\r\ncontent-type: {media}\r\ncontent-length: {len(data)}\r\n{more}\r\n".encode() + data


def until_closed(server, sent):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(sent)
        return connection.makefile("rb").read()


@pytest.mark.slow
def test_a_client_that_pipelines_and_never_reads_is_cut_off():
    small = post("/ops/broadcast_to", {"x": 0.0, "shape": [2000]}, MSGPACK)  # its reply goes out in one piece
    with Server("--timeout", 2) as server, socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", server.port))

        def is_cut_off():
            try:
                connection.sendall(small * 8)
            except ConnectionError:
                return True

        eventually(is_cut_off)
        eventually(server.reserves_nothing)


def test_a_long_pipeline_is_answered_in_part_and_then_closed(server):
    replies = until_closed(server, b"GET /health/live HTTP/1.1\r\n\r\n" * 1000)
    assert 256 <= replies.count(b"HTTP/1.1 200") == replies.count(b"HTTP/1.1") < 1000
    assert replies.count(b"connection: close") == 1


def test_junk_after_a_write_does_not_take_the_place_of_its_answer(server):
    replies = until_closed(server, post("/ops/neg", {"x": [1], "into": "before-junk"}) + b"\0")
    assert replies.startswith(b"HTTP/1.1 200")
    assert replies.count(b"HTTP/1.1") == 1
    assert server.http.delete("/tensors/before-junk").status_code == 204


def test_a_refused_request_that_waits_to_send_its_body_ends_the_connection(server):
    head = post("/exec", {}, "text/plain", "expect: 100-continue\r\n").removesuffix(msgpack.packb({}))
    reply = until_closed(server, head)
    assert reply.startswith(b"HTTP/1.1 415")
    assert b"connection: close" in reply


def test_a_length_may_have_any_number_of_leading_zeros(server):
    sent = post("/ops/neg", {"x": 1}, more="connection: close\r\n").replace(b"length: ", b"length: " + b"0" * 5000)
    assert until_closed(server, sent).startswith(b"HTTP/1.1 200")


def test_a_download_in_http_1_0_has_no_chunks(server):
    server.http.put("/tensors/old", json=[1, 2]).raise_for_status()
    reply = until_closed(server, b"GET /tensors/old HTTP/1.0\r\n\r\n")
    assert json.loads(reply.partition(b"\r\n\r\n")[2])["data"] == [1, 2]
    server.http.delete("/tensors/old")
